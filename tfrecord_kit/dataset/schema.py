"""What a record holds. Writing, parsing, checking and TFDS's features all follow from it."""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, cast

from tfrecord_kit.format.example import SIZE_KEYS, BadRecordError, Features, StoredLabel, one_value
from tfrecord_kit.format.labels import (
    NO_LABEL,
    check_is_no_list_of_tags,
    has_label,
    label_bytes,
    stored_label,
    stored_tags,
    stored_targets,
)
from tfrecord_kit.format.manifest import (
    ADOPTED,
    Column,
    Encoding,
    FeatureKeys,
    LabelStorage,
    Manifest,
    Packing,
    Task,
)
from tfrecord_kit.format.packing import Values, unpack
from tfrecord_kit.images import RejectedImage, decode_as_stored, decode_as_viewed, deep_extent
from tfrecord_kit.images.geometry import Crop
from tfrecord_kit.images.image_file import Pixels
from tfrecord_kit.images.scale import Extent, ValueRange

NO_IMAGE_KEYS = FeatureKeys(image="", label=None, id=None)
"""The keys of records that hold no images, which only the checkers open."""

STORED_FORMATS = ("jpeg", "png")
WHOLE = "whole_jpegs"
"""In an adopted manifest's options, if each JPEG was seen to hold its whole picture."""


def encoding_of(formats: Collection[str]) -> Encoding:
    """That of a dataset whose images have these formats."""
    is_one = len(formats) == 1 and set(formats) <= {*STORED_FORMATS, "raw"}
    return cast(Encoding, next(iter(formats))) if is_one else "mixed"


@dataclass(frozen=True, kw_only=True)
class RecordSchema:
    keys: FeatureKeys = field(default_factory=FeatureKeys)
    encoding: Encoding = "mixed"
    formats: tuple[str, ...] = ()  # Of image files: those allowed, "any", or none for other bytes.
    channels: Literal[1, 3] = 3
    image_size: tuple[int, int] | None = None  # Every image is known to have it.
    size_keys: tuple[str, str] | None = None  # The features that hold the height and the width.
    packing: Packing | None = None  # None for a file's bytes, or raw pixels as we store them.
    all_plain: bool = True  # Every image file is known to look right as TensorFlow decodes it.
    all_whole: bool = True  # No JPEG lacks part of its picture, which TensorFlow wouldn't tell.
    special_images: tuple[str, ...] = ()  # The kinds that were seen, and don't.
    value_range: ValueRange | None = None  # Black and white, in image files of over 8 bits.
    range_is_sampled: bool = field(default=False, compare=False)  # A later one may not fit it.
    task: Task = "classification"
    targets: tuple[str, ...] = ()  # The names of a regression's numbers.
    columns: dict[str, Column] = field(default_factory=dict, hash=False)
    columns_are_promised: bool = False  # Other people's records may lack some.
    clashing_columns: dict[str, str] = field(default_factory=dict, hash=False)  # Why not joined.
    label_storage: LabelStorage = "int64"  # Of a class, or of tags. Targets are floats.
    classes: tuple[str, ...] | None = None  # None if unknown.
    label_is_class: bool = True  # Or a number of some other kind, such as a regression's.
    may_be_tags: bool = field(default=False, compare=False)  # Only a sample says they are classes.
    labelled_splits: frozenset[str] = frozenset()  # Elsewhere the label may be left out.
    # Why a split's labels can't be read, and the fix. Its images still can.
    label_faults: dict[str, str] = field(default_factory=dict, hash=False)
    name_key: str | None = None  # A feature that holds the name of the class.
    kinds: dict[str, str] = field(default_factory=dict, hash=False)  # Inferred types, by feature.
    assumptions: tuple[str, ...] = ()  # What inference had to guess, with the flag that overrides.
    refusal: str | None = None  # Why only the checkers can open the records, and the fix.

    @classmethod
    def stated_by(cls, manifest: Manifest) -> "RecordSchema":
        adopted = ADOPTED in manifest.options
        formats = STORED_FORMATS if manifest.encoding == "mixed" else (manifest.encoding,)
        is_checked = not adopted or manifest.encoding == "raw" or manifest.special_images == ()
        has_jpegs = manifest.encoding in ("jpeg", "mixed")
        return cls(
            keys=manifest.keys,
            encoding=manifest.encoding,
            formats=("any",) if manifest.special_images else formats,
            channels=manifest.channels,
            image_size=manifest.image_size,
            size_keys=None if adopted else SIZE_KEYS,
            packing=manifest.packing,
            all_plain=is_checked,
            all_whole=not (adopted and has_jpegs) or WHOLE in manifest.options,
            special_images=manifest.special_images or (),
            value_range=cast(ValueRange, manifest.value_range or None) if adopted else None,
            task=manifest.task,
            targets=manifest.targets,
            columns=manifest.columns,
            columns_are_promised=not adopted,
            label_storage=manifest.label_storage,
            classes=manifest.classes,
            labelled_splits=frozenset(
                name
                for name, split in manifest.splits.items()
                if not (adopted and split.unlabelled)
            ),
        )

    @property
    def has_image_key(self) -> bool:
        return self.keys != NO_IMAGE_KEYS

    @property
    def is_raw(self) -> bool:
        return self.encoding == "raw"

    @property
    def width(self) -> int:
        """How many classes, tags or targets there are."""
        return len(self.targets or self.classes or ())

    @cached_property
    def class_numbers(self) -> dict[bytes, int]:
        """What each label stands for, where labels are text."""
        names = self.classes if self.label_storage == "text" else None
        return {label_bytes(name): number for number, name in enumerate(names or ())}

    def image_in(self, features: Features) -> bytes | Values:
        """The stored bytes, or what they unpack to. Raises BadRecordError."""
        if self.packing:
            return unpack(features, self.keys.image, self.packing)
        return cast(bytes, one_value(features, self.keys.image, "bytes_list"))

    def decode(self, image: bytes, *, crop: Crop | None = None) -> Pixels:
        """Any image file as these records mean it, with no fast path. Raises RejectedImage."""
        if self.all_plain:
            return decode_as_stored(image, self.channels, crop=crop)
        if self.range_is_sampled and (extent := deep_extent(image)) and not self._scales(extent):
            raise RejectedImage(
                "unsupported",
                f"Its values run from {extent.least:g} to {extent.greatest:g}, unlike those of the "
                "first records. `tfrk adopt` finds one scale for all",
            )
        return decode_as_viewed(image, self.channels, crop=crop, value_range=self.value_range)

    def _scales(self, extent: Extent) -> bool:
        if self.value_range:
            return extent.lies_in(self.value_range)
        by_type = 0.0, 1.0 if extent.is_float else 65535.0
        return extent.lies_in(by_type) and extent.fills(by_type)

    def label_in(self, features: Features, *, optional: bool) -> StoredLabel:
        """Raises BadRecordError. Joined datasets may go on to renumber it."""
        key = self.keys.label
        if key and self.task == "multilabel":
            return stored_tags(features, key, self.label_storage, self.width, self.class_numbers)
        if key and self.task == "regression":
            return stored_targets(features, key, self.width, optional=optional)
        if key is None or (optional and not has_label(features, key)):
            return NO_LABEL
        try:
            return stored_label(features, key, self.label_storage, self.class_numbers)
        except BadRecordError:
            self.check_for_tags(features)
            raise

    def check_for_tags(self, features: Features) -> None:
        """Raises the true cause, where a record shows that the classes may be tags."""
        if self.may_be_tags and self.keys.label:
            check_is_no_list_of_tags(features, self.keys.label, self.label_storage)
