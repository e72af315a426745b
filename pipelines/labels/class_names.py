"""How ids and class names are spelled, and how classes are ordered."""

import functools
import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from decimal import Decimal

from pipelines.labels.cells import without_point_zero
from tfrecord_kit.errors import DataError
from tfrecord_kit.format.text_file import class_name, comparable_name

_SURROGATES = re.compile("[\ud800-\udbff][\udc00-\udfff]|[\ud800-\udfff]")
_NUMBER = re.compile(r"[-+]?[0-9]+(\.[0-9]+)?")

_ID_AND_NAME = re.compile(r'"?([^\s,;:"]+)"?[\s,;:]+"?(.+?)"?')


def escape_stray_bytes(text: str) -> str:
    """Text that UTF-8 can hold. The bytes of a file name that aren't UTF-8 are percent-escaped."""
    return text if text.isascii() else _SURROGATES.sub(_storable, text)


def _storable(match: re.Match[str]) -> str:
    if "\udc80" <= match[0] <= "\udcff":
        return f"%{ord(match[0]) & 0xFF:02X}"
    # Escapes in JSON and YAML give half an emoji, or its two halves apart.
    return match[0].encode("utf-16", "surrogatepass").decode("utf-16", "replace")


@functools.lru_cache(maxsize=1 << 16)
def clean_class_name(name: str, file: str = "") -> str:
    cleaned = class_name(escape_stray_bytes(name))
    if len(cleaned.splitlines()) != 1:
        cause = "has a line break" if cleaned else "is blank"
        start = f"{file}: the" if file else "The"
        raise DataError(
            f"{start} class name {name!r} {cause}, which would shift the labels in TFDS. Rename it."
        )
    return cleaned


def spelled_alike(splits_of: Mapping[str, Collection[str]]) -> list[list[str]]:
    """The groups of classes that seem to be one. `splits_of` has the splits that hold each."""
    spellings: dict[str, list[str]] = {}
    for name in splits_of:
        plain = comparable_name(unicodedata.normalize("NFKC", name)).rstrip(".")
        spellings.setdefault(without_point_zero(plain), []).append(name)

    def are_letters(plain: str, names: list[str]) -> bool:
        """A and a may well be two classes, if some split has both."""
        held = [split for name in names for split in splits_of[name]]
        return len(plain) <= 2 and not plain.isdecimal() and len(set(held)) < len(held)

    return [
        names for plain, names in spellings.items() if names[1:] and not are_letters(plain, names)
    ]


def listed_names(lines: Sequence[str], found: set[str]) -> Sequence[str]:
    """A class list's names. Of `n01 oak, Quercus robur`, the part that the source uses."""
    if found.issubset(lines):
        return lines
    parts = [m.groups() if (m := _ID_AND_NAME.fullmatch(line)) else (line, line) for line in lines]
    halves = (names for names in zip(*parts, strict=True) if len(set(names)) == len(names))
    return max((lines, *halves), key=lambda names: len(found.intersection(names)))


def sorted_classes(names: Collection[str]) -> tuple[str, ...]:
    """By name, or by value when all are numbers."""
    if all(map(_NUMBER.fullmatch, names)):
        return tuple(sorted(names, key=lambda name: (Decimal(name), name)))
    return tuple(sorted(names))
