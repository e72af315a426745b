"""Text files that people make by hand or save from a spreadsheet."""

import codecs
import io
import re
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import BinaryIO

from tfrecord_kit.common.text import format_bytes
from tfrecord_kit.errors import DataError, OptionError
from tfrecord_kit.storage import Entry, storage_for
from tfrecord_kit.storage.archives.inner_files import read_inner_file

# No other legacy encoding is a candidate: in a few names, no guess tells them apart.
_CERTAIN = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-32")
_GUESSED = ("utf-16-le", "utf-16-be", "cp1252")
# In Windows-1252: a run of bytes beyond ASCII, but for quotes and dashes, and any Latin neighbours.
_ACCENTS = re.compile(rb"[A-Za-z]?[^\0-\x7f\x84\x85\x91-\x97\xa0\xab\xbb]+[A-Za-z]?")
_GARBLED = re.compile(rb"([\xc0-\xff])(?!\1)[\xc0-\xff]{3}|\xc3[\xa1-\xbf]")  # The second is UTF-8.
_SAMPLE_BYTES = 64_000_000  # A file's only accent may be in its last line.
_NOT_TEXT = {
    b"PK\x03\x04": "a workbook or a ZIP archive",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"\x1f\x8b": "a gzip archive",
    b"PAR1": "a Parquet table",
    b"{\\rtf": "rich text",
    b"version https://git-lfs": "a Git LFS pointer",
}
_MAX_LINE = 1 << 20
_INVISIBLE = "\ufeff\u200b\u200e\u200f\x1a"
_PADDING = _INVISIBLE + " \t\r\n\v\f\x85\xa0\u2007\u2009\u2028\u2029\u202f\u3000"
_SAVE_AS = "Save it as plain text in UTF-8 (in a spreadsheet, as CSV UTF-8)."
_NAME_IT = "name its encoding with --text-encoding, such as cp1250, cp1251 or shift_jis"
# A decoder works ahead of the lines, so a mark in the text is what tells where it failed.
_UNDECODED = "\udfff"
codecs.register_error("tfrecord_kit.mark", lambda error: (_UNDECODED, error.end))


def read_lines(path: str, *, max_bytes: int, encoding: str | None = None) -> Iterator[str]:
    """The lines with their ends."""
    encoding = _checked(encoding) if encoding else None
    with _open(path, max_bytes, encoding) as stream:
        encoding = encoding or _detect_encoding(stream, path)
        stream.seek(0)
        with io.TextIOWrapper(stream, encoding, "tfrecord_kit.mark", newline="") as text:
            try:
                for number, line in enumerate(iter(lambda: text.readline(_MAX_LINE), ""), start=1):
                    if len(line) == _MAX_LINE or _UNDECODED in line or "\0" in line:
                        raise _bad_line_error(path, number, line, encoding)
                    yield line.removeprefix("\ufeff")
            except UnicodeError:  # As "utf-16" raises for a file with no byte order mark.
                raise _bad_line_error(path, 1, _UNDECODED, encoding) from None


def decode_text(data: bytes, path: str, encoding: str | None = None) -> str:
    """A whole file that is in memory, read as `read_lines` would."""
    if not encoding and b"\0" not in data[:100]:
        with suppress(UnicodeError):  # Far quicker than detection, for thousands of files.
            return data.decode("utf-8-sig")
    encoding = _checked(encoding) if encoding else _detect_encoding(io.BytesIO(data), path)
    try:
        return data.decode(encoding).removeprefix("\ufeff")
    except UnicodeError:
        raise DataError(f"{path}: it is cut off, or is not {encoding}. {_SAVE_AS}") from None


def encoding_warning(path: str, names: Iterable[str]) -> str | None:
    """A warning if the file's encoding had to be guessed. Only then are `names` read."""
    with _open(path) as stream:
        encoding = _detect_encoding(stream, path)
    if encoding in _CERTAIN:
        return None
    shown = ""
    for name in names:
        if not name.isascii():
            shown = name
            break
        shown = shown or name
    return (
        f"{path} is not UTF-8, and was read as {encoding}, which gives names such as {shown!r}. "
        f"If that is wrong, {_NAME_IT}."
    )


