"""What a record holds. Writing, parsing, checking and TFDS's features all follow from it."""

from dataclasses import dataclass, field, replace
from typing import Any

from tfrecord_kit.format.example import StoredFeatures
from tfrecord_kit.format.features import Feature, HasFeatures
from tfrecord_kit.format.labels import NO_LABEL
from tfrecord_kit.format.manifest import ADOPTED, Manifest
from tfrecord_kit.images import RejectedImage, decode_as_stored, decode_pixels, deep_extent
from tfrecord_kit.images.geometry import Crop
from tfrecord_kit.images.image_file import Pixels
from tfrecord_kit.images.scale import Extent


@dataclass(frozen=True, kw_only=True)
class Inference:
    """What a sample of other people's records showed, beyond their features."""

    kinds: dict[str, str] = field(default_factory=dict)  # The usual type under each key.
    name_key: str | None = None  # A key that holds the name of the class.
    holds_images: bool = True  # Or the image's key holds some other bytes or numbers.
    range_is_sampled: bool = False  # A later image of over 8 bits may not fit the value_range.
    label_is_class: bool = True  # Or a number of some other kind, such as an identifier.
    # Why a split's labels can't be read, and the fix. Its images still can.
    label_faults: dict[str, str] = field(default_factory=dict)
    assumptions: tuple[str, ...] = ()  # What had to be guessed, with the option that overrides.
    refusal: str | None = None  # Why only the checkers can open the records, and the fix.


@dataclass(frozen=True, kw_only=True)
class RecordSchema(HasFeatures):
    """The features of a dataset's records, and which of them each record must have."""

    features: dict[str, Feature] = field(hash=False)
    labelled_splits: frozenset[str] = frozenset()  # Elsewhere the label may be left out.
    columns_are_promised: bool = False  # Other people's records may lack some.
    inferred: Inference = field(default_factory=Inference, hash=False)

    @classmethod
    def stated_by(cls, manifest: Manifest) -> "RecordSchema":
        is_ours = ADOPTED not in manifest.options
        labelled = (name for name, s in manifest.splits.items() if is_ours or not s.unlabelled)
        return cls(
            features=manifest.features,
            labelled_splits=frozenset(labelled),
            columns_are_promised=is_ours,
        )

    @property
    def turns_images(self) -> bool:
        """Whether EXIF is obeyed. Boxes and masks are of the stored pixels, as in other tools."""
        return not (self.label and self.label.is_spatial)

    def with_inferred(self, **changes: Any) -> "RecordSchema":
        return replace(self, inferred=replace(self.inferred, **changes))

    def assuming(self, *assumptions: str) -> "RecordSchema":
        return self.with_inferred(assumptions=(*self.inferred.assumptions, *assumptions))

    def label_in(self, stored: StoredFeatures, *, optional: bool) -> Any:
        """A record's label, before joined datasets renumber it. Raises BadRecordError."""
        return self.label.read(stored, optional=optional) if self.label else NO_LABEL

    def decode(self, file: bytes, *, crop: Crop | None = None) -> Pixels:
        """Any image file as these records mean it, with no fast path. Raises RejectedImage."""
        image = self.image
        if image.all_plain:
            return decode_as_stored(file, image.channels, crop=crop)
        extent = deep_extent(file) if self.inferred.range_is_sampled else None
        if extent and not self._scales(extent):
            raise RejectedImage(
                "unsupported",
                f"Its values run from {extent.least:g} to {extent.greatest:g}, unlike those of the "
                "first records. `tfrk adopt` finds one scale for all",
            )
        return decode_pixels(
            file, image.channels, crop=crop, value_range=image.value_range, turn=self.turns_images
        )

    def _scales(self, extent: Extent) -> bool:
        if self.image.value_range:
            return extent.lies_in(self.image.value_range)
        by_type = 0.0, 1.0 if extent.is_float else 65535.0
        return extent.lies_in(by_type) and extent.fills(by_type)
