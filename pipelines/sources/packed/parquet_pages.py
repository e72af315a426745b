"""Finds an oversized Parquet cell from its page, before pyarrow would copy it several times."""

import io
from collections.abc import Iterator
from typing import IO, Any

import pyarrow

from tfrecord_kit.images import MAX_FILE_BYTES
from tfrecord_kit.storage import storage_for

# From the format's definition of a page header: the numbers of fields, and of encodings.
_UNPACKED_SIZE, _STORED_SIZE, _DATA_PAGE, _DATA_PAGE_V2 = 2, 3, 5, 8
_PLAIN = 0
_STREAMED = ("ZSTD", "GZIP", "BROTLI")
_SKIP_BYTES = 4 << 20


def has_oversized_cell(path: str, chunk: Any) -> bool:
    """`chunk` is pyarrow's description of a column chunk.

    A page over the limit may well hold a hundred ordinary photos, so their lengths decide.
    """
    if chunk.total_uncompressed_size <= MAX_FILE_BYTES or chunk.physical_type != "BYTE_ARRAY":
        return False
    with storage_for(path).open(path) as stream:
        try:
            return any(
                length > MAX_FILE_BYTES
                for header in _page_headers(stream, chunk)
                if header[_UNPACKED_SIZE] > MAX_FILE_BYTES
                for length in _cell_lengths(stream, header, chunk.compression)
            )
        except (LookupError, TypeError, ValueError, RecursionError) as error:
            raise OSError("a page's header is malformed") from error


def _page_headers(stream: IO[bytes], chunk: Any) -> Iterator[dict[int, Any]]:
    """After each, the stream is at the start of its page."""
    position = chunk.dictionary_page_offset or chunk.data_page_offset
    end = position + chunk.total_compressed_size
    while position < end:
        stream.seek(position)
        header = _struct(stream)
        _check_size(header[_STORED_SIZE], chunk.total_compressed_size)
        _check_size(header[_UNPACKED_SIZE], chunk.total_uncompressed_size)
        position = stream.tell() + header[_STORED_SIZE]
        yield header


def _check_size(size: int, whole: int) -> None:
    """Memory is taken for a size before its bytes are read."""
    if not 0 <= size <= whole:
        raise ValueError(size)


def _cell_lengths(stream: IO[bytes], header: dict[int, Any], codec: str) -> Iterator[int]:
    """A page whose cells can't be told apart counts as one."""
    stored, size = header[_STORED_SIZE], header[_UNPACKED_SIZE]
    if v2 := header.get(_DATA_PAGE_V2):  # Its levels come first, and are never compressed.
        levels, encoding = v2[5] + v2[6], v2[4]
        _check_size(levels, stored)
        stream.seek(levels, io.SEEK_CUR)
        stored, size = stored - levels, size - levels
        codec = codec if v2.get(7, True) else "UNCOMPRESSED"
    else:
        encoding = header[_DATA_PAGE][2] if _DATA_PAGE in header else _PLAIN  # A dictionary.
    if encoding != _PLAIN:
        yield size
        return
    page = _unpacked(stream, stored, size, codec)
    # Levels are stored as a cell is, after their length.
    while size > 0 and (prefix := page.read(4)):
        length = int.from_bytes(prefix, "little")
        yield length
        size -= 4 + length
        while length and (skipped := len(page.read(min(length, _SKIP_BYTES)))):
            length -= skipped


def _unpacked(stream: IO[bytes], stored: int, size: int, codec: str) -> Any:
    if codec == "UNCOMPRESSED":
        return stream
    data = stream.read(stored)
    if codec in _STREAMED:
        return pyarrow.CompressedInputStream(pyarrow.BufferReader(data), codec.lower())
    name = "snappy" if codec == "SNAPPY" else "lz4_raw"  # These two unpack only all at once.
    return pyarrow.BufferReader(pyarrow.decompress(data, size, name))


def _struct(stream: IO[bytes]) -> dict[int, Any]:
    """A struct in Thrift's compact protocol, by field number. Page headers have no lists."""
    fields: dict[int, Any] = {}
    number = 0
    while mark := stream.read(1)[0]:
        number, kind = number + (mark >> 4) if mark >> 4 else _signed(stream), mark & 15
        if kind in (1, 2):
            fields[number] = kind == 1
        elif kind in (4, 5, 6):
            fields[number] = _signed(stream)
        elif kind == 8:
            stream.seek(_varint(stream), io.SEEK_CUR)
        elif kind == 12:
            fields[number] = _struct(stream)
        else:
            raise ValueError(kind)
    return fields


def _signed(stream: IO[bytes]) -> int:
    value = _varint(stream)
    return (value >> 1) ^ -(value & 1)


def _varint(stream: IO[bytes]) -> int:
    value = 0
    for shift in range(0, 64, 7):
        byte = stream.read(1)[0]
        value |= (byte & 127) << shift
        if byte < 128:
            break
    return value
