"""Several tags in one cell, and the signs that classes are really tags or scores."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress

from pipelines.labels.cells import number_in, without_point_zero
from tfrecord_kit.common.text import plural
from tfrecord_kit.format.text_file import class_name

_SEPARATORS = "|;,"  # A cell is cut at the first of these that it has.
_BRACKETS = ("[]", "()", "{}")
_QUOTED = r"""(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')"""
_QUOTED_LIST = re.compile(rf"({_QUOTED}[\s,;]*)+")
_MAX_WHOLE_CLASSES = 20  # More whole numbers, with holes between them, are a count or an age.
_HOW_TO_KEEP = "or --task classification to keep them as classes"


def marked_tags(cell: str) -> list[str] | None:
    """The tags that punctuation tells apart, or None. Raises ValueError for a broken list."""
    if not _is_list(cell):
        if cell.startswith(("['", '["')) or (cell.startswith("[") and "]" not in cell):
            raise ValueError("is a list that isn't closed")
        return _separated(cell)
    items = cell[1:-1].strip()
    if not items.startswith(("'", '"')):
        return _separated(items) or items.split()
    if not _QUOTED_LIST.fullmatch(items):
        raise ValueError("is a list whose quotes don't match")
    return list(map(_unquoted, re.findall(_QUOTED, items)))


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


def doubts_about_classes(names: Collection[str]) -> Iterator[str]:
    """Warns of classes that look like lists of tags, or like the values of a score."""
    classes = plural(len(names), "class", "classes")
    if example := _score_among(names):
        yield (
            f"The labels look like a score, such as {example}, and each value became one of "
            f"{classes}. Add --task regression to store numbers, {_HOW_TO_KEEP}."
        )
    elif example := _tag_list_among(names):
        yield (
            f"The labels look like lists of several tags, such as {example!r}, and each list "
            f"became one of {classes}. Add --task multilabel to store tags, {_HOW_TO_KEEP}."
        )


def _score_among(names: Collection[str]) -> str | None:
    numbers = {name: number for name in names if (number := number_in(name)) is not None}
    if len(numbers) < 2 or len(numbers) < 0.9 * len(names):  # A few may say "unknown".
        return None
    if fractions := [name for name, number in numbers.items() if isinstance(number, float)]:
        return min(fractions)
    span = max(numbers.values()) - min(numbers.values()) + 1
    is_scattered = len(numbers) > _MAX_WHOLE_CLASSES and len(numbers) < span <= 100 * len(numbers)
    return max(numbers, key=numbers.__getitem__) if is_scattered else None


def _tag_list_among(names: Collection[str]) -> str | None:
    if marked := [name for name in names if _is_list(name) or _separated(name)]:
        return min(marked)
    spaced = {name: words for name in names if len(words := name.split()) > 1}
    vocabulary = {word for name in names for word in name.split()}
    orders = Counter(frozenset(words) for words in spaced.values())
    # Names such as "red fox" bring new words. Lists of tags reuse a few.
    reused = [
        name
        for name, words in spaced.items()
        if len(vocabulary) < len(names)
        or orders[frozenset(words)] > 1
        or all(word in names or word.isdecimal() for word in words)
    ]
    return min(reused, default=None)


def _is_list(cell: str) -> bool:
    return cell[:1] + cell[-1:] in _BRACKETS


def _separated(cell: str) -> list[str] | None:
    return next((cell.split(mark) for mark in _SEPARATORS if mark in cell), None)


def _unquoted(item: str) -> str:
    with suppress(ValueError):
        return str(json.loads(item))
    return re.sub(r"\\(.)", r"\1", item[1:-1])
