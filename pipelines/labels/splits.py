"""The split that a table's cells declare, in a label file or among a sample's fields."""

import functools
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Literal

from pipelines.labels.cells import flag_in, heading_key, is_gap, number_in
from tfrecord_kit.errors import option
from tfrecord_kit.format.split_names import declared_split, split_in, split_rank, usual_split

_Kind = Literal["names", "folds", "partition", "flag"]

_FOLD = re.compile(r"(?:fold[ _-]?)?([0-9]{1,9})([.,]0+)?")
_PARTITIONS: dict[float | None, str] = {0: "train", 1: "validation", 2: "test"}
# Headings, as `heading_key` spells them.
_SPLIT_HEADING = re.compile(r"(data|eval)?(split|partition)(name|id)?|(train)(val|test)+(split)?")
_LOOSE_HEADING = re.compile(r"(sub|data|image)?set|mluse|usage|phase|stage|mode")
_FLAG_HEADING = re.compile(r"(?:isin|is|in(?=t|h))([a-z]+?)(set|img|image|data)?")
_FOLD_HEADING = re.compile(
    r"(s?g?k|cv|strat|stratified|group|val)?k?folds?(id|idx|index|no|num|number)?|cv"
)
_NOT_TRAIN = "?"  # Where is_train is false: test, unless another column says validation.


def how_to_ignore() -> str:
    return f"To leave it unused, give {option('split_column', '')}"


def is_split_word(word: str) -> bool:
    return word.lower() in ("", "unassigned") or usual_split(word) is not None


def is_fold(split: str | None) -> bool:
    return bool(split and re.fullmatch(r"fold\d+", split))


def is_fold_heading(heading: str) -> bool:
    return bool(_FOLD_HEADING.fullmatch(heading_key(heading)))


def is_flag_heading(heading: str) -> bool:
    return bool(_flagged_split(heading_key(heading)))


@functools.lru_cache(maxsize=1024)
def may_declare_split(heading: str) -> bool:
    """Whether `find_split_columns` needs to see this column."""
    key = heading_key(heading)
    patterns = (_SPLIT_HEADING, _LOOSE_HEADING, _FOLD_HEADING)
    return bool(declared_split(key) or _flagged_split(key)) or any(
        pattern.fullmatch(key) for pattern in patterns
    )


@dataclass(frozen=True)
class SplitColumns:
    """The columns that give a row's split, by heading."""

    kinds: Mapping[str, _Kind]
    chosen: str | None = None  # The one that the user named.

    def split_of(self, cell_under: Callable[[str], str]) -> str | None:
        """Raises ValueError, with the cause and the fix, for a cell that names no split."""
        others = [self._read(name, cell_under(name)) for name in self.kinds if name != self.chosen]
        split = max(filter(None, others), key=_precedence, default=None)
        is_held_out = split not in (None, "train", "validation")  # Folds divide only those two.
        if self.chosen and not (is_held_out and self.kinds[self.chosen] == "folds"):
            split = self._read(self.chosen, cell_under(self.chosen)) or split
        return "test" if split == _NOT_TRAIN else split

    def _read(self, heading: str, cell: str) -> str | None:
        kind = self.kinds[heading]
        if is_gap(cell):
            return None
        try:
            if kind == "flag":
                return _split_in_flag(heading, cell)
            if kind == "partition" and (split := _PARTITIONS.get(number_in(cell))):
                return split
            return split_in_cell(cell, fold_numbers=kind == "folds")
        except ValueError as fix:
            instead = "" if heading == self.chosen else f". {how_to_ignore()}"
            raise ValueError(
                f"has the split {cell[:60]!r} in the column {heading!r}. {fix}{instead}"
            ) from None


