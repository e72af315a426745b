"""Text files that people make by hand or save from a spreadsheet."""

import codecs
import io
import re
import unicodedata
from collections.abc import Iterator

from tfrecord_kit.errors import DataError
from tfrecord_kit.storage import storage_for
from tfrecord_kit.text import format_bytes

_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",  # Before UTF-16's, which it starts with.
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_NOT_TEXT = {
    b"PK\x03\x04": "a workbook or a ZIP archive",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"\x1f\x8b": "a gzip archive",
    b"PAR1": "a Parquet table",
    b"{\\rtf": "rich text",
    b"version https://git-lfs": "a Git LFS pointer",
}
_INVISIBLE = "\ufeff\u200b\u200e\u200f\x1a"
_PADDING = _INVISIBLE + " \t\r\n\v\f\x85\xa0\u2007\u2009\u2028\u2029\u202f\u3000"
_SAVE_AS = "Save it as plain text in UTF-8 (in a spreadsheet, as CSV UTF-8)."


def read_lines(path: str, *, max_bytes: int) -> Iterator[str]:
    """The lines with their ends, from UTF-8, UTF-16, UTF-32 or Windows-1252."""
    storage = storage_for(path)
    entry = storage.stat(path)
    if entry is None or entry.is_dir or entry.is_broken_link:
        raise DataError(f"{path}: there is no such file. Check the path.")
    if entry.size > max_bytes:
        raise DataError(
            f"{path}: the file has {format_bytes(entry.size)}, over the limit of "
            f"{format_bytes(max_bytes)}. Check that it is the right one."
        )
    data = storage.read(path)
    return io.TextIOWrapper(io.BytesIO(data), _encoding_of(data, path), newline="")


def trimmed(text: str) -> str:
    """Without the spaces and the marks that nobody sees at its ends."""
    return text.strip(_PADDING)


def class_name(text: str) -> str:
    """One spelling for names that look the same: macOS stores accents apart from letters."""
    return unicodedata.normalize("NFC", trimmed(text).strip())


def _encoding_of(data: bytes, path: str) -> str:
    for signature, kind in _NOT_TEXT.items():
        if data.startswith(signature):
            raise DataError(f"{path}: the file is {kind}, not text. {_SAVE_AS}")
    encoding = next((name for mark, name in _BYTE_ORDER_MARKS.items() if data.startswith(mark)), "")
    even_zeros, odd_zeros = data[:1000:2].count(0), data[1:1000:2].count(0)
    if not encoding and abs(even_zeros - odd_zeros) > len(data[:1000]) / 8:  # Half of each letter.
        encoding = "utf-16-be" if even_zeros > odd_zeros else "utf-16-le"
    try:
        text = data.decode(encoding or "utf-8")
    except UnicodeDecodeError as error:
        if encoding:
            raise DataError(f"{path}: the file is cut off, or is not text. {_SAVE_AS}") from None
        if _is_windows_1252(data):
            return "cp1252"
        line = 1 + data.count(b"\n", 0, error.start)
        raise DataError(
            f"{path}: line {line} is not UTF-8, and the file doesn't read as Windows-1252 "
            f"either. {_SAVE_AS}"
        ) from None
    if "\0" in text:
        raise DataError(f"{path}: the file holds zero bytes, so it is not text. {_SAVE_AS}")
    return encoding or "utf-8-sig"


def _is_windows_1252(data: bytes) -> bool:
    # Nearly any bytes decode, so look for what it would garble: bytes that it lacks, whole words
    # beyond ASCII as other scripts have, and UTF-8's accents.
    return not re.search(rb"[\0\x81\x8d\x8f\x90\x9d]|[\x80-\xff]{4}|[\xc2\xc3][\x80-\xbf]", data)
