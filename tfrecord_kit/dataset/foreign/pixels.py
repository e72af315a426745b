"""Works out how other people's records store their images."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, cast

import numpy as np

from tfrecord_kit.dataset.foreign.keys import key_option
from tfrecord_kit.dataset.foreign.votes import commonest, most
from tfrecord_kit.dataset.schema import RecordSchema
from tfrecord_kit.format.example import SIZE_KEYS, BadRecordError, StoredFeatures
from tfrecord_kit.format.packing import (
    CONTAINER_NAMES,
    OVERSHOOT,
    Container,
    Packing,
    PixelType,
    Values,
    fits_range,
    shape_of,
    sides_in,
    unwrap,
)
from tfrecord_kit.images import deep_extent, probe, sniff_format
from tfrecord_kit.images.scale import (
    Extent,
    NoScaleError,
    ValueRange,
    extent_of,
    find_range,
    merged,
)

_PREFIXES = ("", "image/", "image_", "img_")
_SIZE_KEYS = (
    *((prefix + SIZE_KEYS[0], prefix + SIZE_KEYS[1]) for prefix in _PREFIXES),
    *((prefix + "shape",) for prefix in _PREFIXES),
    ("rows", "cols"),
)
_DEPTH_KEYS = [p + word for p in _PREFIXES for word in ("depth", "channels", "num_channels")]
_DEPTHS = (1, 3, 4)
# The widest first, since any bytes pass for uint8.
_TYPES_IN_BYTES: tuple[PixelType, ...] = ("float64", "int64", "float32", "int32", "uint16", "uint8")
_BLACK_SHARE = 128  # An image within the lowest such part of its range is black.
_CLEARLY_ROUGHER, _NOISE_DEVIATIONS = 1.1, 4


@dataclass(frozen=True, kw_only=True)
class PixelHints:
    """What the user, or TFDS, says of raw pixels."""

    shape: tuple[int, ...] = ()  # Height, width and perhaps depth.
    channels_first: bool | None = None
    value_range: ValueRange | None = None


class _Held(NamedTuple):
    features: StoredFeatures
    image: bytes | Values


class _NoPixelsError(Exception):
    """Why values are no pixels. It continues "feature 'image' holds 2,304 bytes, and"."""


def with_images(
    schema: RecordSchema, examples: list[StoredFeatures], hints: PixelHints
) -> RecordSchema:
    key, causes = schema.keys.image, []
    stored = _unwrapped(examples, key, "bytes")
    if _are_files(stored):
        return schema
    for container in CONTAINER_NAMES:
        held = _unwrapped(examples, key, container)
        if not held or 2 * len(held) < len(examples):
            continue
        if _are_files(held):
            packing = Packing(container=container, dtype="file")
            return schema.with_image(packing=packing)
        try:
            return _with_pixels(schema, container, held, hints)
        except _NoPixelsError as error:
            causes.append(f"{_describe(container, held[0].image)}, and {error}")
    if most([sniff_format(cast(bytes, image)) is not None for _, image in stored]):
        return schema  # They are damaged, as reading them will say.
    refusal = (
        f"feature {key!r} holds no JPEG, PNG or other image file"
        + "".join(f". It holds {cause}" for cause in causes[:1])
        + f". If another feature holds the image, name it with {key_option('image')}; "
        "`tfrk inspect --head 1` shows them all."
    )
    return schema.with_inferred(holds_images=False, refusal=refusal)


def _unwrapped(examples: list[StoredFeatures], key: str, container: Container) -> list[_Held]:
    held = []
    for features in examples:
        with suppress(BadRecordError):
            image = unwrap(features, key, container)
            if container == "bytes" or _num_bytes(image):  # Empty bytes pass for zlib or base64.
                held.append(_Held(features, image))
    return held


def _are_files(held: list[_Held]) -> bool:
    return most([isinstance(image, bytes) and probe(image) is not None for _, image in held])


def _describe(container: Container, image: bytes | Values) -> str:
    if isinstance(image, bytes):
        amount = f"{len(image):,} bytes"
    else:
        amount = f"{'x'.join(map(str, image.shape)) or 1} {image.dtype} values"
    return amount if container == "bytes" else f"{CONTAINER_NAMES[container]}, of {amount}"


def _with_pixels(
    schema: RecordSchema, container: Container, held: list[_Held], hints: PixelHints
) -> RecordSchema:
    size_keys = _size_keys(held)
    shapes = [_shape_or_none(one, size_keys) for one in held]
    usual = commonest(tuple(shape) for shape in shapes)
    says_first = len(usual) > 2 and usual[-3] in _DEPTHS and usual[-1] not in _DEPTHS
    packing = Packing(
        container=container,
        dtype="uint8",
        channels_first=says_first if hints.channels_first is None else hints.channels_first,
        size=(hints.shape[0], hints.shape[1]) if hints.shape else None,
        size_keys=() if hints.shape else size_keys,
    )
    if not hints.shape and len(usual) < 2:
        raise _NoPixelsError(
            "the records give no height and width. If those are pixels, run "
            "`tfrk adopt --shape HxWxC`"
        )
    stated_depth = hints.shape[2:] or (() if hints.shape else _depth(held[0], usual, packing))
    typed = _typed(packing, held, shapes, stated_depth) if stated_depth else None
    if not typed and not hints.shape[2:]:  # A feature named depth may count bits.
        typed = _typed(packing, held, shapes, _DEPTHS)
    if not typed:
        sides = "x".join(map(str, hints.shape or usual))
        raise _NoPixelsError(
            f"no usual type of pixel makes that an image of {sides}. If those are pixels, give "
            "their shape with `tfrk adopt --shape HxWxC`"
        )
    packing, images = typed
    if packing.dtype == "uint16" and isinstance(held[0].image, bytes):
        packing = replace(packing, dtype=_type_of_16_bits(images, hints.value_range))
        images = [image.view(packing.dtype) for image in images]
    packing = replace(packing, value_range=hints.value_range or _value_range(images))
    if packing.depth > 1 and hints.channels_first is None and len(usual) < 3:
        packing = replace(packing, channels_first=_is_channels_first(images))
    note = f"The pixels in {schema.keys.image!r} have 4 channels. The first three are read, as RGB."
    channels = 1 if packing.depth == 1 else 3
    schema = schema.with_image(encoding="raw", all_whole=True, channels=channels, packing=packing)
    return schema.assuming(note) if packing.depth == 4 else schema


def _size_keys(held: list[_Held]) -> tuple[str, ...]:
    """The keys that hold an image's shape, or none where a tensor has its own."""
    if most([not isinstance(image, bytes) and image.ndim > 1 for _, image in held]):
        return ()
    has_sides = (k for k in _SIZE_KEYS if most([len(_shape_or_none(one, k)) > 1 for one in held]))
    return next(has_sides, ())


