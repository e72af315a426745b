"""The split that a table's cell names."""

import re

from pipelines.labels.cells import flag_in, is_gap
from tfrecord_kit.format.split_names import usual_split

_FOLD = re.compile(r"(?:fold[ _-]?)?([0-9]{1,9})([.,]0+)?")


def is_split_word(word: str) -> bool:
    return word.lower() in ("", "unassigned") or usual_split(word) is not None


def split_in_cell(cell: str, *, fold_numbers: bool) -> str | None:
    """Raises ValueError, with the fix, for what can't name a split.

    Only the user can say that numbers are folds: some tables write 0, 1 and 2 for the usual three.
    """
    if is_split_word(cell) or (fold_numbers and is_gap(cell)):
        return usual_split(cell)
    name = cell.lower()
    fold = _FOLD.fullmatch(name)
    if fold and fold_numbers:
        return f"fold{int(fold[1])}"
    if fold_numbers and flag_in(name) is not None:  # As in fastai's is_valid.
        raise ValueError("That doesn't say which split: write train, validation or test instead")
    if name != "all" and re.fullmatch(r"[a-z][a-z0-9_]*", name):
        return name
    if fold_numbers:
        raise ValueError("Write train, validation, test, or a fold's number from 0")
    if fold:
        raise ValueError("If these are folds, name the column with --split-column. Or rename it")
    raise ValueError("Write train, validation, test or a name such as fold0, or rename the column")
