"""Image files, what they say of their orientation and colours, their bare copies, and IDX."""

import gzip
import io
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from fuzz.targets import Checks
from pipelines.sources.idx import parse_idx
from tests.support import images as made
from tfrecord_kit.errors import DataError
from tfrecord_kit.images import ImageOptions, decode_pixels, normalise, probe
from tfrecord_kit.images.appearance import appearance_of
from tfrecord_kit.images.decoders.jpeg_markers import read_layout
from tfrecord_kit.images.formats import sniff_format
from tfrecord_kit.images.storing import decode_as_stored, open_image, without_metadata

WORDS = [
    *(bytes([0xFF, marker]) for marker in b"\xc0\xc2\xc3\xc9\xd0\xd8\xd9\xda\xdb\xdd\xe0\xe1\xe2"),
    *(b"IDAT", b"PLTE", b"tRNS", b"iCCP", b"cICP", b"eXIf", b"acTL", b"tEXt", b"zTXt", b"iTXt"),
    *(b"\xff\xee", b"Exif\0\0", b"ICC_PROFILE\0", b"curv", b"para", b"A2B0", b"GRAY", b"||"),
    *(b"Raw profile type xmp\0", b"Raw profile type APP1\0", b"tiff:Orientation>8<"),
]
_MAX_PIXELS = 10_000  # Larger ones only spend the time in a codec, which isn't ours.
_OPTIONS = (ImageOptions(), ImageOptions(stretch=True), ImageOptions(short_side=2))
_PICTURE = Image.linear_gradient("L").resize((9, 3))
_EXIF, _XMP = made.exif_with(6), made.xmp_with(6)


def _image(data: bytes, _folder: Path) -> None:
    if is_large(data):
        return
    appearance = appearance_of(data)
    options = _OPTIONS[len(data) % len(_OPTIONS)]
    stored = normalise(data, options)
    try:
        shape = decode_pixels(stored.data).shape
    except DataError as error:
        raise AssertionError("an image that was accepted doesn't decode") from error
    assert shape == (stored.height, stored.width, 3)
    assert appearance
    assert options.short_side or shape[:2] == (appearance.height, appearance.width)
    assert decode_pixels(data, 1).shape == (appearance.height, appearance.width, 1)


def image_file(data: bytes) -> bytes:
    """The input itself, or the PNG that it is a recipe for if it starts with IHDR.

    Chunks between `||` get their lengths and checksums. What follows `ZIP` is deflated.
    """
    if not data.startswith(b"IHDR"):
        return data
    chunks = b""
    for part in data.split(b"||"):
        plain, is_deflated, rest = part[4:].partition(b"ZIP")
        chunks += made.png_chunk(part[:4], plain + (zlib.compress(rest) if is_deflated else b""))
    return b"\x89PNG\r\n\x1a\n" + chunks + made.png_chunk(b"IEND", b"")


def is_large(file: bytes) -> bool:
    header = probe(file)
    return bool(header and header[1] * header[2] > _MAX_PIXELS)


def _png_chunks(data: bytes, folder: Path) -> None:
    _image(image_file(data), folder)


def _stripping(data: bytes, _folder: Path) -> None:
    """A picture keeps its pixels, and loses all else, whatever metadata is added to it."""
    file = image_file(data)
    bare, format_name = without_metadata(file), sniff_format(file)
    if format_name not in ("jpeg", "png") or is_large(file):
        return
    if format_name == "jpeg" and not open_image(file).is_intact():
        return  # It is never copied, and its scan may seem to end at the damage.
    pixels = decode_as_stored(file, 3)
    try:
        assert np.array_equal(decode_as_stored(bare, 3), pixels)
    except DataError as error:
        raise AssertionError("the bare file doesn't decode") from error
    assert without_metadata(bare) == bare
    if format_name == "jpeg":
        assert len(read_layout(bare).metadata_spans) <= 1  # The one that names the colour space.
        at, comment = 2, b"\xff\xfe\0\5who"
    else:
        at, comment = 33, made.png_chunk(b"tEXt", b"Author\0who")
    assert without_metadata(file[:at] + comment + file[at:]) == bare


