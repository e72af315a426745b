"""Which columns of a label file hold the path, the label, the split and the group."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from pipelines.labels.cells import flag_in, heading_key, is_gap, sign_in
from pipelines.labels.kinds import LABEL_KINDS
from pipelines.labels.splits import (
    SplitColumns,
    find_split_columns,
    is_flag_heading,
    is_fold_heading,
    is_split_word,
    may_declare_split,
)
from pipelines.labels.stated_types import CAPTION, find_caption, is_caption, text_column
from pipelines.labels.table import KEYS_ROW, SAMPLE_ROWS, TableRow
from tfrecord_kit.errors import DataError, option
from tfrecord_kit.format.features import Column, Task
from tfrecord_kit.format.text_file import class_name
from tfrecord_kit.images import has_image_extension

# Headings are compared in lower case, with nothing but their letters and digits.
_PATH = re.compile(r"((image|img|photo|picture)(file)?|file)(path|name)?s?|f?paths?|fname")
_ID = re.compile(r"(image|img|photo|picture|file)?(id|idcode)|name")
_LABEL = re.compile(r"labels?|class|category|target")
_LOOSE_LABEL = re.compile(
    r"(label|class|category)(name|id|index|idx)|classes|classification|species|breed|diagnosis|tag"
)
_TAGS = re.compile(r"tags|tag(id|name)s|attribute(s|ids)|categories|findinglabels")
_PROSE = re.compile(r"descriptions?|groundtruth")
_SHAPES = re.compile(r"objects.*|bbox(es)?|boxes|masks?|segmentations?|encodedpixels|rle(mask)?")
_INDEX = re.compile(r"unnamed[0-9]+")  # What pandas calls a column with no heading.
_MAX_DISTINCT = 2000
_MAX_TITLE_ROWS = 20


@dataclass(frozen=True, kw_only=True)
class ColumnChoices:
    """What the user asked for. A column is chosen by its heading, or by its number from 1."""

    path: str | None = None
    labels: tuple[str, ...] = ()  # "" asks for no label.
    group: str | None = None
    split: str | None = None  # "" asks that no column gives the split.
    stored: Mapping[str, Column | None] = field(default_factory=dict)  # With any stated type.
    task: Task | None = None
    needs_label: bool = True  # A table that came with the source may have only captions.


@dataclass(frozen=True, kw_only=True)
class LabelColumns:
    path: int
    labels: tuple[int, ...]
    are_flags: bool  # Each label column stands for one class or tag.
    is_guess: bool  # The label's column was merely the only one left.
    has_pictures: bool  # Further images or masks, which are left out.
    splits: SplitColumns
    split_numbers: dict[str, int]  # Of those columns, by heading.
    settles_splits: bool  # It has such columns, or the user has said that it has none.
    group: int | None
    stored: dict[str, int]
    types: dict[str, Column | None]  # Those that are stated, by the names in `stored`.
    header: TableRow | None
    first_row: int  # The number of the first row of data.
    width: int | None  # A cell beyond this many means that a row was cut wrongly.
    tags_run_on: bool  # Or that the commas between its tags weren't quoted.
    warnings: tuple[str, ...]

    def name(self, column: int) -> str:
        return _name(self.header, column)


def find_header(sample: Sequence[TableRow], choices: ColumnChoices) -> TableRow | None:
    if sample and sample[0].number == KEYS_ROW:
        return sample[0]
    start = [row for row in sample[:_MAX_TITLE_ROWS] if row.num_filled > 1]
    if not start:  # A list of files may have a heading too.
        return sample[0] if sample and _known_headings(sample[0], choices) else None
    above_files = next((n for n, row in enumerate(start) if _names_a_file(row)), None)
    candidates = start[:above_files]
    scores = [_known_headings(row, choices) for row in candidates]
    if any(scores):
        return candidates[scores.index(max(scores))]
    if above_files is not None:
        return candidates[-1] if candidates else None
    # Ids without an extension, under unknown headings: ids have digits, and headings rarely do.
    with_digits = [any(re.search(r"\d", cell) for cell in row.cells) for row in start]
    return start[0] if with_digits[1:] and not with_digits[0] and all(with_digits[1:]) else None


def find_columns(
    file: str,
    sample: Sequence[TableRow],
    header: TableRow | None,
    choices: ColumnChoices,
    rows: Callable[[], Iterable[TableRow]],
) -> LabelColumns:
    """`rows` reads the whole table, for what its `sample` can't tell."""
    first_row = header.number + 1 if header else _first_data_row(sample)
    finder = _ColumnFinder(file, header, [row for row in sample if row.number >= first_row])
    path = finder.chosen(choices.path, option("path_column"))
    labels = [finder.column(choice, option("label_column")) for choice in choices.labels if choice]
    group = finder.chosen(choices.group, option("group_column"))
    split = finder.chosen(choices.split or None, option("split_column"))
    stored, types = {}, {}
    for choice, stated in choices.stored.items():
        column = finder.column(choice, option("columns"))
        name = _name(header, column) if choice.isdecimal() else choice
        stored[name], types[name] = column, stated
    path = finder.path(taken={*labels, split}) if path is None else path
    splits, split_numbers = SplitColumns({}), dict[str, int]()
    if choices.split != "":
        data = (
            r for r in rows() if r.number >= first_row and not (header and r.cells == header.cells)
        )
        splits, split_numbers = finder.splits(split, {path, group, *labels}, data)
    taken = {path, group, *split_numbers.values(), *stored.values()}
    if not choices.labels:
        labels = finder.labels(taken, set(stored.values()), choices)
    caption = finder.caption({*taken, *labels}, has_label=bool(labels))
    if caption is not None and not any(map(is_caption, stored)):
        stored[CAPTION], types[CAPTION] = caption, text_column(CAPTION)
        taken.add(caption)
    if path in labels:
        raise finder.refusal("the path and the label are the same column", option("label_column"))
    if len({_name(header, column) for column in labels}) < len(labels):
        raise finder.refusal(
            "two label columns have one heading", f"each {option('label_column')} once,"
        )
    others = [n for n in taken if n is not None]
    is_last = labels == [finder.last_column] or not (header or choices.labels)
    is_one_list = LABEL_KINDS[choices.task].is_list and len(labels) == 1
    is_tag = is_one_list and finder.is_one_tag(labels[0])
    tags_run_on = is_one_list and not is_tag and is_last and max(others) < labels[0]
    width = len(header.cells) if header else None if choices.labels else finder.width
    return LabelColumns(
        path=path,
        labels=tuple(labels),
        are_flags=len(labels) > 1 or is_tag,
        is_guess=not choices.labels and len(labels) == 1 and not finder.is_named_label(labels[0]),
        has_pictures=bool(finder.pictures([n for n in range(finder.width) if n != path])),
        splits=splits,
        split_numbers=split_numbers,
        settles_splits=bool(split_numbers) or choices.split == "",
        group=group,
        stored=stored,
        types=types,
        header=header,
        first_row=first_row,
        width=None if tags_run_on else width,
        tags_run_on=tags_run_on,
        warnings=tuple(finder.warnings(labels, taken, choices)),
    )


