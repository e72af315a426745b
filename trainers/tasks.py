"""The table of tasks: all that the trainers do differently for one kind of label."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from tfrecord_kit.dataset.model import StoredDataset
from tfrecord_kit.errors import DataError
from trainers.losses import ClassObjective, NumberObjective, Objective, TagObjective
from trainers.scoring import pictures
from trainers.scoring.scores import ClassScore, NumberScore, Score, TagScore


@dataclass(frozen=True, kw_only=True)
class Task:
    """One row of the table."""

    objective: type[Objective]
    score: type[Score]
    picture: str  # The file that `draw` makes from a validation's score.
    draw: Callable[[Any], bytes]
    outputs: Literal["classes", "targets"]  # The model gives one logit for each of these.
    noun: str  # For one output.
    is_single_class: bool = False  # A label is one class's number, and not a row of values.
    verdicts: tuple[str, ...] = ()  # What `predict` shows of an image, in place of its values.
    unlabelled_cell: str = ""  # In `evaluate --with-labels`.

    @property
    def has_classes(self) -> bool:
        return self.outputs == "classes"

    @property
    def validation_keys(self) -> list[str]:
        return [f"val_{name}" for name in ("loss", *self.score.metrics)]


TASKS = {
    "classification": Task(
        objective=ClassObjective,
        score=ClassScore,
        picture="confusion.png",
        draw=pictures.draw_confusion,
        outputs="classes",
        noun="class",
        is_single_class=True,
        verdicts=("class", "probability"),
    ),
    "multilabel": Task(
        objective=TagObjective,
        score=TagScore,
        picture="tags.png",
        draw=pictures.draw_tags,
        outputs="classes",
        noun="tag",
        verdicts=("tags",),
        unlabelled_cell="NA",  # An empty cell is a label: no tags.
    ),
    "regression": Task(
        objective=NumberObjective,
        score=NumberScore,
        picture="scatter.png",
        draw=pictures.draw_scatter,
        outputs="targets",
        noun="target",
    ),
}


def task_of(data: StoredDataset) -> Task:
    """The dataset's row of the table. Raises DataError if it has none."""
    if data.schema.task not in TASKS:
        raise DataError(
            f"{data.root}: its task is {data.schema.task}, and `tfrk train` stays with labels: "
            f"{', '.join(TASKS)}. Read it into a training loop of your own with `open_dataset`."
        )
    return TASKS[data.schema.task]