def find_split_columns(cells: Mapping[str, Collection[str]], chosen: str | None) -> SplitColumns:
    """`cells` are the distinct cells of `chosen`, and of each column that may declare a split.

    Raises ValueError, with the cause and the fix, for a column whose meaning is unsure.
    """
    kinds: dict[str, _Kind] = {}
    for heading in sorted(cells, key=lambda heading: heading != chosen):
        values = {cell for cell in cells[heading] if not is_gap(cell)}
        try:
            if kind := _kind_of(heading, values, is_chosen=heading == chosen):
                kinds[heading] = kind
        except ValueError:
            if chosen is None or heading == chosen:
                raise
            if kinds[chosen] == "folds" and not is_fold_heading(heading):
                raise ValueError(
                    f"beside the folds, the column {heading!r} may mark images that mustn't be "
                    "trained on. Write train or test in it, or call it is_test if it is true for "
                    "those. If it marks no split, rename or delete it"
                ) from None
    # Beside `split`, a column such as `dataset` says where the image came from.
    if any(heading_key(heading) == "split" for heading in kinds):
        loose = [name for name in kinds if _LOOSE_HEADING.fullmatch(heading_key(name))]
        kinds = {name: kind for name, kind in kinds.items() if name == chosen or name not in loose}
    return SplitColumns(kinds, chosen)


def _kind_of(heading: str, values: set[str], *, is_chosen: bool) -> _Kind | None:
    key, numbers = heading_key(heading), set(map(number_in, values))
    are_flags = all(flag_in(cell) is not None for cell in values)
    if are_flags and (_flagged_split(key) or (is_chosen and declared_split(key))):
        return "flag"
    if key.endswith("partition") and numbers in ({0}, {0, 1, 2}):
        return "partition"
    has_numbers = any(_FOLD.fullmatch(cell.lower()) for cell in values)
    if is_chosen:
        return "folds" if has_numbers else "names"
    named = set(map(declared_split, values))
    is_loose = _LOOSE_HEADING.fullmatch(key) or declared_split(key)
    if "train" in named or (any(named) and (None not in named or not is_loose)):
        return "folds" if is_fold_heading(heading) else "names"
    if _flagged_split(key):
        return "flag"  # Its stray cell gets an error of its own.
    if key == "split" and not has_numbers:
        return "names"
    is_unsure = (
        key == "split"
        or (_SPLIT_HEADING.fullmatch(key) and len(values) > 1)
        or (key in ("set", "subset") and numbers in ({0, 1}, {1, 2}, {0, 1, 2}, {1, 2, 3}))
        or (declared_split(key) and are_flags and len(values) > 1)
        or (is_loose and {"tr", "te"} <= set(map(str.lower, values)))
        or (is_fold_heading(heading) and -1 in numbers)
    )
    if is_unsure and all(re.fullmatch(r"fold_?[0-9]+", cell.lower()) for cell in values):
        return "names"
    if is_unsure:
        raise ValueError(
            f"the column {heading!r} holds {', '.join(sorted(values)[:5])[:100]}, which may mark "
            "images that mustn't be trained on. Write train, validation or test in it. If these "
            f"are folds, or it marks one split, name it with {option('split_column')}. "
            + how_to_ignore()
        )
    return None


def _flagged_split(key: str) -> str | None:
    """The split of a heading such as fastai's is_valid."""
    match = _FLAG_HEADING.fullmatch(key)
    return declared_split(match[1]) if match else None


def _split_in_flag(heading: str, cell: str) -> str | None:
    key, flag = heading_key(heading), flag_in(cell)
    split = _flagged_split(key) or declared_split(key)
    if flag is None:
        raise ValueError("Write true or false")
    if flag:
        return split
    return _NOT_TRAIN if split == "train" else None


def _precedence(split: str) -> tuple[int, bool]:
    """Where columns disagree, the split that is furthest from training wins."""
    return split_rank(split), split != "train"


def split_in_cell(cell: str, *, fold_numbers: bool) -> str | None:
    """Raises ValueError, with the fix, for what can't name a split."""
    if is_split_word(cell) or (fold_numbers and is_gap(cell)):
        return usual_split(cell)
    name = cell.lower()
    fold = _FOLD.fullmatch(name)
    if fold and fold_numbers:
        return f"fold{int(fold[1])}"
    if flag_in(name) is not None and not fold:
        raise ValueError("That doesn't say which split: write train, validation or test instead")
    name = re.sub("[ -]", "_", name) if split_in(name) else name
    if name != "all" and re.fullmatch(r"[a-z][a-z0-9_]*", name):
        return name
    if fold_numbers:
        raise ValueError("Write train, validation, test, or a fold's number from 0")
    if fold:
        raise ValueError(f"If these are folds, name the column with {option('split_column')}")
    raise ValueError("Write train, validation, test or a name such as fold0")