class _ColumnFinder:
    def __init__(self, file: str, header: TableRow | None, rows: Sequence[TableRow]) -> None:
        self._file, self._header = file, header
        self._rows = [row for row in rows if not header or row.cells != header.cells]
        filled = [n for row in self._rows for n, cell in enumerate(row.cells) if cell]
        self.width = len(header.cells) if header else 1 + max(filled, default=0)
        keys = (heading_key(header.cell(n)) if header else "" for n in range(self.width))
        self._keys = ["" if _INDEX.fullmatch(key) else key for key in keys]
        # Under a header, a column with no heading is an index or somebody's notes.
        self._in_use = [n for n in range(self.width) if (self._keys[n] if header else n in filled)]
        self.last_column = max(self._in_use, default=0)

    def chosen(self, choice: str | None, flag: str) -> int | None:
        return None if choice is None else self.column(choice, flag)

    def column(self, choice: str, flag: str) -> int:
        exact = [n for n in range(self.width) if self._header and self._header.cell(n) == choice]
        matches = exact or [n for n in self._in_use if self._keys[n] == heading_key(choice) != ""]
        if not matches and choice.isdecimal() and 1 <= int(choice) <= self.width:
            return int(choice) - 1
        if len(matches) != 1:
            how_many = "more than one" if matches else "no"
            raise self.refusal(f"there is {how_many} column {choice!r}", flag)
        return matches[0]

    def path(self, taken: set[int | None]) -> int:
        free = [n for n in range(self.width) if n not in taken]
        with_files = [n for n in free if self._holds_files(n)]
        named = self._named(_PATH, free)
        rest = [n for n in free if n in self._in_use and not self._holds_splits(n)]
        is_lone = len(rest) <= 2 or all(map(self._holds_flags, rest[1:]))
        first = rest[:1] if not self._header or is_lone else []
        named_files = [n for n in named if n in with_files]
        tiers = (named_files, named, with_files, self._named(_ID, free), first)
        return self._only(next(filter(None, tiers), []), "paths", option("path_column"))

    def splits(
        self, chosen: int | None, taken: set[int | None], rows: Iterable[TableRow]
    ) -> tuple[SplitColumns, dict[str, int]]:
        free = [n for n in self._in_use if n not in taken]
        if self._header:
            things = self._things_named_like_splits(free, taken | {chosen})
            found = [n for n in free if may_declare_split(self._keys[n]) and n not in things]
            # Under any other heading, a column must hold nothing but the names of splits.
            unnamed = [n for n in free if n not in found and n != chosen and self._holds_splits(n)]
            unnamed = [n for n in unnamed if self._values(n) and not self.is_named_label(n)]
        else:
            unnamed = []
            found = list(filter(self._holds_splits, free))[:1] if free[1:] else []
        cells = {n: set(self._values(n)) for n in (*found, *unnamed, chosen) if n is not None}
        # A sorted table's first rows may all be alike.
        unclear = [n for n in cells if n == chosen or not any(map(is_split_word, cells[n]))]
        unclear += unnamed
        for row in rows if unclear else ():
            for n in unclear:
                if len(cells[n]) < _MAX_DISTINCT:
                    cells[n].add(row.cell(n))
        for n in unnamed:
            if len(cells[n] - {""}) < 2 or not all(map(is_split_word, cells[n])):
                del cells[n]
        numbers = {_name(self._header, n): n for n in cells}
        name = None if chosen is None else _name(self._header, chosen)
        try:
            splits = find_split_columns({name: cells[n] for name, n in numbers.items()}, name)
        except ValueError as doubt:
            raise DataError(f"{self._file}: {doubt}.") from None
        return splits, {name: numbers[name] for name in splits.kinds}

    def _things_named_like_splits(self, free: list[int], taken: set[int | None]) -> list[int]:
        """Among one-hot classes or tags, a train is a thing to take a photo of."""
        flags = self._flag_columns(taken)
        others = [n for n in flags if not may_declare_split(self._keys[n])]
        alike = [n for n in others if self._keys[n].startswith("is")]
        if alike[1:] and any(self._keys[n] == "istrain" and n not in taken for n in free):
            raise self.refusal(
                "is_train could be a tag or the split", f"each {option('label_column')}"
            )
        if others and flags[1:] and self._is_one_hot(flags):
            return flags
        return [n for n in flags if self._keys[n] == "train" and others[1:]]

    def labels(self, taken: set[int | None], stored: set[int], choices: ColumnChoices) -> list[int]:
        kind = LABEL_KINDS[choices.task]
        free = [n for n in self._in_use if n not in taken]
        captions = [n for n in self._in_use if is_caption(self._keys[n])]
        needs_label = choices.needs_label and not captions
        unfit = self.pictures(free) + self._fold_columns(free) + captions
        unfit += [n for n in free if is_flag_heading(self._keys[n])]
        if not needs_label:
            unfit += self._named(_PROSE, free) + self._named(_ID, free)
        rest = [n for n in free if n not in unfit]
        rest = [n for n in rest if not _ID.fullmatch(self._keys[n])] or rest
        tags = self._named(_TAGS, free) if kind.is_list else []
        named = tags or self._named(_LABEL, free) or self._named(_LOOSE_LABEL, free)
        named = named or self._named(_LABEL, sorted(stored))
        flags = self._flag_columns(taken)
        if not (named or rest or needs_label):
            return []
        is_among_flags = bool(named) and len(flags) > 2 and set(named) <= set(flags)
        if not kind.is_numeric and is_among_flags and self._is_one_hot(flags):
            return flags  # One of the classes is called target, or the like.
        if kind.is_list and self._header and len(flags) > 1 and set(named) <= set(flags):
            return flags
        if kind.is_list and not self._header and rest:
            return rest[:1]  # AutoML gives each tag a cell.
        if not kind.is_numeric and not named and min(len(flags), len(rest)) > 1 and self._header:
            if all(n in flags or not self._values(n) for n in rest):
                return flags  # A row that isn't one-hot gets an error of its own.
            if self._is_one_hot(flags):
                return flags
        if captions and not (named or choices.task) and (rest[1:] or self._never_repeats(rest[0])):
            return []  # Such as the address or the size of each image.
        return [self._only(named or rest, "labels", option("label_column"))]

    def caption(self, taken: set[int | None], *, has_label: bool) -> int | None:
        free = {self._keys[n]: n for n in reversed(self._in_use) if n not in taken}
        return free.get(find_caption(reversed(free), has_label=has_label) or "?")

    def is_named_label(self, column: int) -> bool:
        return any(self._named(pattern, [column]) for pattern in (_LABEL, _LOOSE_LABEL, _TAGS))

    def is_one_tag(self, column: int) -> bool:
        return bool(self._header) and not self.is_named_label(column) and self._holds_flags(column)

    def warnings(
        self, labels: list[int], taken: set[int | None], choices: ColumnChoices
    ) -> Iterator[str]:
        left = [n for n in self._in_use if n not in taken and n not in labels]
        folds = self._fold_columns(left)
        if folds and choices.split is None:
            yield (
                f"{self._file}: the column {self._names(folds[:1])} isn't used. To keep its "
                f"folds, name it with {option('split_column')}, and leave out {option('folds')} "
                f"and {option('val_fraction')}."
            )
        if pictures := self.pictures(left):
            yield (
                f"{self._file}: the images, masks or boxes under {self._names(pictures)} are left "
                f"out. Each row gives one image, which {option('path_column')} chooses."
            )
        flags = self._flag_columns(taken)
        if len(labels) > 1 and not choices.labels and left != folds:
            yield (
                f"{self._file}: the labels were read from the 0/1 columns {self._names(labels)}. "
                f"To choose others, give {option('label_column')} for each."
            )
        elif len(labels) == 1 and labels[0] in flags and len(flags) > 2 and not choices.task:
            kind = (
                "one-hot classes"
                if self._is_one_hot(flags)
                else f"tags ({option('task', 'multilabel')})"
            )
            yield (
                f"{self._file}: only {self._names(labels)} was read, as the classes 0 and 1, but "
                f"the columns {self._names(flags)} look like {kind}. Give "
                f"{option('label_column')} for each of them, or "
                f"{option('task', 'classification')} to read just this one."
            )

    def refusal(self, cause: str, flag: str) -> DataError:
        example = self._header or self._rows[0]
        listed = ", ".join(f"{n + 1} {example.cell(n)[:40]!r}" for n in self._in_use[:30])
        where = "It" if example.number == KEYS_ROW else f"Row {example.number}"
        return DataError(
            f"{self._file}: {cause}. {where} has the columns {listed}. "
            f"Give {flag} with a column's {'heading or ' if self._header else ''}number."
        )

    def _only(self, columns: list[int], what: str, flag: str) -> int:
        if len(columns) == 1:
            return columns[0]
        numbers = " and ".join(str(n + 1) for n in columns[:5])
        cause = f"columns {numbers} could each" if columns else "no column seems to"
        raise self.refusal(f"{cause} hold the {what}", flag)

    def _named(self, pattern: re.Pattern[str], columns: list[int]) -> list[int]:
        return [n for n in columns if self._keys[n] and pattern.fullmatch(self._keys[n])]

    def _values(self, column: int) -> list[str]:
        return [row.cell(column) for row in self._rows if row.cell(column)]

    def _never_repeats(self, column: int) -> bool:
        values = self._values(column)
        return len(set(values)) == len(values) > 2

    def _holds_files(self, column: int) -> bool:
        values = self._values(column)
        return 2 * sum(map(_is_file_name, values)) > len(values)

    def pictures(self, columns: list[int]) -> list[int]:
        shapes = [n for n in self._named(_SHAPES, columns) if self._holds_lists(n)]
        return [n for n in columns if self._holds_files(n) or n in shapes]

    def _holds_lists(self, column: int) -> bool:
        return any(re.match(r"[\[({]|[0-9.]+,? [0-9]", cell) for cell in self._values(column))

    def _fold_columns(self, columns: list[int]) -> list[int]:
        return [n for n in columns if is_fold_heading(self._keys[n])]

    def _flag_columns(self, taken: set[int | None]) -> list[int]:
        free = [n for n in self._in_use if n not in taken and not is_flag_heading(self._keys[n])]
        flags = [n for n in free if not is_fold_heading(self._keys[n]) and self._holds_flags(n)]
        # A rare tag may be blank throughout the sample.
        is_cut = len(flags) > 1 and len(self._rows) > SAMPLE_ROWS // 2
        blank = [n for n in free if is_cut and n > flags[0] and not self._values(n)]
        return sorted(flags + blank)

    def _holds_flags(self, column: int) -> bool:
        """Nearly all its cells, so that a stray one is refused and its column isn't dropped."""
        signs = [sign_in(cell) for cell in self._values(column) if not is_gap(cell)]
        return bool(signs) and signs.count(None) <= max(len(signs) // 20, len(signs) > 2)

    def _is_one_hot(self, columns: list[int]) -> bool:
        rows = ([flag_in(row.cell(n)) for n in columns] for row in self._rows)
        return all(flags.count(True) == 1 for flags in rows if set(flags) != {None})

    def _names(self, columns: list[int]) -> str:
        names = ", ".join(repr(_name(self._header, n)[:40]) for n in columns[:20])
        return names + (", ..." if columns[20:] else "")

    def _holds_splits(self, column: int) -> bool:
        return all(map(is_split_word, self._values(column)))


def _name(header: TableRow | None, column: int) -> str:
    return class_name(header.cell(column) if header else "") or f"column{column + 1}"


def _is_file_name(cell: str) -> bool:
    return has_image_extension(cell) and not cell.startswith(("http://", "https://"))


def _names_a_file(row: TableRow) -> bool:
    return any(map(has_image_extension, row.cells))


def _known_headings(row: TableRow, choices: ColumnChoices) -> int:
    keys = {heading_key(cell) for cell in row.cells} - {""}
    names = (choices.path, *choices.labels, choices.split, *choices.stored)
    asked = {heading_key(name) for name in names if name and not name.isdecimal()}
    return (
        any(_PATH.fullmatch(key) or _ID.fullmatch(key) for key in keys)
        + any(_LABEL.fullmatch(key) or _LOOSE_LABEL.fullmatch(key) for key in keys)
        + 2 * len(keys & asked)
    )


def _first_data_row(sample: Sequence[TableRow]) -> int:
    below_title = (row for row in sample if row.num_filled > 1 or _names_a_file(row))
    return next(below_title, sample[0]).number
