"""The `normalize=` option: the mean and standard deviation that float pixels lose."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from tfrecord_kit.errors import OptionError

Normalize = Literal["imagenet"] | tuple[float | Sequence[float], float | Sequence[float]]
_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Normalization(NamedTuple):
    """A number for each channel, for pixels from 0 to 1."""

    mean: tuple[float, ...]
    std: tuple[float, ...]


def normalization_of(
    normalize: Normalize | None, dtype: np.dtype[Any], channels: int
) -> Normalization | None:
    if normalize is None:
        return None
    if dtype == np.uint8:
        raise OptionError('normalize= gives floats, so also give dtype="float32" or another.')
    try:
        pair = _IMAGENET if isinstance(normalize, str) and normalize == "imagenet" else normalize
        mean, std = (np.broadcast_to(np.asarray(values, float), channels) for values in pair)
    except (TypeError, ValueError):
        raise OptionError(
            f'normalize must be (mean, std), each a number or a list of {channels}, or "imagenet" '
            f"for RGB images. These images have {channels} channels, and it is {normalize!r}."
        ) from None
    if not ((mean >= 0) & (mean <= 1) & (std > 0) & (std <= 1)).all():
        raise OptionError(
            f"normalize={normalize!r} is for pixels from 0 to 1, so each mean must be from 0 to 1, "
            "and each std over 0 and up to 1. Divide numbers for 0 to 255 by 255."
        )
    return Normalization(tuple(mean.tolist()), tuple(std.tolist()))
