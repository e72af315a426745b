"""All that is decided and checked before either engine builds anything."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np

from tfrecord_kit.augment.draws import key_for
from tfrecord_kit.augment.plan import Step, hides_moves, plan_augmentation, title_of
from tfrecord_kit.augment.steps.mixing import Mixing
from tfrecord_kit.common.machine import available_memory, usable_cores
from tfrecord_kit.common.text import format_bytes, parse_image_size, plural
from tfrecord_kit.dataset.model import StoredDataset
from tfrecord_kit.errors import DataError, OptionError, option
from tfrecord_kit.format.features import Boxes, Label
from tfrecord_kit.format.labels import NO_LABEL
from tfrecord_kit.images.geometry import Fit
from tfrecord_kit.reading.cropping import Cropping
from tfrecord_kit.reading.extras import Added, check_extras, seen_by_steps, view_bytes, view_fields
from tfrecord_kit.reading.fields import Field, Layout, field_of, spatial_fields
from tfrecord_kit.reading.hosts import HostShare, share_of
from tfrecord_kit.reading.label_maps import label_maps_of
from tfrecord_kit.reading.normalization import normalization_of
from tfrecord_kit.reading.options import (
    BatchOptions,
    Cache,
    EvalBatchOptions,
    TrainBatchOptions,
    pixel_dtype,
)
from tfrecord_kit.reading.order.blocks import BlockMap, map_blocks
from tfrecord_kit.reading.order.epochs import EpochOrder, OrderOps
from tfrecord_kit.reading.order.files import check_can_stream, needs_index
from tfrecord_kit.reading.order.shuffle_source import fit_to_shuffle

_SHARE_OF_FREE_MEMORY = 0.8
_OVERHEAD_PER_RECORD = 100
_LEAST_SHARE_DRAWN = 0.9
_PLENTY_PER_WINDOW = 10
_CONSTANTS: dict[str, Any] = {
    "label": np.int32(NO_LABEL),
    "weight": np.float32(1),
    "transform": np.eye(3, dtype=np.float32),  # Until the pixels move.
}


class ReadPlan:
    """What one host reads, and what its batches hold."""

    blocks: BlockMap | None  # None where whole files are streamed.
    labels_optional: bool

    def __init__(
        self, stored: StoredDataset, options: BatchOptions, share: HostShare, **crop: Any
    ) -> None:
        self.stored, self.options, self.share = stored, options, share
        check_extras(stored, options)
        self.augment, self.seed = plan_augmentation(options.augment), getattr(options, "seed", 0)
        # What ExampleSteps add is found by running them, which the native engine does.
        self.added: Added | None = None if self.augment.example_steps else ()
        self.layout = Layout(stored, options, None if self.added is None else ())
        image = stored.schema.image
        self.spatial_label = _spatial_label(stored, options)
        # Whether anything follows the pixels' moves.
        self.follows = bool(self.spatial_label) or "transform" in self.layout.names
        self.has_images = options.asks_for("image") or self.follows
        self.cropping = Cropping(
            stored_size=image.size,
            size=_image_size(stored, options) if self.has_images else (1, 1),
            fit=fit_of(stored, options),
            interpolation=options.interpolation,
            **crop,
        )
        self.label_maps = label_maps_of(stored.shards)
        self.dtype = pixel_dtype(options.dtype)
        self.normalization = normalization_of(options.normalize, self.dtype, image.channels)
        self.threads = options.parallelism or usable_cores()
        self.image_shape = (*self.cropping.size, image.channels)
        self.image_bytes = math.prod(self.image_shape) + view_bytes(stored, options)
        # Besides its image, an example has features that are parsed, and constants for the rest.
        names, known = [n for n in self.layout.names if n != "image"], stored.schema.features
        names = [name for name in names if name != "label" or not self.spatial_label]
        names += seen_by_steps(stored, options)
        self.features = {name: known[name] for name in names if name in known}
        self.constants = {n: _CONSTANTS[n] for n in names if n in _CONSTANTS and n not in known}
        self.fields = {name: field_of(feature) for name, feature in self.features.items()}
        self.fields |= {name: Field(c.shape, c.dtype) for name, c in self.constants.items()}
        if self.spatial_label:
            self.fields |= spatial_fields(self.spatial_label, self.cropping.size)

    def with_options(self, **changes: Any) -> Self:
        options = replace(self.options, **changes)
        return type(self)(self.stored, options, share_of(options.host, options.batch_size))

    def delivered_fields(self) -> dict[str, Field]:
        made = view_fields(self.stored, self.options)
        made |= {name: field for own in self.added or () for name, field in own.items()}
        return self.fields | made | {"image": Field(self.image_shape, self.dtype)}

    def add_features(self, added: Added) -> None:
        self.added = added
        self.layout = Layout(self.stored, self.options, [name for own in added for name in own])

    def keyed_steps(self, *, on_batches: bool) -> Iterator[tuple[Step, int]]:
        """Each step with the key of its draws, which follows from its place in the list."""
        for number, step in enumerate(self.augment.steps):
            if (number >= len(self.augment.on_chunks)) == on_batches:
                yield step, key_for(self.seed, f"augment {number}")

    def is_optional(self, name: str) -> bool:
        """Whether a record may lack a feature."""
        return name == "label" and (self.labels_optional or not self.wants_labels)

    @property
    def wants_labels(self) -> bool:
        """False where they are parsed only for an ExampleStep to see."""
        return self.options.asks_for("label") or bool(getattr(self.options, "balance", None))

    @property
    def checks_labels(self) -> bool:
        """Whether reading must stop at a label from which no loss can be computed."""
        is_doubtful = not self.is_optional("label") and self.stored.schema.inferred.label_is_class
        return is_doubtful and "label" in self.features

    @property
    def record_bytes(self) -> float:
        return self.blocks.record_bytes if self.blocks else self.stored.sampled_record_bytes

    @property
    def field_bytes(self) -> int:
        return sum(math.prod(f.shape) * np.dtype(f.dtype).itemsize for f in self.fields.values())

    def check_cache_fits(self, records: float, *, decoded_copies: int = 1) -> None:
        if cache := self.options.cache:
            decoded_bytes = decoded_copies * (self.image_bytes + self.field_bytes)
            record_bytes = decoded_bytes if cache == "decoded" else self.record_bytes
            check_fits(self.stored.root, cache, records=records, record_bytes=record_bytes)


class EvalPlan(ReadPlan):
    options: EvalBatchOptions
    labels_optional = True  # A competition's test set has none.

    def __init__(
        self,
        stored: StoredDataset,
        options: EvalBatchOptions,
        share: HostShare,
        watches_labels: bool = False,
    ) -> None:
        """With `watches_labels`, reading stops at an example with no label."""
        super().__init__(stored, options, share, crop_fraction=options.crop_fraction)
        self.watches_labels = watches_labels and not self.spatial_label
        counted = all(shard.num_records is not None for shard in stored.shards_of(options.split))
        if not counted and share.count > 1:
            raise needs_index(stored, "giving several hosts the same number of batches")
        is_mapped = counted or options.cache or stored.is_sliced(options.split)
        self.blocks = map_blocks(stored, options.split) if is_mapped else None
        if self.blocks:
            self.check_cache_fits(self.blocks.num_records / share.count)

    def with_options(self, **changes: Any) -> Self:
        changed = super().with_options(**changes)
        changed.watches_labels = self.watches_labels
        return changed


class TrainPlan(ReadPlan):
    options: TrainBatchOptions

    def __init__(self, stored: StoredDataset, options: TrainBatchOptions, share: HostShare) -> None:
        stored = fit_to_shuffle(stored, options, share)
        self.augment = plan_augmentation(options.augment)
        self.streams = _streams(options, share)
        # A stream's part of a batch is augmented together, whichever host it is on.
        self.part_size = options.batch_size // self.streams
        per_host = self.streams // share.count
        self.own_streams = range(share.index * per_host, (share.index + 1) * per_host)
        self._check(stored, options)
        super().__init__(stored, options, share, random_crop=self.augment.crop, seed=options.seed)
        self.labels_optional = bool(stored.manifest)  # Only that can vouch for a training set's.
        self.blocks = None
        if stored.index is not None or options.cache:
            self.blocks = map_blocks(stored, options.split)
        else:
            check_can_stream(stored, options, share)
        if options.balance and (label := stored.schema.label):
            self._check_can_balance(options.balance)
            if not label.is_spatial:
                self.features["label"], self.fields["label"] = label, field_of(label)
        if self.follows:
            self._check_can_follow()
        if options.cache == "decoded":
            self._check_can_cache_decoded()

    def delivered_fields(self) -> dict[str, Field]:
        mixed = Field((self.stored.schema.width,), np.float32)
        return super().delivered_fields() | ({"label": mixed} if self.augment.mixes_labels else {})

    def epoch_order(self, ops: OrderOps) -> EpochOrder:
        assert self.blocks
        settings = self.blocks.resolve(self.options.shuffle, self.share.count)
        return EpochOrder(
            self.blocks.runs(settings.block_bytes or 1),
            ops,
            window_bytes=settings.window_bytes,
            streams=self.streams,
            seed=self.options.seed,
        )

    def _check_can_balance(self, power: float) -> None:
        """Refuses windows too small for the rarest class, since only what is in one is drawn."""
        stored, names = self.stored, self.stored.split_names(self.options.split)
        if not stored.classes or any(name not in stored.split_counts for name in names):
            return
        splits = [stored.split_counts[name] for name in names]
        counts = np.sum([split.class_counts for split in splits], axis=0)
        num_bytes = sum(split.num_examples for split in splits) * self.record_bytes
        windows = self.streams * math.ceil(
            num_bytes / self.streams / self.options.shuffle.window_bytes
        )
        rarest = np.where(counts > 0, counts, np.inf).argmin()
        count = int(counts[rarest])
        if count and (share := _share_drawn(count, windows, power)) < _LEAST_SHARE_DRAWN:
            raise OptionError(
                f"{stored.root}: balancing works within each of an epoch's {windows:,} windows, "
                f"and {stored.classes[rarest]!r} has only {plural(count, 'example')}, so it would "
                f"be drawn {share:.0%} as often as asked. Use fewer windows, with a larger "
                f"Shuffle(window_bytes=) or fewer streams, or a lower {option('balance')}."
            )

    def _check_can_follow(self) -> None:
        followers = self.spatial_label.description if self.spatial_label else '"transform"'
        for step in filter(hides_moves, self.augment.steps):
            fix = "If it moves no pixel, give it as NumpyStep(function, moves_pixels=False)."
            raise OptionError(
                f"The augmentation {title_of(step)} can't take the {followers} along with the "
                f"pixels. {'Leave it out.' if isinstance(step, Mixing) else fix}"
            )

    def _check_can_cache_decoded(self) -> None:
        label = self.stored.schema.label
        if self.augment.crop:
            why = "A random resized crop or scale jitter is part of decoding"
            effect = "repeat it in every epoch"
        elif any(feature.is_drawn for feature in self.features.values()):
            why, effect = "An image has several captions", "keep only one"
        elif self.options.balance and label and label.is_spatial:
            why, effect = "Balancing reads each record's classes", "keep no records"
        else:
            return
        raise OptionError(f'{why}, so cache="decoded" would {effect}. Use cache="encoded".')

    def _check(self, stored: StoredDataset, options: TrainBatchOptions) -> None:
        on_images = self.augment.crop or len(self.augment.steps) > len(self.augment.example_steps)
        if on_images and not (options.asks_for("image") or options.views):
            raise OptionError('augment= changes the images. Add "image" to features=.')
        if self.augment.mixes_labels and not options.asks_for("label"):
            raise OptionError('MixUp and CutMix mix the labels too. Add "label" to features=.')
        if self.augment.mixes_labels and not stored.schema.width:
            raise OptionError(
                f"{stored.root}: MixUp and CutMix need the number of classes. "
                "`tfrk adopt` finds it."
            )
        if options.balance and stored.schema.targets:
            raise OptionError(
                f"{stored.root}: the labels are numbers, so there are no classes to balance. "
                f"Leave out {option('balance')}."
            )
        if not any(shard.has_records() for shard in stored.shards_of(options.split)):
            raise DataError(f"{stored.root}: split {options.split!r} has no examples to train on.")


def fit_of(stored: StoredDataset, options: BatchOptions) -> Fit:
    label = stored.schema.label
    return options.fit or ("pad" if label and label.is_spatial else "crop")


def _spatial_label(stored: StoredDataset, options: BatchOptions) -> Label | None:
    """The boxes or the mask, if the batches have either."""
    label = stored.schema.label
    if isinstance(label, Boxes):
        label = replace(label, max_boxes=options.max_boxes or label.max_boxes)
    elif options.max_boxes or options.box_format != "xyxy":
        name = option("max_boxes" if options.max_boxes else "box_format")
        raise OptionError(f"{stored.root}: the dataset has no boxes. Leave out {name}.")
    return label if label and label.is_spatial and options.asks_for("label") else None


def check_fits(root: str, cache: Cache, *, records: float, record_bytes: float) -> None:
    needed, free = records * (record_bytes + _OVERHEAD_PER_RECORD), available_memory()
    if needed > _SHARE_OF_FREE_MEMORY * free:
        fix = 'Try cache="encoded", or leave' if cache == "decoded" else "Leave"
        raise DataError(
            f'{root}: cache="{cache}" needs {format_bytes(needed)}, too much of the '
            f"{format_bytes(free)} of memory that is free. {fix} the cache out."
        )


def _share_drawn(count: int, windows: int, power: float) -> float:
    """How often balancing by windows draws a class, over how often balancing the whole would."""
    mean, chance = count / windows, 1 / windows
    if mean >= _PLENTY_PER_WINDOW:
        return 1.0
    drawn = sum(
        math.comb(count, k) * chance**k * (1 - chance) ** (count - k) * k ** (1 - power)
        for k in range(1, min(count, 4 * _PLENTY_PER_WINDOW) + 1)
    )
    return float(drawn / mean ** (1 - power))


def _image_size(stored: StoredDataset, options: BatchOptions) -> tuple[int, int]:
    size = stored.usual_size if options.image_size is None else options.image_size
    if size is None:
        raise OptionError(f"{stored.root}: the images differ in size. Give {option('image_size')}.")
    return parse_image_size(size)


def _streams(options: TrainBatchOptions, share: HostShare) -> int:
    streams = options.shuffle.streams or share.count
    if streams % share.count or options.batch_size % streams:
        raise OptionError(
            f"Shuffle(streams={streams}) must be a multiple of the input pipelines ({share.count}) "
            f"and divide the batch ({options.batch_size})."
        )
    return streams
