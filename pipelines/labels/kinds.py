"""What each task makes of the values that a source gives as an image's label."""

from typing import NamedTuple

from tfrecord_kit.format.features import Task


class LabelKind(NamedTuple):
    """What tables, fields and summaries need to know of a task."""

    task: Task
    nouns: tuple[str, str]
    is_numeric: bool = False  # The values are measurements, and name no classes.
    is_list: bool = False  # An image may have any number of the classes.
    is_spatial: bool = False  # The label is boxes or a mask.
    has_masks: bool = False


_KINDS = (
    LabelKind("classification", ("class", "classes")),
    LabelKind("multilabel", ("tag", "tags"), is_list=True),
    LabelKind("regression", ("target", "targets"), is_numeric=True),
    LabelKind("detection", ("class", "classes"), is_spatial=True),
    LabelKind("segmentation", ("class", "classes"), is_spatial=True, has_masks=True),
)
LABEL_KINDS: dict[Task | None, LabelKind] = {None: _KINDS[0]} | {k.task: k for k in _KINDS}
