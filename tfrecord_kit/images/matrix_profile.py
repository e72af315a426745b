"""RGB colour spaces that are three curves and a matrix: Display P3, Adobe RGB, ProPhoto.

Every iPhone photo has one, and table look-ups convert it several times faster than Little CMS.
"""

import functools
import struct
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tfrecord_kit.common.arrays import Floats
from tfrecord_kit.images.image_file import Pixels

_LEVELS = np.linspace(0, 1, 256)
_SRGB_TO_XYZ_D50 = [
    [0.43607, 0.38515, 0.14307],
    [0.22249, 0.71687, 0.06061],
    [0.01392, 0.09708, 0.71410],
]
# By the numbers that ITU-T H.273 gives to BT.2020 and Display P3.
_CODED_PRIMARIES_TO_SRGB = {
    9: [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]],
    12: [[1.2249, -0.2249, 0.0], [-0.0421, 1.0421, 0.0], [-0.0196, -0.0786, 1.0983]],
}


@dataclass(frozen=True)
class MatrixProfile:
    curves: Floats  # Linear light, by level and channel.
    to_srgb: Floats  # Between linear values.

    def is_like_srgb(self) -> bool:
        """True for sRGB's many makes, and for cameras' profiles that only round it differently."""
        same_primaries = np.abs(self.to_srgb - np.eye(3)).max() < 0.06  # Display P3 has 0.22.
        return bool(same_primaries and np.abs(_srgb_level(self.curves).T - _LEVELS).max() < 0.04)

    @functools.cached_property
    def _convert(self) -> Callable[[Pixels], Pixels]:
        from tfrecord_kit.images.colour_tables import ColourTables  # Late, since it loads Numba.

        return ColourTables(self.curves, self.to_srgb, _srgb_level).convert

    def __call__(self, pixels: Pixels) -> Pixels:
        return self._convert(pixels)


def from_icc(profile: bytes) -> MatrixProfile | None:
    """Parses an ICC profile. None for one that is damaged, or is made of tables."""
    try:
        (count,) = struct.unpack_from(">I", profile, 128)
        entries = struct.iter_unpack(">4sII", profile[132 : 132 + 12 * min(count, 100)])
        tags = {name: profile[start : start + length] for name, start, length in entries}
        if b"A2B0" in tags:
            return None
        to_xyz = np.stack([_numbers(tags[name], 8, 3) for name in (b"rXYZ", b"gXYZ", b"bXYZ")], 1)
        with np.errstate(all="ignore"):
            curves = np.stack([_curve(tags[name]) for name in (b"rTRC", b"gTRC", b"bTRC")], 1)
    except (struct.error, LookupError, ValueError):
        return None
    if not np.isfinite(curves).all():
        return None
    return MatrixProfile(curves.clip(0, 1), np.linalg.solve(_SRGB_TO_XYZ_D50, to_xyz).astype(float))


@functools.cache
def from_coded_primaries(primaries: int) -> MatrixProfile | None:
    """The profile for which HEIC, AVIF and PNG files may give only a number."""
    if primaries not in _CODED_PRIMARIES_TO_SRGB:
        return None
    linear = np.where(_LEVELS <= 0.04045, _LEVELS / 12.92, ((_LEVELS + 0.055) / 1.055) ** 2.4)
    return MatrixProfile(np.stack([linear] * 3, 1), np.array(_CODED_PRIMARIES_TO_SRGB[primaries]))


def _curve(tag: bytes) -> Floats:
    if tag.startswith(b"curv"):
        points = np.frombuffer(tag, ">u2", int.from_bytes(tag[8:12]), 12)
        if len(points) < 2:
            return _LEVELS ** (int(points[0]) / 256 if len(points) else 1)
        return np.asarray(np.interp(_LEVELS, np.linspace(0, 1, len(points)), points / 65535))
    if not tag.startswith(b"para"):
        raise ValueError("not a curve")
    # The names are those of the ICC specification's five kinds of parametric curve.
    kind = int.from_bytes(tag[8:10])
    given = _numbers(tag, 12, (1, 3, 4, 5, 7)[kind])
    gamma, a, b, c, d, e, f = np.concatenate([given, [1, 1, 0, 0, 0, 0, 0][len(given) :]])
    power = np.maximum(a * _LEVELS + b, 0) ** gamma
    return np.asarray(power + c if kind < 3 else np.where(d <= _LEVELS, power + e, c * _LEVELS + f))


def _numbers(tag: bytes, offset: int, count: int) -> Floats:
    return np.asarray(np.frombuffer(tag, ">i4", count, offset) / 65536)


def _srgb_level(linear: Floats) -> Floats:
    return np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)
