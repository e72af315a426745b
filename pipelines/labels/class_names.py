"""How ids and class names are spelled, and how classes are ordered."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from decimal import Decimal

from tfrecord_kit.errors import DataError
from tfrecord_kit.format.text_file import class_name, comparable_name

_STRAY_BYTE = re.compile("[\udc80-\udcff]")
_NUMBER = re.compile(r"[-+]?[0-9]+(\.[0-9]+)?")


def escape_stray_bytes(text: str) -> str:
    """Percent-escapes the bytes of a file name that aren't UTF-8."""
    if text.isascii():
        return text
    return _STRAY_BYTE.sub(lambda match: f"%{ord(match[0]) & 0xFF:02X}", text)


def clean_class_name(name: str) -> str:
    cleaned = class_name(escape_stray_bytes(name))
    if len(cleaned.splitlines()) != 1:
        cause = "has a line break" if cleaned else "is blank"
        raise DataError(
            f"The class name {name!r} {cause}, which would shift the labels in TFDS. Rename it."
        )
    return cleaned


def doubts_about_spelling(classes: Iterable[str]) -> Iterator[str]:
    """Short names are passed over, since the letters A and a may well be two classes."""
    spellings: dict[str, list[str]] = {}
    for name in classes:
        plain = comparable_name(unicodedata.normalize("NFKC", name)).rstrip(".")
        if len(plain) > 2:
            spellings.setdefault(plain, []).append(name)
    if alike := [" and ".join(map(repr, names)) for names in spellings.values() if names[1:]]:
        more = f"; and {len(alike) - 3:,} more" if alike[3:] else ""
        yield (
            f"Some classes are spelled almost alike, and are kept apart: {'; '.join(alike[:3])}"
            f"{more}. If they are one class, spell it one way. If not, list them with --classes."
        )


def sorted_classes(names: Collection[str]) -> tuple[str, ...]:
    """By name, or by value when all are numbers."""
    if all(map(_NUMBER.fullmatch, names)):
        return tuple(sorted(names, key=lambda name: (Decimal(name), name)))
    return tuple(sorted(names))
