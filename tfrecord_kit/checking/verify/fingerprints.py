"""An image's fingerprint: what is left of it after resizing and saving again, and a hash of that.

The picture is squeezed into 32 × 32 grey pixels. Its *details* are their mixed second differences,
which are 0 in flat areas and gradients, and along borders and bars: all that unrelated pictures
tend to share. The hash is a SimHash of the details, so the share of bits in which two hashes differ
is about the angle between the details, over π.
"""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from tfrecord_kit.common.kernels import kernel
from tfrecord_kit.images import RejectedImage, decode_pixels
from tfrecord_kit.images.appearance import appearance_of
from tfrecord_kit.images.formats import may_be_jpeg
from tfrecord_kit.images.geometry import JPEG_SCALES, jpeg_scales, whole
from tfrecord_kit.images.image_file import Pixels
from tfrecord_kit.images.jpeg import decoder
from tfrecord_kit.images.jpeg.headers import read_headers
from tfrecord_kit.images.programs import empty_program, no_outputs
from tfrecord_kit.images.resizing import cropped
from tfrecord_kit.images.scale import ValueRange

HASH_BYTES = 32
_SIDE, _STEP = 32, 3
_DETAILS = (_SIDE - _STEP) ** 2
FINGERPRINT = np.dtype(
    [
        ("hash", np.uint8, HASH_BYTES),
        ("digest", np.uint64),  # Of the stored image.
        ("pixels", np.int32),  # Height times width. 0 if the image won't decode.
        ("richness", np.float32),  # The share of its details that stand out from noise.
        ("details", np.int8, _DETAILS),
    ]
)
Fingerprints = NDArray[np.void]

_NOISE = 8  # In grey levels: heavy compression makes details up to about this.
_LUMA = np.array([0.299, 0.587, 0.114])  # JPEG's.
# Random signs, the same in every version of NumPy.
_PLANES = (
    np.frombuffer(hashlib.shake_128().digest(8 * HASH_BYTES * _DETAILS), np.int8) >> 7 | 1
).reshape(-1, _DETAILS)


def fingerprints_of(
    images: Sequence[bytes | Pixels], value_range: ValueRange | None = None
) -> Fingerprints:
    """One for each image file, or array of pixels."""
    prints = np.zeros(len(images), FINGERPRINT)
    thumbnails = np.zeros((len(images), _SIDE, _SIDE, 1), np.uint8)
    prints["digest"] = [xxh3_64_intdigest(bytes(image)) for image in images]
    prints["pixels"] = _shrink_plain_jpegs(images, thumbnails)
    for n in np.flatnonzero(prints["pixels"] == 0).tolist():
        with suppress(RejectedImage):
            thumbnails[n], prints["pixels"][n] = _shrunk(images[n], value_range)
    describe(thumbnails[..., 0], prints)
    return prints


def describe(thumbnails: NDArray[np.uint8], prints: Fingerprints) -> None:
    """Fills in what follows from grey thumbnails, [N, 32, 32]."""
    down = thumbnails[:, _STEP:].astype(np.int16) - thumbnails[:, :-_STEP]
    details = (down[:, :, _STEP:] - down[:, :, :-_STEP]).reshape(-1, _DETAILS)
    strengths = np.sort(np.abs(details))
    prints["richness"] = (strengths >= _NOISE).mean(axis=1)
    # Or a few strong edges, such as the rim of every retina, would outweigh all that differs.
    limit = np.maximum(3 * strengths[:, _DETAILS // 2, None], 1.5 * _NOISE).astype(np.float32)
    prints["details"] = np.rint(details.clip(-limit, limit) * (127 / limit))
    prints["hash"] = np.packbits(_sides(prints["details"].copy(), _PLANES), axis=1)


@kernel
def _sides(details: NDArray[np.int8], planes: NDArray[np.int8]) -> NDArray[np.bool_]:
    """`details @ planes.T > 0`, without the threads that BLAS would start in every worker."""
    sides = np.empty((len(details), len(planes)), np.bool_)
    for n in range(len(details)):
        for plane in range(len(planes)):
            sides[n, plane] = dot(details[n], planes[plane]) > 0
    return sides


@kernel(inline="always")
def dot(a: NDArray[np.int8], b: NDArray[np.int8]) -> Any:
    total = np.int32(0)
    for k in range(len(a)):
        total = np.int32(total + a[k] * b[k])
    return total


def _shrink_plain_jpegs(images: Sequence[bytes | Pixels], thumbnails: Pixels) -> NDArray[Any]:
    """Fills the thumbnails that the batch decoder can. Gives their images' pixels, or else 0."""
    files = [image if isinstance(image, bytes) else b"" for image in images]
    if not any(map(may_be_jpeg, files)):
        return np.zeros(len(files), np.int32)
    data, spans = decoder.side_by_side(files)
    headers = read_headers(data, spans)
    for n in np.flatnonzero(headers["has_metadata"] & headers["is_taken"]):
        looks = appearance_of(files[n])
        headers["is_taken"][n] = bool(looks and not looks.special)
    jobs = decoder.jobs_for(headers)
    jobs["scale"] = np.take(JPEG_SCALES, jpeg_scales(np, jobs["box"], (_SIDE, _SIDE)))
    jobs["box"] /= jobs["scale"][:, None]
    decoder.decode(data, jobs, thumbnails, empty_program(len(jobs)), no_outputs(len(jobs)))
    is_done = jobs["scan_end"] != decoder.DECLINED
    thumbnails[~is_done] = 0
    return np.where(is_done, headers["height"] * headers["width"], 0)


def _shrunk(image: bytes | Pixels, value_range: ValueRange | None) -> tuple[Pixels, int]:
    if isinstance(image, bytes):
        looks = appearance_of(image, decode=False)
        size = (looks.height, looks.width) if looks else (0, 0)
        crop = whole(size, (_SIDE, _SIDE)) if looks else None
        small = decode_pixels(image, crop=crop, value_range=value_range)
    else:
        size = image.shape[:2]
        small = cropped(image.copy(), whole(size, (_SIDE, _SIDE)))
    grey = np.rint(small @ _LUMA) if small.shape[2] == 3 else small[..., 0]
    return grey[..., None].astype(np.uint8), size[0] * size[1]
