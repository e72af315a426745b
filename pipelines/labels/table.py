"""A table as spreadsheets and scripts save it: rows of trimmed cells, whatever its format."""

import csv
import itertools
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from pipelines.labels.splits import is_split_word
from tfrecord_kit.common.csv_text import from_text
from tfrecord_kit.errors import DataError
from tfrecord_kit.format.text_file import read_lines, trimmed
from tfrecord_kit.images import has_image_extension

SAMPLE_ROWS = 1000
KEYS_ROW = 0  # The number of the header that stands for the keys of JSON Lines.
_MAX_BYTES = 20_000_000_000
_SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars"}
_LAST_LINE = "\uffff"  # Put after the file: an unclosed quote swallows it.
_WORD = re.compile(r'"((?:[^"]|"")*)"(?!\S)|(\S+)')
_REMARKS = ("#", "//", "```")
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"')


class TableRow(NamedTuple):
    number: int  # As a spreadsheet shows it.
    cells: list[str]

    def cell(self, column: int | None) -> str:
        return self.cells[column] if column is not None and column < len(self.cells) else ""

    @property
    def num_filled(self) -> int:
        return sum(map(bool, self.cells))


class Table:
    """A file of JSON Lines, or of cells between commas, semicolons, tabs, bars or spaces."""

    def __init__(self, path: str, encoding: str | None) -> None:
        self.path, self._encoding = path, encoding
        sample = list(itertools.islice(self._lines(), SAMPLE_ROWS))
        hint = re.match(r'"?sep=(.)', "".join(sample[:1]), re.IGNORECASE)  # Excel's own.
        self._has_hint = hint is not None
        self._keys: list[str] = []
        if _JSON_START.match(
            "".join(line for line in sample[:50] if not line.startswith(_REMARKS))
        ):
            self.separator = ""
            self._keys = list({key: None for _, values in self._objects() for key in values})
        else:
            self.separator = hint[1] if hint else _find_separator(sample, path)
        self._words = _WordColumns(sample) if self.separator == " " else None

    def rows(self) -> Iterator[TableRow]:
        """Every row that isn't blank."""
        if not self.separator:
            yield TableRow(KEYS_ROW, self._keys)
            for number, values in self._objects():
                yield TableRow(number, [values.get(key, "") for key in self._keys])
            return
        lines = self._lines()
        if self._has_hint:
            lines = itertools.chain(["\n"], itertools.islice(lines, 1, None))
        rows = self._words.rows(lines, self.path) if self._words else self._separated(lines)
        yield from (row for row in rows if any(row.cells))

    def _lines(self) -> Iterator[str]:
        return read_lines(self.path, max_bytes=_MAX_BYTES, encoding=self._encoding)

    def _separated(self, lines: Iterable[str]) -> Iterator[TableRow]:
        number = 0
        try:
            rows = _split(itertools.chain(lines, [_LAST_LINE]), self.separator)
            for number, cells in enumerate(rows, start=1):
                if cells == [_LAST_LINE]:
                    return
                if cells and cells[-1].endswith(_LAST_LINE):
                    break
                yield TableRow(number, cells)
        except csv.Error:  # A cell of over 128 KB.
            number += 1
        raise DataError(
            f'{self.path}: row {number} has a cell that never ends. Close its quote ("), or '
            "remove it."
        )

    def _objects(self) -> Iterator[tuple[int, dict[str, str]]]:
        for number, line in enumerate(self._lines(), start=1):
            try:
                if (text := trimmed(line)) and not text.startswith(_REMARKS):
                    yield number, _json_row(text)
            except (ValueError, RecursionError):
                raise DataError(
                    f"{self.path}: line {number} isn't one whole JSON object for one image, as "
                    'JSON Lines needs. Mend it, or in pandas save with to_json(orient="records", '
                    "lines=True)."
                ) from None


def _json_row(line: str) -> dict[str, str]:
    values = json.loads(line)
    # A row has a path, whereas a whole table in one object has only its columns.
    if not isinstance(values, dict) or all(isinstance(v, dict | list) for v in values.values()):
        raise ValueError
    return dict(_json_cells(values, ""))


def _json_cells(values: dict[str, Any], prefix: str) -> Iterator[tuple[str, str]]:
    """Each value as a CSV file would hold it. A nested one gets a key such as meta/age."""
    for key, value in values.items():
        if isinstance(value, dict):
            yield from _json_cells(value, f"{prefix}{key}/")
            continue
        cell = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        (key + cell).encode()  # JSON allows half of a character.
        yield prefix + key, "" if value is None or value != value else trimmed(cell)


