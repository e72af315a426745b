"""PNG. Only the chunks that hold pixels go on, since libpng warns about many of the others."""

import struct
import zlib
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from tfrecord_kit.images.decoders.depth import exact_values
from tfrecord_kit.images.decoders.png_text import TEXT_CHUNKS, text_orientation
from tfrecord_kit.images.image_file import ImageFile, Pixels
from tfrecord_kit.images.orientation import exif_orientation
from tfrecord_kit.images.rejection import cut_off, damaged, unsupported

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_END = b"\0\0\0\0IEND\xaeB`\x82"
_GREY, _RGB, _PALETTE = 0, 2, 3
_SAMPLES = {_GREY: 1, _RGB: 3, _PALETTE: 1, 4: 2, 6: 4}  # The last two have alpha.
# The first row and column of each pass, and its steps down and across.
_INTERLACE_PASSES = [
    *((0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4)),
    *((2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1)),
]
_MAX_CHUNKS = 1_000_000
_MAX_PROFILE_BYTES = 16_000_000
_LAST_FILTER = 4


class PngFile(ImageFile):
    format = "png"
    lossless = True

    def __init__(self, data: bytes) -> None:
        self.height, self.width = png_size(data)
        self.conversions = []
        self._data = data
        self._pixel_chunks: list[memoryview] = []
        self._other_chunks: dict[bytes, bytes] = {}
        self._texts: list[memoryview] = []
        for kind, chunk in _chunks(data):
            if kind == b"IDAT":
                self._pixel_chunks.append(chunk)
            elif kind in TEXT_CHUNKS:
                self._texts.append(chunk)
            elif kind in (b"IHDR", b"PLTE", b"tRNS", b"iCCP", b"cICP", b"eXIf", b"acTL"):
                self._other_chunks.setdefault(kind, bytes(chunk))
        if not self._pixel_chunks:
            raise cut_off("png")
        self._depth, self._colour_type = data[24:26]
        self.is_deep = self._depth == 16
        self.exif_orientation = exif_orientation(self._body(b"eXIf"))
        self.text_orientation = text_orientation(self._texts)
        self.profile = _inflate_profile(self._body(b"iCCP"))
        self.primaries = int.from_bytes(self._body(b"cICP")[:1])
        if b"acTL" in self._other_chunks:
            self.conversions.append("first_frame")
        self._interlaced = any(data[26:29])  # Or else invalid, as Pillow will say.
        if self._depth == 8 and not self._interlaced and b"tRNS" not in self._other_chunks:
            self.plain_channels = {_GREY: 1, _RGB: 3}.get(self._colour_type)
        if self.plain_channels:
            self.bytes_per_pixel = 13

    def memory_to_check(self) -> int:
        return 2 * self.height * self._row_bytes(self.width)  # zlib joins its pieces at the end.

    def is_intact(self) -> bool:
        return _holds_exactly(self._stream(), self.height, self._row_bytes(self.width))

    def copy(self, *, keep_metadata: bool) -> bytes:
        kinds = [b"IHDR"] if self.plain_channels else [b"IHDR", b"PLTE", b"tRNS"]
        if keep_metadata:
            return self._with_only(*kinds, b"eXIf", texts=self._texts)
        return self._with_only(*kinds)

    def decode(self, shrink: float) -> Pixels:
        from tfrecord_kit.images.decoders.pillow import PillowFile

        indexed = self._colour_type == _PALETTE
        if indexed and b"PLTE" not in self._other_chunks:
            raise damaged("png", "its palette is missing")
        data = self._with_only(b"IHDR", *((b"PLTE", b"tRNS") if indexed else ()))
        source = PillowFile(data, "png")
        source.stretch, source.value_range = self.stretch, self.value_range
        pixels = source.decode(shrink)
        self.extent, self.type_range = source.extent, source.type_range
        self.conversions += source.conversions
        # Pillow leaves rows blank, and says nothing, when an intact stream holds too few.
        if (pixels[-2:] == pixels[-2:, :1]).all(axis=(1, 2)).any():
            self._check_has_every_row()
        key_bytes = {_GREY: 2, _RGB: 6}.get(self._colour_type)
        return self._without_key(pixels) if len(self._body(b"tRNS")) == key_bytes else pixels

    def _check_has_every_row(self) -> None:
        needed = 0
        for top, left, down, across in _INTERLACE_PASSES if self._interlaced else [(0, 0, 1, 1)]:
            rows, columns = len(range(top, self.height, down)), len(range(left, self.width, across))
            needed += rows * self._row_bytes(columns) if columns else 0
        try:
            if len(zlib.decompressobj().decompress(self._stream(), needed)) < needed:
                raise cut_off("png")
        except zlib.error as error:
            raise damaged("png", error) from None

    def _row_bytes(self, columns: int) -> int:
        """A row's length, with the byte that names its filter."""
        return 1 + (columns * _SAMPLES[self._colour_type] * self._depth + 7) // 8

    def _stream(self) -> bytes:
        return b"".join(chunk[8:-4] for chunk in self._pixel_chunks)

    def _without_key(self, pixels: Pixels) -> Pixels:
        """Blends away the colour that stands for transparent. Pillow compares it at 8 bits."""
        from PIL import Image

        from tfrecord_kit.images.transparency import flattened

        key = np.frombuffer(self._body(b"tRNS"), ">u2").astype(int)
        samples: NDArray[np.integer] = pixels
        if self._depth < 8:
            key *= 255 // (2**self._depth - 1)
        elif self._depth == 16:
            if (exact := exact_values(self._with_only(b"IHDR"))) is None:
                raise damaged("png", "libpng can't decode it")
            samples = exact
        alpha = Image.fromarray((samples != key).any(axis=2) * np.uint8(255))
        colours = Image.fromarray(pixels[..., 0] if self._colour_type == _GREY else pixels)
        return np.atleast_3d(flattened(colours, alpha, self.conversions))

    def _body(self, kind: bytes) -> bytes:
        return self._other_chunks.get(kind, b"")[8:-4]

    def _with_only(self, *kinds: bytes, texts: Iterable[memoryview] = ()) -> bytes:
        first = [self._other_chunks.get(kind, b"") for kind in kinds]
        return b"".join([_SIGNATURE, *first, *texts, *self._pixel_chunks, _END])