def _shape_or_none(held: _Held, size_keys: tuple[str, ...]) -> list[int]:
    with suppress(BadRecordError):
        return shape_of(*held, size_keys)[:5]
    return []


def _depth(held: _Held, shape: tuple[int, ...], packing: Packing) -> tuple[int, ...]:
    if len(shape) > 2:
        return (shape[-3 if packing.channels_first else -1],)
    stated = (tuple(_shape_or_none(held, (key,))) for key in _DEPTH_KEYS)
    return next((depth for depth in stated if len(depth) == 1), ())


def _typed(
    packing: Packing, held: list[_Held], shapes: list[list[int]], depths: tuple[int, ...]
) -> tuple[Packing, list[Values]] | None:
    """The type and depth that fill the records' sizes with likely values, and those as HWC."""
    sized = []
    for (_, image), shape in zip(held, shapes, strict=True):
        with suppress(BadRecordError):
            sized.append((image, packing.size or sides_in(shape, packing)))
    first = held[0].image
    types = _TYPES_IN_BYTES if isinstance(first, bytes) else (cast(PixelType, first.dtype.name),)
    for dtype in types:
        for depth in depths:
            pixel_bytes = depth * np.dtype(dtype).itemsize
            fitting = [(i, s) for i, s in sized if _num_bytes(i) == s[0] * s[1] * pixel_bytes]
            if not depth or not fitting or 2 * len(fitting) < len(held):
                continue
            values = [np.frombuffer(image, dtype).reshape(*size, depth) for image, size in fitting]
            if isinstance(first, bytes) and not most([*map(_are_likely, values)]):
                continue
            if depth not in _DEPTHS:
                raise _NoPixelsError(f"its pixels have {depth} channels, where we read 1, 3 or 4")
            return replace(packing, dtype=dtype, depth=cast(Literal[1, 3, 4], depth)), values
    return None


def _type_of_16_bits(images: list[Values], given: ValueRange | None) -> PixelType:
    """The type of two-byte values, which were taken as uint16. Any bytes pass for all three."""
    white = given[1] if given else 0
    bits = np.concatenate([image.ravel() for image in images])
    floats = np.abs(bits[bits > 0].view(np.float16)).astype(np.float32)
    if white <= 255 and floats.size and np.isfinite(floats).all():
        # Integers that are taken for floats spread evenly over the exponents, so most are tiny.
        top = floats.max()
        is_usual = 0.5 <= top <= 1 + OVERSHOOT or 128 <= top <= 255 * (1 + OVERSHOOT)
        if (is_usual or given) and np.quantile(floats, 0.1) > top / 256:
            return "float16"
    # With the wrong sign, a picture jumps where it crosses zero. Pure white is -1 to -256 as int16.
    signed = [image.view(np.int16) for image in images]
    negatives = np.unique(bits[bits >= 2**15].view(np.int16))
    if white >= 2**15 or (len(negatives) < 2 and negatives.min(initial=0) >= -256):
        return "uint16"
    is_smoother = _CLEARLY_ROUGHER * sum(map(_roughness, signed)) < sum(map(_roughness, images))
    return "int16" if is_smoother or (given and given[0] < 0) else "uint16"


