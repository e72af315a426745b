"""How a dataset's images of over 8 bits were scaled, which must be as the model learnt them."""

import warnings
from typing import NamedTuple

from tfrecord_kit.dataset.model import StoredDataset
from tfrecord_kit.errors import DataError, DataWarning, option
from tfrecord_kit.format.manifest import ADOPTED
from trainers.run.run_state import FinishedRun


class PixelScale(NamedTuple):
    stretch: bool = False
    value_range: tuple[float, ...] | None = None  # As in a manifest.


_NO_DEEP_IMAGES = PixelScale(value_range=())
_BY_THEIR_TYPE = PixelScale()
_STRETCHED = PixelScale(stretch=True)
_TYPES_RANGES = ((0, 1), (0, 65535))


def scale_of(data: StoredDataset) -> PixelScale:
    return next(iter(_scales_in(data).values()), _NO_DEEP_IMAGES)


def check_same_scale(data: StoredDataset, run: FinishedRun) -> None:
    before = run.preprocessing
    ours = _STRETCHED if before.stretch else PixelScale(value_range=before.value_range)
    for root, theirs in _scales_in(data).items():
        is_by_type = all(
            each == _BY_THEIR_TYPE or each.value_range in _TYPES_RANGES for each in (ours, theirs)
        )
        if ours in (theirs, _NO_DEEP_IMAGES) or is_by_type:
            continue
        message = (
            f"{root}: its images of over 8 bits were scaled {_describe(theirs)}, and the model's "
            f"{_describe(ours)}. Shard them again with {_flag_for(ours)}, or "
            "give other people's records that range with `tfrk adopt --pixel-range`."
        )
        if ours != _BY_THEIR_TYPE or theirs.stretch or not run.is_from_earlier_release:
            raise DataError(message)
        # An older run doesn't say whether it had such images at all.
        warnings.warn(f"{message} Ignore this if the model had none.", DataWarning, stacklevel=2)


def _scales_in(data: StoredDataset) -> dict[str, PixelScale]:
    """The scale of each dataset that may have deep images, by its root."""
    scales = {}
    for member in data.members or [data]:
        manifest = member.manifest
        if manifest and ADOPTED not in manifest.options and manifest.value_range != ():
            by_range = PixelScale(value_range=manifest.value_range)
            scales[member.root] = _STRETCHED if manifest.options.get("stretch") else by_range
    # Other people's records are scaled as they are read.
    image = data.schema.image
    if image.value_range:
        scales[data.root] = PixelScale(value_range=image.value_range)
    elif image.packing and image.packing.is_scaled and "int" in image.packing.dtype:
        scales[data.root] = PixelScale(value_range=image.packing.value_range)
    return scales


def _describe(scale: PixelScale) -> str:
    return "by their type" if scale == _BY_THEIR_TYPE else f"as by {_flag_for(scale)}"


def _flag_for(scale: PixelScale) -> str:
    black, white = scale.value_range or _TYPES_RANGES[1]
    if scale.stretch:
        return option("stretch", True)
    ends = f"{black:.17g},{white:.17g}"
    return option("value_range", ends, python=f"value_range=({ends})")