def _colour_profile(data: bytes, folder: Path) -> None:
    mode = {b"GRAY": "L", b"CMYK": "CMYK"}.get(data[16:20], "RGB")
    _image(made.saved(_PICTURE.convert(mode), "jpeg", icc_profile=data), folder)


def _idx(data: bytes, _folder: Path) -> None:
    with suppress(DataError):
        assert parse_idx(data, "fuzz", dimensions=1).ndim == 1
    assert parse_idx(data, "fuzz", dimensions=3).ndim == 3


def _files() -> Iterator[bytes]:
    for mode, image_format, options in (
        ("RGB", "jpeg", {"exif": _EXIF, "icc_profile": b"profile", "optimize": True}),
        ("RGB", "jpeg", {"xmp": _XMP, "subsampling": 1, "optimize": True}),
        ("RGB", "jpeg", {"exif": _EXIF, "qtables": [[300] * 64], "optimize": True}),
        ("RGB", "jpeg", {"optimize": True}),
        ("L", "jpeg", {"progressive": True}),
        ("CMYK", "jpeg", {"restart_marker_blocks": 1, "optimize": True}),
        ("RGB", "png", {"exif": _EXIF}),
        ("RGB", "bmp", {}),
        ("L", "gif", {}),
        ("RGB", "webp", {"xmp": _XMP}),
        ("L", "tiff", {}),
        ("I;16", "tiff", {}),
        ("F", "tiff", {}),
        ("L", "jpeg2000", {}),
        ("RGB", "avif", {}),
    ):
        stream = io.BytesIO()
        _PICTURE.convert(mode).save(stream, image_format, **options)
        yield stream.getvalue()
    yield b"P6 # deep\n1 2 4095\n" + bytes(range(12))
    yield cv2.imencode(".tiff", np.eye(3))[1].tobytes()
    yield cv2.imencode(".tiff", np.arange(-6, 6, dtype=np.int16).reshape(2, 2, 3))[1].tobytes()


def png_recipes() -> Iterator[bytes]:
    raw_exif = b"\nexif\n%d\n%s\n" % (len(_EXIF), _EXIF.hex().encode())
    for depth, colour_type, row_bytes, chunk in (
        (8, 2, 6, b"iTXtXML:com.adobe.xmp\0\0\0\0\0" + _XMP),
        (8, 2, 6, b"iTXtXML:com.adobe.xmp\0\1\0en\0\0ZIP" + _XMP),
        (8, 0, 2, b"tEXtRaw profile type exif\0" + raw_exif),
        (8, 6, 8, b"zTXtRaw profile type APP1\0\0ZIP" + raw_exif),
        (16, 2, 12, b"tRNS" + bytes(6)),
        (2, 0, 1, b"tRNS\0\1"),
        (1, 3, 1, b"PLTEabcdef||tRNS\0"),
        (8, 2, 6, b"cICP\x0c\x0d\0\1"),
        (8, 0, 2, b"iCCPgrey\0\0ZIP" + made.grey_profile(made.gamma_curve(1))),
    ):
        header = struct.pack(">IIBBBBB", 2, 3, depth, colour_type, 0, 0, 0)
        yield b"IHDR%s||%s||IDATZIP%s" % (header, chunk, bytes(range(1 + row_bytes)) * 3)


_DIGITS = struct.pack(">4I", 0x803, 2, 2, 2) + bytes(8)
_CURVES = made.gamma_curve(1.8), made.table_curve([0, 0.3, 1]), made.srgb_curve()
CHECKS: Checks = {
    _image: list(_files()),
    _png_chunks: list(png_recipes()),
    _stripping: [*(file for file in _files() if sniff_format(file) == "jpeg"), *png_recipes()],
    _colour_profile: [
        made.rgb_profile(np.eye(3) * 0.9, *_CURVES),
        made.rgb_profile(np.eye(3) * 0.9, made.parametric_curve(1, 2.2, 1, 0)),
        made.grey_profile(made.gamma_curve(1)),
        made.cmyk_profile(),
    ],
    _idx: [_DIGITS, gzip.compress(_DIGITS, mtime=0)],
}