class _WordColumns:
    """Columns between spaces, which a path or the last of two cells may hold too."""

    def __init__(self, sample: list[str]) -> None:
        lines = {n: words for n, line in enumerate(sample, start=1) if (words := _words(line))[1:]}
        data = [n for n, words in lines.items() if any(map(_is_datum, words))]
        # The header is the last line of mere words above the first file's name, or else number.
        with_files = (n for n in data if any(map(has_image_extension, lines[n])))
        self._first = next(with_files, min(data, default=1))
        self._header = max((n for n in lines if n < self._first and n not in data), default=0)
        self._width = len(lines.get(self._header, ()))
        widths = {len(self._joined(words)) for n, words in lines.items() if n >= self._first}
        # CelebA's header has no word above the paths, and that of pandas none above the index.
        self._lacks_heading = bool(self._header) and max(widths, default=0) == self._width + 1
        self._lacks_heading &= self._width not in widths or sample[self._header - 1][0] == " "
        self._width += self._lacks_heading
        self._runs_on = self._width == 2 or (not self._header and 2 in widths)

    def rows(self, lines: Iterable[str], path: str) -> Iterator[TableRow]:
        for number, line in enumerate(lines, start=1):
            cells = _words(line)
            if line.count('"') % 2 and any(cell.startswith('"') for cell in cells):
                raise DataError(
                    f"{path}: row {number} has a quote (\") that its line doesn't close. Keep each "
                    "row on one line, or save the table with commas."
                )
            if number == self._header:
                cells = [""] * self._lacks_heading + cells
            elif number >= self._first and 1 < len(cells := self._joined(cells)) < self._width:
                # Only single spaces can show which cell is empty.
                cells = list(map(_value, next(csv.reader([line[:100_000]], delimiter=" "))))
                if len(cells) != self._width:
                    raise DataError(
                        f"{path}: row {number} has too few cells between its spaces. Write NA "
                        "for an empty one."
                    )
            elif self._runs_on and cells[2:]:
                cells = [cells[0], " ".join(cells[1:])]
            yield TableRow(number, cells)

    def _joined(self, words: list[str]) -> list[str]:
        """With the words of a leading path, such as `my photos/a 1.jpg`, as one."""
        end = next((n for n, word in enumerate(words[:-1]) if has_image_extension(word)), 0)
        if not end or len(words) <= self._width or words[0].isdecimal() or is_split_word(words[0]):
            return words
        return [" ".join(words[: end + 1]), *words[end + 1 :]]


def _words(line: str) -> list[str]:
    """Empty for a comment."""
    words = [bare or quoted.replace('""', '"') for quoted, bare in _WORD.findall(trimmed(line))]
    is_comment = line.startswith("#") and not any(map(has_image_extension, words))
    return [] if is_comment else words


def _is_datum(word: str) -> bool:
    return has_image_extension(word) or bool(re.fullmatch(r"[-+]?[0-9.]+", word))


def _split(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    if separator == " ":
        return map(_words, lines)
    rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    return ([_value(cell) for cell in cells] for cells in rows)


def _value(cell: str) -> str:
    cell = from_text(trimmed(cell))
    # ="007" is how exports keep Excel from dropping the zeros.
    return cell[2:-1] if cell.startswith('="') and cell.endswith('"') else cell


def _find_separator(sample: list[str], path: str) -> str:
    scores = {separator: _score(sample, separator) for separator in (*_SEPARATORS, " ")}
    spaced = sum(bool(_words(line)[1:]) for line in sample)
    lines = list(filter(None, map(_words, sample)))
    is_one_column = any(len(words) == 1 for words in lines) and all(
        has_image_extension(words[-1]) for words in lines
    )
    if is_one_column and not any(any(scores[separator]) for separator in _SEPARATORS):
        return "\t"  # Paths alone, of which some have spaces.
    if spaced > len(sample) / 2 > max(alike for _, alike in scores.values()) * 2:
        return " "
    best = [key for key in _SEPARATORS if scores[key] == max(scores.values()) and any(scores[key])]
    if "\t" in best:  # Unlike the others, a tab is never part of a name.
        return "\t"
    if len(best) > 1:
        names = " or by ".join(_SEPARATORS[separator] for separator in best)
        raise DataError(
            f"{path}: the columns could be separated by {names}. Add a header row such as "
            f"path{best[0]}label."
        )
    return " " if not best and scores[" "][0] else max(_SEPARATORS, key=scores.__getitem__)


def _score(sample: list[str], separator: str) -> tuple[bool, int]:
    """Whether it frees file names from their neighbours, and how many lines it cuts alike."""
    try:
        rows = [cells for cells in _split(sample, separator) if sum(map(bool, cells)) > 1]
    except csv.Error:
        return False, 0
    others = [other for other in _SEPARATORS if other != separator] if separator == " " else []
    names = [cell for cells in rows for cell in cells if has_image_extension(cell)]
    frees_names = any(not any(other in name for other in others) for name in names)
    # A quoted cell's lines all count, or the signs within a long caption would outvote the rows.
    widths = Counter(len(cells) for cells in rows for _ in "".join(cells).splitlines())
    alike = max(widths.values(), default=0)
    return frees_names, 0 if separator == " " else alike
