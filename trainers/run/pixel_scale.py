"""How a dataset's images of over 8 bits were scaled, which must be as the model learnt them."""

import warnings
from typing import NamedTuple

from tfrecord_kit.dataset.model import Inventory, StoredDataset
from tfrecord_kit.errors import DataError, DataWarning
from tfrecord_kit.format.manifest import ADOPTED
from trainers.run.run_state import Preprocessing


class PixelScale(NamedTuple):
    stretch: bool = False
    value_range: tuple[float, ...] | None = None  # As in a manifest.


_NO_DEEP_IMAGES = PixelScale(value_range=())
_BY_THEIR_TYPE = PixelScale()
_STRETCHED = PixelScale(stretch=True)
_TYPES_RANGES = ((0, 1), (0, 65535))


def scale_of(data: StoredDataset) -> PixelScale:
    return next(iter(_scales_in(data).values()), _NO_DEEP_IMAGES)


def check_same_scale(data: StoredDataset, run: Preprocessing) -> None:
    ours = _STRETCHED if run.stretch else PixelScale(value_range=run.value_range)
    for root, theirs in _scales_in(data).items():
        is_by_type = all(
            each == _BY_THEIR_TYPE or each.value_range in _TYPES_RANGES for each in (ours, theirs)
        )
        if ours in (theirs, _NO_DEEP_IMAGES) or is_by_type:
            continue
        message = (
            f"{root}: its images of over 8 bits were scaled {_describe(theirs)}, and the model's "
            f"{_describe(ours)}. Shard them again with {_flag_for(ours)}."
        )
        if ours != _BY_THEIR_TYPE or theirs.stretch:
            raise DataError(message)
        # An older run doesn't say whether it had such images at all.
        warnings.warn(f"{message} Ignore this if the model had none.", DataWarning, stacklevel=2)


def _scales_in(data: StoredDataset) -> dict[str, PixelScale]:
    """By the root of each dataset that may have deep images."""
    scales = {member.root: _scale(member) for member in data.members or [data]}
    return {root: scale for root, scale in scales.items() if scale != _NO_DEEP_IMAGES}


def _scale(data: Inventory) -> PixelScale:
    if not (manifest := data.manifest):
        return _NO_DEEP_IMAGES
    if ADOPTED in manifest.options:
        packing = manifest.packing
        is_deep = packing and packing.is_scaled and "int" in packing.dtype
        return (
            PixelScale(value_range=packing.value_range) if packing and is_deep else _NO_DEEP_IMAGES
        )
    if manifest.value_range == ():
        return _NO_DEEP_IMAGES
    return (
        _STRETCHED
        if manifest.options.get("stretch")
        else PixelScale(value_range=manifest.value_range)
    )


def _describe(scale: PixelScale) -> str:
    return "by their type" if scale == _BY_THEIR_TYPE else f"as by {_flag_for(scale)}"


def _flag_for(scale: PixelScale) -> str:
    black, white = scale.value_range or _TYPES_RANGES[1]
    return "--stretch" if scale.stretch else f"--value-range {black:.17g},{white:.17g}"
