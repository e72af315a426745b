"""Several tags in one cell, as names or as a list of 0 and 1."""

import json
import re
from collections.abc import Collection
from contextlib import suppress

from pipelines.labels.cells import sign_in, without_point_zero
from tfrecord_kit.format.text_file import class_name

_SEPARATORS = "|;,"  # A cell is cut at the first of these that it has.
_BRACKETS = ("[]", "()", "{}")
_QUOTED = r"""(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')"""
_QUOTED_LIST = re.compile(rf"({_QUOTED}[\s,;]*)+")


def marked_tags(cell: str) -> list[str] | None:
    """The tags that punctuation tells apart, or None. Raises ValueError for a broken list."""
    if not is_list(cell):
        if cell.startswith(("['", '["')) or (cell.startswith("[") and "]" not in cell):
            raise ValueError("is a list that isn't closed")
        return _separated(cell)
    items = cell[1:-1].strip()
    if not items.startswith(("'", '"')):
        return _separated(items) or items.split()
    if not _QUOTED_LIST.fullmatch(items):
        raise ValueError("is a list whose quotes don't match")
    return list(map(_unquoted, re.findall(_QUOTED, items)))


def listed_texts(cell: str) -> list[str] | None:
    """The texts in a cell that is a list of quoted ones, as JSON or Python writes it."""
    items = cell[1:-1].strip()
    is_listed = cell[:1] + cell[-1:] == "[]" and _QUOTED_LIST.fullmatch(items)
    return list(map(_unquoted, re.findall(_QUOTED, items))) if is_listed else None


def read_tags(cells: Collection[str], known: Collection[str]) -> dict[str, list[str]]:
    """The tags of each of a column's distinct cells. A name that is `known` is never cut.

    Spaces separate tags in a column that has no other separator. In any other they may be part
    of a name, so they separate only words that are tags elsewhere.
    """
    marked = {cell: [cell] if cell in known else marked_tags(cell) for cell in cells}
    names = {*known, *(class_name(tag) for tags in marked.values() for tag in tags or ())}
    names.update(cell for cell in cells if marked[cell] is None and len(cell.split()) == 1)
    has_marks = any(tags and cell not in known for cell, tags in marked.items())

    def tags_of(cell: str) -> list[str]:
        if cell in names:
            return [cell]
        tags, words = marked[cell], cell.split()
        if tags is None:
            tags = words if not has_marks or names.issuperset(words) else [cell]
        return tags

    def spelled(tag: str) -> str:
        return tag if tag in known else without_point_zero(tag)

    return {cell: [spelled(tag) for tag in map(class_name, tags_of(cell)) if tag] for cell in cells}


def is_multi_hot(items: Collection[object]) -> bool:
    """Whether a list could have a place for each tag, with 1 where the image has it."""
    return len(items) > 1 and all(sign_in(str(item).strip()) is not None for item in items)


def is_list(cell: str) -> bool:
    return cell[:1] + cell[-1:] in _BRACKETS


def _separated(cell: str) -> list[str] | None:
    return next((cell.split(mark) for mark in _SEPARATORS if mark in cell), None)


def _unquoted(item: str) -> str:
    with suppress(ValueError):
        return str(json.loads(item))
    return re.sub(r"\\(.)", r"\1", item[1:-1])