def _num_bytes(image: bytes | Values) -> int:
    return len(image) if isinstance(image, bytes) else image.nbytes


def _are_likely(values: Values) -> bool:
    """Whether these could be pixels. Bytes that are taken for the wrong type look absurd."""
    if values.dtype.kind == "u":
        return True
    with np.errstate(all="ignore"):
        largest = float(np.abs(values).max())
    return largest == 0 or 1e-6 < largest < 2**16


def _value_range(images: list[Values]) -> ValueRange:
    if images[0].dtype == np.uint8:
        return 0.0, 255.0
    extents = [*filter(None, map(extent_of, images))]
    fix = "Give the values of black and white with `tfrk adopt --pixel-range BLACK,WHITE`"
    try:
        black, white = _usual_range(extents) or _range_in_sample(extents) or (0.0, 1.0)
    except (NoScaleError, OverflowError) as error:
        raise _NoPixelsError(f"{error}. {fix}") from None
    dark = [e for e in extents if e.spread and e.greatest - black < (white - black) / _BLACK_SHARE]
    if 4 * len(dark) > len(extents):  # As when one split was divided by 255, and another wasn't.
        raise _NoPixelsError(
            f"on the others' scale of {black:g} to {white:g}, the images that reach only "
            f"{dark[0].greatest:g} would be black. {fix}, or open each kind's files apart"
        )
    return black, white


def _usual_range(extents: list[Extent]) -> ValueRange | None:
    """The range that 8-bit images were converted to. Resizing may leave values a little outside."""
    for extent in merged(extents):
        for usual in ((0.0, 1.0), (-1.0, 1.0)) * extent.is_float + ((0.0, 255.0),):
            if fits_range(extent.least, extent.greatest, usual) and extent.fills(usual):
                return usual
    return None


def with_deep_files(schema: RecordSchema, examples: list[StoredFeatures]) -> RecordSchema:
    """The schema with the scale of image files of over 8 bits, if the sample shows one."""
    container = schema.image.packing.container if schema.image.packing else "bytes"
    files = (image for _, image in _unwrapped(examples, schema.keys.image, container))
    extents = [e for file in files if isinstance(file, bytes) and (e := deep_extent(file))]
    try:
        return schema.with_image(value_range=_range_in_sample(extents))
    except NoScaleError as error:
        return schema.with_inferred(
            refusal=f"{error}. `tfrk adopt` reads them all to find their scale."
        )


def _range_in_sample(extents: list[Extent]) -> ValueRange | None:
    """The sample's range, if it is of whole bits or a usual one, and so should suit the rest."""
    found = find_range(extents) if extents else None
    if found is None or found == (-1, 1) or (found[0] == 0 and math.log2(found[1] + 1) % 1 == 0):
        return found
    least, greatest = min(e.least for e in extents), max(e.greatest for e in extents)
    raise NoScaleError(
        f"the first images' values run from {least:g} to {greatest:g}, in no usual range"
    )


def _is_channels_first(images: list[Values]) -> bool:
    """Whether these, taken as HWC, are really CHW. In the wrong order a picture is far rougher."""
    others = [i.reshape(i.shape[2], *i.shape[:2]).transpose(1, 2, 0) for i in images]
    if all((image == image[..., :1]).all() for image in images):
        return False  # Grey, or blank: each value comes once for every channel.
    last, first = sum(map(_roughness, images)), sum(map(_roughness, others))
    chance = _NOISE_DEVIATIONS / math.sqrt(sum(image.size for image in images))
    if max(last, first) <= (_CLEARLY_ROUGHER + chance) * min(last, first):
        raise _NoPixelsError(
            "its pixels don't show whether they are in the order HWC or CHW. Say which with "
            "`tfrk adopt --channels-last` or `--channels-first`"
        )
    return first < last


def _roughness(image: Values) -> float:
    with np.errstate(all="ignore"):  # Reading names a record whose values are absurd.
        values = np.nan_to_num(image.astype(np.float32))
        return sum(float(np.abs(np.diff(values, axis=axis)).sum()) for axis in (0, 1))
