"""The signs that a source's classes aren't what anybody meant."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping

from pipelines.labels.cells import number_in
from pipelines.labels.class_names import spelled_alike
from pipelines.labels.tags import is_list
from tfrecord_kit.common.text import plural
from tfrecord_kit.errors import option

_FEW = 20  # Up to this many images or numbers may each be a class.


def spelling_fault(
    splits_of: Mapping[str, Collection[str]], earlier: Collection[str]
) -> str | None:
    """The cause and the fix. Spellings that a dataset has `earlier` are settled."""

    def placed(name: str) -> str:
        return f"{name!r} in {', '.join(splits_of[name]) or 'the dataset'}"

    alike = [names for names in spelled_alike(splits_of) if not set(names).issubset(earlier)]
    if not alike:
        return None
    shown = "; ".join(" and ".join(map(placed, names[:3])) for names in alike[:3])
    more = f"; and {len(alike) - 3:,} more" if alike[3:] else ""
    return (
        f"some classes are spelled almost alike: {shown}{more}. If they are one class, spell it "
        f"one way. If not, list every class with {option('classes')}"
    )


def disjoint_fault(splits_of: Mapping[str, Collection[str]]) -> str | None:
    """The cause and the fix, if a held-out split has classes, but none of those of train."""
    trained = {name for name, splits in splits_of.items() if "train" in splits}
    for split in ("validation", "test") if trained else ():
        held = {name for name, splits in splits_of.items() if split in splits}
        if len(held) > 1 and not held & trained:
            return (
                f"{split} has classes such as {min(held)!r}, and train has none of them, but "
                f"others such as {min(trained)!r}. Name the classes alike in both. If they are "
                f"meant to differ, list every class with {option('classes')}"
            )
    return None


def class_fault(counts: Mapping[str, int]) -> str | None:
    """The cause and the fix, if a table's classes are really numbers, ids or lists of tags."""
    classes = plural(len(counts), "class", "classes")
    if fractions := [name for name, n in _numbers(counts).items() if isinstance(n, float)]:
        return (
            f"the labels look like a score, such as {min(fractions)}, and would make {classes}. "
            f"Add {option('task', 'regression')} to store numbers, {_how_to_keep()}"
        )
    if sum(count == 1 for count in counts.values()) > max(_FEW, 0.95 * sum(counts.values())):
        return (
            f"each image would be a class of its own, such as {min(counts)[:60]!r}, so the "
            "label's column seems to hold ids, boxes, captions or measurements. Name another "
            f"column for the label. Or add {option('task', 'regression')} to store numbers, "
            f"{_how_to_keep()}"
        )
    if example := _tag_list_among(counts):
        return (
            f"the labels look like lists of several tags, such as {example[:60]!r}, and would "
            f"make {classes}. Add {option('task', 'multilabel')} to store tags, {_how_to_keep()}"
        )
    return None


def score_warnings(names: Collection[str]) -> Iterator[str]:
    """Many whole numbers with holes between them are class ids, or else counts or ages."""
    numbers = _numbers(names).values()
    span = max(numbers, default=0) - min(numbers, default=0) + 1
    if _FEW < len(numbers) < span <= 100 * len(numbers):
        yield (
            f"Each of {len(numbers):,} whole numbers, up to {max(numbers)}, became a class. If "
            f"they are scores, add {option('task', 'regression')} to store numbers, "
            f"{_how_to_keep()}."
        )


def _how_to_keep() -> str:
    return f"or {option('task', 'classification')} to keep them as classes"


def _numbers(names: Collection[str]) -> dict[str, float]:
    """Empty unless nearly all are numbers. A few may say "unknown"."""
    numbers = {name: number for name in names if (number := number_in(name)) is not None}
    return numbers if len(numbers) >= max(2, 0.9 * len(names)) else {}


def _tag_list_among(names: Collection[str]) -> str | None:
    if marked := [name for name in names if is_list(name) or "|" in name]:
        return min(marked)
    # Names have commas and spaces too, but bring new words. Lists of tags reuse a few.
    for separator in (r"\s*[,;]\s*", r"\s+"):
        parts = {name: re.split(separator, name) for name in names}
        lists = {name: words for name, words in parts.items() if words[1:]}
        uses = Counter(word for words in parts.values() for word in set(words))
        leading = {words[0] for words in parts.values()}
        # In "ace of spades" and "red fox", each word keeps its place.
        reused = [
            name
            for name, words in lists.items()
            if all(map(str.isdecimal, words))
            or (all(uses[word] > 1 for word in words) and leading.intersection(words[1:]))
            or (separator != r"\s+" and any(word in names for word in words))
        ]
        if len(reused) > max(len(lists) / 3, len(names) / 20):
            return min(reused)
    return None
