"""`open_dataset`, and what it returns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from tfrecord_kit.augment.plan import Augment
from tfrecord_kit.dataset.model import Splits, StoredDataset
from tfrecord_kit.dataset.opening import open_stored
from tfrecord_kit.dataset.record_files import PathOrPaths
from tfrecord_kit.errors import DataError, OptionError, TfrecordKitError
from tfrecord_kit.format.features import Column, Task
from tfrecord_kit.images.geometry import Interpolation
from tfrecord_kit.reading import engines
from tfrecord_kit.reading.options import (
    BatchOptions,
    Cache,
    Columns,
    Engine,
    Host,
    ImageSize,
    Normalize,
    Shuffle,
    TrainBatchOptions,
)
from tfrecord_kit.reading.order.blocks import record_counts
from tfrecord_kit.reading.unlabelled import check_evenly_labelled

if TYPE_CHECKING:
    import tensorflow as tf

    from tfrecord_kit.reading.examples import Examples
    from tfrecord_kit.reading.native.arrays import EvalArrays, TrainArrays

_DEFAULT_SHUFFLE = Shuffle()


def open_dataset(
    path: PathOrPaths, *, image_key: str | None = None, label_key: str | None = None
) -> ImageDataset:
    """Opens a dataset, a TFDS directory, or a folder, glob or list of TFRecord files.

    Paths are local or gs://. The keys are needed only where the usual ones don't apply.
    `label_key=""` reads no labels.
    """
    if isinstance(path, Mapping):
        raise OptionError(
            "open_dataset takes no dict, and can't mix datasets by weight. Give a list of the "
            "paths, which reads each example of each dataset once in an epoch."
        )
    return ImageDataset(open_stored(path, image_key=image_key, label_key=label_key))


class ImageDataset:
    """Comes from `open_dataset`. Wherever a split is taken, a list of splits reads as one."""

    def __init__(self, stored: StoredDataset, *, own_loop: bool = False) -> None:
        """`own_loop` is for the trainers, which count their steps and score only labelled rows."""
        self._stored, self._own_loop = stored, own_loop

    def __repr__(self) -> str:
        return f"<ImageDataset {self._stored.root!r}, splits {self.splits}>"

    @property
    def classes(self) -> list[str]:
        """The names, in label order. Records with no manifest or TFDS metadata have none."""
        return list(self._stored.classes)

    @property
    def task(self) -> Task:
        """What a label is: a class, a set of tags ("multilabel") or numbers ("regression")."""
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
        return self._stored.schema.channels

    @property
    def encoding(self) -> str:
        return self._stored.schema.encoding

    def num_examples(self, split: Splits = "train") -> int:
        """Where no metadata has the count, the first call reads the split."""
        return sum(record_counts(self._stored, split))

    def steps_per_epoch(self, split: Splits = "train", *, batch_size: int) -> int:
        """Rounds down. The examples left over start the next epoch's first batch."""
        return (
            self.num_examples(split) // BatchOptions(split=split, batch_size=batch_size).batch_size
        )

    def eval_steps(self, split: Splits = "validation", *, batch_size: int) -> int:
        """How many global batches `eval_batches` gives."""
        return -(
            -self.num_examples(split) // BatchOptions(split=split, batch_size=batch_size).batch_size
        )

    def train_batches(
        self,
        split: Splits = "train",
        *,
        batch_size: int,
        image_size: ImageSize | None = None,
        augment: Augment | Sequence[Augment] | None = (),
        seed: int = 0,
        start_step: int = 0,
        interpolation: Interpolation = "bilinear",
        dtype: Any = "uint8",
        normalize: Normalize = None,
        cache: Cache | None = None,
        shuffle: Shuffle = _DEFAULT_SHUFFLE,
        input_context: tf.distribute.InputContext | None = None,
        with_ids: bool = False,
        parallelism: int | None = None,
        service: str | None = None,
        engine: Engine | None = None,
        columns: Columns = None,
        balance: float | None = None,
    ) -> tf.data.Dataset:
        """Endless, shuffled (images, labels). docs/reading.md explains each option.

        A new iterator goes on from the last batch handed out. To replay, call this again.
        """
        options = TrainBatchOptions(
            split=split,
            batch_size=batch_size,
            image_size=image_size,
            augment=augment,
            seed=seed,
            start_step=start_step,
            interpolation=interpolation,
            dtype=dtype,
            normalize=normalize,
            cache=cache,
            shuffle=shuffle,
            input_context=input_context,
            with_ids=with_ids,
            columns=columns,
            balance=balance,
            parallelism=parallelism,
            service=service,
            engine=engine,
            goes_on=not self._own_loop,
        )
        _check_trainable(self._stored, options)
        return engines.train_batches(self._stored, options)

    def train_arrays(
        self,
        split: Splits = "train",
        *,
        batch_size: int,
        image_size: ImageSize | None = None,
        augment: Augment | Sequence[Augment] | None = (),
        seed: int = 0,
        start_step: int = 0,
        interpolation: Interpolation = "bilinear",
        dtype: Any = "uint8",
        normalize: Normalize = None,
        cache: Cache | None = None,
        shuffle: Shuffle = _DEFAULT_SHUFFLE,
        host: Host | None = None,
        with_ids: bool = False,
        parallelism: int | None = None,
        columns: Columns = None,
        balance: float | None = None,
    ) -> TrainArrays:
        """`train_batches` as NumPy arrays, with no need of TensorFlow."""
        options = TrainBatchOptions(
            split=split,
            batch_size=batch_size,
            image_size=image_size,
            augment=augment,
            seed=seed,
            start_step=start_step,
            interpolation=interpolation,
            dtype=dtype,
            normalize=normalize,
            cache=cache,
            shuffle=shuffle,
            host=host,
            with_ids=with_ids,
            columns=columns,
            balance=balance,
            parallelism=parallelism,
        )
        _check_trainable(self._stored, options)
        return engines.train_arrays(self._stored, options)

    def eval_batches(
        self,
        split: Splits = "validation",
        *,
        batch_size: int,
        image_size: ImageSize | None = None,
        crop_fraction: float = 1.0,
        interpolation: Interpolation = "bilinear",
        dtype: Any = "uint8",
        normalize: Normalize = None,
        cache: Cache | None = None,
        input_context: tf.distribute.InputContext | None = None,
        with_ids: bool = False,
        parallelism: int | None = None,
        service: None = None,
        engine: Engine | None = None,
        columns: Columns = None,
        pad: bool | None = None,
    ) -> tf.data.Dataset:
        """Each example once, as (images, labels, weights).

        The last batch is padded, with weight 0, if `pad` says so. By default that is only with
        `input_context`, on a TPU or on several replicas, which need batches of one shape.
        """
        if not isinstance(pad, bool | None):
            raise OptionError(f"pad must be True, False or None, not {pad!r}.")
        if service is not None:
            raise OptionError(
                "Evaluation can't use service=: a worker that is lost takes its examples with it, "
                "and the hosts would get different numbers of batches. Leave it out."
            )
        options = BatchOptions(
            split=split,
            batch_size=batch_size,
            image_size=image_size,
            crop_fraction=crop_fraction,
            interpolation=interpolation,
            dtype=dtype,
            normalize=normalize,
            cache=cache,
            input_context=input_context,
            with_ids=with_ids,
            columns=columns,
            parallelism=parallelism,
            engine=engine,
        )
        batches = engines.eval_batches(self._stored, self._evaluable(options))
        from tfrecord_kit.reading.graph.evaluation import needs_padding, without_padding

        is_padded = needs_padding(options) if pad is None else pad
        return batches if is_padded else without_padding(batches, self._stored, options)

    def eval_arrays(
        self,
        split: Splits = "validation",
        *,
        batch_size: int,
        image_size: ImageSize | None = None,
        crop_fraction: float = 1.0,
        interpolation: Interpolation = "bilinear",
        dtype: Any = "uint8",
        normalize: Normalize = None,
        cache: Cache | None = None,
        host: Host | None = None,
        with_ids: bool = False,
        parallelism: int | None = None,
        columns: Columns = None,
    ) -> EvalArrays:
        """`eval_batches` as NumPy arrays, with no need of TensorFlow. They are always padded."""
        options = BatchOptions(
            split=split,
            batch_size=batch_size,
            image_size=image_size,
            crop_fraction=crop_fraction,
            interpolation=interpolation,
            dtype=dtype,
            normalize=normalize,
            cache=cache,
            host=host,
            with_ids=with_ids,
            columns=columns,
            parallelism=parallelism,
        )
        return engines.eval_arrays(self._stored, self._evaluable(options))

    def examples(self, split: Splits = "train") -> Examples:
        """Single examples by position or id. It is a Grain source, and a PyTorch dataset."""
        return engines.examples(self._stored, split)

    def explain(self, error: BaseException) -> TfrecordKitError:
        """An error that names the shard and record at fault: `raise data.explain(e) from e`."""
        if isinstance(error, TfrecordKitError):
            return error
        from tfrecord_kit.reading.graph.explain import explain

        return explain(self._stored, error)

    def _evaluable(self, options: BatchOptions) -> BatchOptions:
        if options.with_ids:  # Predictions go by id, and need no labels.
            return options
        _check_labels_readable(self._stored, options.split)
        if self._own_loop or check_evenly_labelled(self._stored, options.split):
            return options
        return replace(options, watches_labels=True)


def check_labelled(stored: StoredDataset, split: Splits) -> None:
    _check_labels_readable(stored, split)
    for name in stored.split_names(split):
        if stored.schema.keys.label is None:
            raise DataError(
                f"{stored.root}: the records have none of the usual label keys, so they can't "
                "be trained on. Name theirs with label_key=; `tfrk inspect` lists the keys."
            )
        if count := stored.unlabelled(name):
            raise DataError(
                f"{stored.root}: split {name!r} has {count:,} examples with no label, so it "
                "can't be trained on. Put its images in class folders, or give `--labels`."
            )


def _check_labels_readable(stored: StoredDataset, split: Splits) -> None:
    for name in stored.split_names(split):
        if fault := stored.schema.label_faults.get(name):
            raise DataError(f"{stored.root}: {fault}")


def _check_trainable(stored: StoredDataset, options: TrainBatchOptions) -> None:
    if stored.schema.keys.label or not options.columns or options.balance:
        check_labelled(stored, options.split)  # Or else the columns stand in for labels.


def stored_of(data: ImageDataset) -> StoredDataset:
    """For the trainers and the profiler. It is no member, since members are public."""
    return data._stored  # noqa: SLF001