def trimmed(text: str) -> str:
    """The text without the spaces and the marks that nobody sees at its ends."""
    return text.strip(_PADDING)


def class_name(text: str) -> str:
    """One spelling for names that look the same: macOS stores accents apart from letters."""
    return unicodedata.normalize("NFC", trimmed(text).strip())


def comparable_name(name: str) -> str:
    """The same for class names that differ only in letter case, spaces and underscores."""
    return " ".join(class_name(name).casefold().replace("_", " ").split())


def _open(path: str, max_bytes: float = float("inf"), encoding: str | None = None) -> BinaryIO:
    storage = storage_for(path)
    entry = storage.stat(path)
    inner = None if entry else read_inner_file(path, encoding)
    if inner is not None:
        entry = Entry(path, len(inner))
    if entry is None or entry.is_dir or entry.is_broken_link:
        raise DataError(f"{path}: there is no such file. Check the path.")
    if entry.size > max_bytes:
        raise DataError(
            f"{path}: the file has {format_bytes(entry.size)}, over the limit of "
            f"{format_bytes(max_bytes)}. Check that it is the right one."
        )
    start = storage.read(path, length=100) if inner is None else inner
    for signature, kind in _NOT_TEXT.items():
        if start.startswith(signature):
            raise DataError(f"{path}: the file is {kind}, not text. {_SAVE_AS}")
    return storage.open(path) if inner is None else io.BytesIO(inner)


def _detect_encoding(stream: BinaryIO, path: str) -> str:
    import chardet  # Late, since most importers only spell class names.

    # DOS ends a text with Ctrl-Z.
    sample = (stream.read(_SAMPLE_BYTES) + stream.readline(_MAX_LINE)).removesuffix(b"\x1a")
    encoding = chardet.detect(
        sample, max_bytes=len(sample) + 1, include_encodings=_CERTAIN + _GUESSED, compat_names=False
    )["encoding"]
    if encoding is None:
        raise DataError(
            f"{path}: the file holds zero bytes or other binary data, so it isn't text. "
            f"{_SAVE_AS} Or {_NAME_IT}."
        )
    if encoding == "cp1252" and (word := _foreign_word(sample)):
        raise DataError(
            f"{path}: the file is not UTF-8, and as Western text it would have words such as "
            f"{word[:30].decode(encoding, 'replace')!r}. {_SAVE_AS} Or {_NAME_IT}, or cp1252 if "
            "that is right."
        )
    return "utf-8" if encoding == "ascii" else encoding  # Accents may follow the sample.


def _foreign_word(text: bytes) -> bytes | None:
    """Western accents lie among Latin letters. Other alphabets come out as nothing but accents."""
    words = sorted(word for word in set(_ACCENTS.findall(text)) if max(word) >= 0xC0)
    bare = [word for word in words if min(word) > 0x7F and word not in b"\xd7\xf7"]
    garbled = list(filter(_GARBLED.search, words))
    letters = bare if len(bare) == len(words) > 1 else []
    return next(iter([word for word in bare if word[1:]] + garbled + letters), None)


def _checked(encoding: str) -> str:
    try:
        "a".encode(encoding)
    except (LookupError, ValueError):
        raise OptionError(
            f"--text-encoding is a name such as utf-8, cp1251 or shift_jis, not {encoding!r}."
        ) from None
    return encoding


def _bad_line_error(path: str, number: int, line: str, encoding: str) -> DataError:
    if len(line) == _MAX_LINE:
        return DataError(f"{path}: a line has over a million characters. {_SAVE_AS}")
    cause = f"is cut off, or is not {encoding}" if _UNDECODED in line else "holds zero bytes"
    return DataError(f"{path}: line {number} {cause}. {_SAVE_AS} Or {_NAME_IT}.")
