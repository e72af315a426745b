"""`open_dataset`, and what it returns."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tfrecord_kit.common.checks import whole_number
from tfrecord_kit.common.text import plural
from tfrecord_kit.dataset.mixtures import Weights, check_each_has
from tfrecord_kit.dataset.model import Splits, StoredDataset
from tfrecord_kit.dataset.opening import open_stored
from tfrecord_kit.dataset.record_files import PathOrPaths
from tfrecord_kit.errors import DataError, TfrecordKitError, option
from tfrecord_kit.format.features import Column, Feature, Task
from tfrecord_kit.format.manifest import ADOPTED
from tfrecord_kit.reading import engines
from tfrecord_kit.reading.hosts import share_of
from tfrecord_kit.reading.options import (
    EvalBatchOptions,
    TrainBatchOptions,
    takes,
)
from tfrecord_kit.reading.order.spans import count_examples
from tfrecord_kit.reading.plans import EvalPlan
from tfrecord_kit.reading.unlabelled import check_all_labelled

if TYPE_CHECKING:
    import tensorflow as tf

    from tfrecord_kit.reading.examples import Examples
    from tfrecord_kit.reading.native.arrays import EvalArrays, TrainArrays

_TF_DATA_ONLY = "input_context", "engine", "service", "pad"


def open_dataset(
    path: PathOrPaths | Weights, *, image_key: str | None = None, label_key: str | None = None
) -> ImageDataset:
    """Opens a dataset, a TFDS directory, or a folder, glob or list of TFRecord files.

    Paths are local or in a bucket. The keys are needed only where the usual ones don't apply.
    `label_key=""` reads no labels. `{path: weight}` mixes datasets: see docs/mixing.md.
    """
    stored = open_stored(path, image_key=image_key, label_key=label_key)
    return ImageDataset(stored, wants_labels=label_key != "")


class ImageDataset:
    """A dataset, as `open_dataset` gives it. Wherever a split is taken, a list reads as one."""

    def __init__(
        self, stored: StoredDataset, *, own_loop: bool = False, wants_labels: bool = True
    ) -> None:
        """`own_loop` is for the trainers, which count their steps and score only labelled rows."""
        self._stored, self._own_loop, self._wants_labels = stored, own_loop, wants_labels

    def __repr__(self) -> str:
        return f"<ImageDataset {self._stored.root!r}, splits {self.splits}>"

    @property
    def features(self) -> dict[str, Feature]:
        """The parts of an example, which `features=` can deliver. Each has a `kind`."""
        return dict(self._stored.schema.features)

    @property
    def classes(self) -> list[str]:
        """The names, in label order. Records with no manifest or TFDS metadata have none."""
        return list(self._stored.classes)

    @property
    def task(self) -> Task:
        """What a label is: a class, tags, numbers, boxes ("detection") or a mask."""
        return self._stored.schema.task

    @property
    def targets(self) -> list[str]:
        """The names of a regression's numbers, in order."""
        return list(self._stored.schema.targets)

    @property
    def columns(self) -> dict[str, Column]:
        """What `columns=` can deliver. Each has a `dtype`, a `shape` and any `categories`."""
        return dict(self._stored.schema.columns)

    @property
    def splits(self) -> list[str]:
        return list(self._stored.splits)

    @property
    def image_size(self) -> tuple[int, int] | None:
        """The (height, width) that the stored images share, and the default for batches."""
        return self._stored.usual_size

    @property
    def channels(self) -> int:
        return self._stored.schema.image.channels

    @property
    def encoding(self) -> str:
        return self._stored.schema.image.encoding

    def num_examples(self, split: Splits = "train") -> int:
        """The size of a split. Where no metadata has it, the first call reads the split."""
        return count_examples(self._stored, split)

    def steps_per_epoch(self, split: Splits = "train", *, batch_size: int) -> int:
        """The whole batches in an epoch. The examples left over start the next epoch's first."""
        return self.num_examples(split) // whole_number("batch_size", batch_size)

    def eval_steps(self, split: Splits = "validation", *, batch_size: int) -> int:
        """How many global batches `eval_batches` gives."""
        return -(-self.num_examples(split) // whole_number("batch_size", batch_size))

    @takes(TrainBatchOptions, without=["host"])
    def train_batches(self, options: TrainBatchOptions) -> tf.data.Dataset:
        """Endless, shuffled (images, labels), or dicts. docs/reading.md explains each option.

        A new iterator goes on from the last batch handed out. To replay, call this again.
        """
        _check_trainable(self._stored, options)
        return engines.train_batches(self._stored, options, goes_on=not self._own_loop)

    @takes(TrainBatchOptions, without=_TF_DATA_ONLY)
    def train_arrays(self, options: TrainBatchOptions) -> TrainArrays:
        """`train_batches` as NumPy arrays, with no need of TensorFlow."""
        _check_trainable(self._stored, options)
        return engines.train_arrays(self._stored, options)

    @takes(EvalBatchOptions, without=["host"])
    def eval_batches(self, options: EvalBatchOptions) -> tf.data.Dataset:
        """Each example once, as (images, labels, weights), or as dicts that have "weight".

        The last batch is padded, with weight 0, if `pad` says so. By default that is only with
        `input_context` or on a TPU, which need batches of one shape.
        """
        return engines.eval_batches(self._stored, options, self._must_watch_labels(options))

    @takes(EvalBatchOptions, without=_TF_DATA_ONLY)
    def eval_arrays(self, options: EvalBatchOptions) -> EvalArrays:
        """`eval_batches` as NumPy arrays, with no need of TensorFlow. They are always padded."""
        engines.require_native()
        from tfrecord_kit.reading.native.arrays import EvalArrays

        share = share_of(options.host, options.batch_size)
        return EvalArrays(EvalPlan(self._stored, options, share, self._must_watch_labels(options)))

    def examples(self, split: Splits = "train") -> Examples:
        """Single examples by position or id. It is a Grain source, and a PyTorch dataset."""
        engines.require_native()
        from tfrecord_kit.reading.examples import Examples

        return Examples(self._stored, split)

    def explain(self, error: BaseException) -> TfrecordKitError:
        """An error that names the shard and record at fault: `raise data.explain(e) from e`."""
        if isinstance(error, TfrecordKitError):
            return error
        from tfrecord_kit.reading.graph.explain import explain

        return explain(self._stored, error)

    def _must_watch_labels(self, options: EvalBatchOptions) -> bool:
        """Refuses a split that can't be scored. True where only reading all its labels can tell."""
        stored = self._stored
        if not self._own_loop:
            check_each_has(stored, options.split, fix="open the same paths as a list")
        if options.with_ids or not options.asks_for("label"):  # Predictions need no labels.
            return False
        _check_labels_readable(stored, options.split)
        if self._own_loop or options.features:
            return False
        if not stored.schema.label and (options.columns or not self._wants_labels):
            return False
        return not check_all_labelled(stored, options.split)


def check_labelled(stored: StoredDataset, split: Splits, *, other_fix: str = "") -> None:
    _check_labels_readable(stored, split)
    for name in stored.split_names(split):
        if not stored.schema.label:
            raise DataError(
                f"{stored.root}: the records have none of the usual label keys, so they can't "
                f"be trained on. Name theirs with {option('label_key')}; `tfrk inspect` lists the "
                f"keys.{other_fix}"
            )
        if count := stored.unlabelled(name):
            fix = "Put its images in class folders, or give `--labels`."
            if any(ADOPTED in i.manifest.options for i in (stored, *stored.members) if i.manifest):
                fix = "Name only the labelled files."
            raise DataError(
                f"{stored.root}: split {name!r} has {plural(count, 'example')} with no label, so "
                f"it can't be trained on. {fix}{other_fix}"
            )


def _check_labels_readable(stored: StoredDataset, split: Splits) -> None:
    for name in stored.split_names(split):
        if fault := stored.schema.inferred.label_faults.get(name):
            raise DataError(f"{stored.root}: {fault}")


def _check_trainable(stored: StoredDataset, options: TrainBatchOptions) -> None:
    columns_stand_in = options.columns and not (stored.schema.label or options.features)
    if options.balance:
        check_labelled(stored, options.split)
    elif options.asks_for("label") and not columns_stand_in:
        fix = ' To train with no labels, give features=["image"].'
        check_labelled(stored, options.split, other_fix=fix)


def stored_of(data: ImageDataset) -> StoredDataset:
    """What the trainers and the profiler read. It is no member, since members are public."""
    return data._stored  # noqa: SLF001