def png_size(data: bytes) -> tuple[int, int]:
    if len(data) < 33:
        raise cut_off("png")
    if not data.startswith(_SIGNATURE):
        raise damaged("png", "its line ends were changed, as a transfer in text mode does")
    if data[12:16] == b"CgBI":
        raise unsupported("the kind of PNG that Xcode makes for iOS")
    width, height = struct.unpack_from(">II", data, 16)
    if data[8:16] != b"\0\0\0\rIHDR" or not width or not height:
        raise damaged("png", "it doesn't start with a valid header")
    return height, width


def _chunks(data: bytes) -> Iterator[tuple[bytes, memoryview]]:
    """Each intact chunk, whole. A viewer skips a damaged one that the pixels don't depend on."""
    view, position = memoryview(data), len(_SIGNATURE)
    for _ in range(_MAX_CHUNKS):
        if position + 12 > len(data):
            return  # Only the end marker may be missing: decoding will tell.
        length, kind = struct.unpack_from(">I4s", data, position)
        if kind == b"IEND":
            return
        chunk = view[position : position + 12 + length]
        position += 12 + length
        if position <= len(data) and zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:]):
            yield kind, chunk
        elif kind in (b"IHDR", b"PLTE", b"IDAT"):
            if position > len(data) - len(_END) * data.endswith(_END):
                raise cut_off("png")
            raise damaged("png", f"its {kind.decode()} chunk fails its checksum")
    raise damaged("png", f"it has over {_MAX_CHUNKS:,} chunks")


def _inflate_profile(body: bytes) -> bytes | None:
    try:
        return zlib.decompressobj().decompress(body.partition(b"\0")[2][1:], _MAX_PROFILE_BYTES)
    except zlib.error:
        return None


def _holds_exactly(stream: bytes, rows: int, row_bytes: int) -> bool:
    """Whether libpng would accept the pixel data, at the cost of inflating it and no more."""
    window = 256 << (stream[0] >> 4) if stream else 0
    if window < min(rows * row_bytes, 2**15) or len(stream) > rows * row_bytes + 8_000_000:
        return False  # libpng trusts a window that is too small, and refuses a bloated chunk.
    inflater = zlib.decompressobj()
    try:
        filtered = inflater.decompress(stream, rows * row_bytes + 1)
    except zlib.error:
        return False
    is_whole = len(filtered) == rows * row_bytes and inflater.eof and not inflater.unused_data
    return is_whole and max(filtered[::row_bytes]) <= _LAST_FILTER
