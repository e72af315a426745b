"""A table with a row for each box, whose headings say what its numbers are."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from pipelines.labels.cells import is_gap, number_in, without_point_zero
from pipelines.labels.class_names import clean_class_name
from pipelines.labels.label_file import LabelFile
from pipelines.labels.stated_types import stated_columns, typed
from pipelines.labels.table import Table, TableRow
from pipelines.source_image import SourceBoxes
from pipelines.sources.annotated.box_forms import MAX_SHARE, BoxForm, corners_of, fitting_forms
from pipelines.sources.annotated.download import BAD_ANNOTATION, Download
from pipelines.sources.annotated.files import split_named
from tfrecord_kit.errors import DataError, option
from tfrecord_kit.format.split_names import declared_split, storable_split
from tfrecord_kit.images.geometry import Size
from tfrecord_kit.storage import base_name

# Headings, as patterns for their letters and digits.
_FORMS: dict[BoxForm, tuple[str, ...]] = {
    "two corners": (
        "xmin|minx|x1|left",
        "ymin|miny|y1|top",
        "xmax|maxx|x2|right",
        "ymax|maxy|y2|bottom",
    ),
    "centre": (
        "xcent(er|re)|cent(er|re)x|cx|xc",
        "ycent(er|re)|cent(er|re)y|cy|yc",
        "w|width",
        "h|height",
    ),
    "corner": ("x|xmin|x1|left", "y|ymin|y1|top", "w|width", "h|height"),
}
_PATHS = ("(image|img|file)?(file)?(name|path)", "(image|img|file|frame)(id)?", "id")
_LABELS = ("(class|label|category)(name)?", "(class|label|category)(id|s)", ".*(type|name|species)")
_CROWDS = ("(is)?crowd|difficult|isgroupof",)


class BoxColumns:
    """The places of a table's columns."""

    def __init__(self, table: LabelFile, header: list[str]) -> None:
        self._path, self._header = str(table.path), header
        self._plain = [re.sub(r"[\W_]", "", cell.lower()) for cell in header]
        self._taken: set[int] = set()
        self.form, self.numbers = self._box_columns()
        self.size = [self._find([f"(image|img)?{side}"]) for side in ("height", "width")]
        self.crowd = self._find(_CROWDS)
        self.group = self._chosen(table.group_column)
        is_default = table.split_column is None
        self.split = (
            self._find(["split|subset|set"]) if is_default else self._chosen(table.split_column)
        )
        self._types = stated_columns(table.columns)
        self._further = {name: self._chosen(name) for name in self._types}
        label = table.label_column
        label = label if label is None or isinstance(label, str) else next(iter(label), None)
        self.label = self._chosen(label)
        self.image = self._chosen(table.path_column) if table.path_column else self._find(_PATHS)
        if self.image is None:
            raise self._error("no heading says which column names the images", "path_column")
        if label is None:
            self.label = self._find(_LABELS)
            if self.label is None and any(self._plain[n] for n in self._free()):
                raise self._error("no heading says which column has the classes", "label_column")

    def _box_columns(self) -> tuple[BoxForm, list[int | None]]:
        for form, patterns in _FORMS.items():
            # Beside w and h, width and height are the image's.
            found = [self._find([f"b?box({p})", f"(?!width|height)({p})", p]) for p in patterns]
            if None not in found:
                return form, found
            self._taken.clear()
        if (listed := self._find(["bbox"])) is not None:  # As COCO has it.
            return "corner", [listed]
        raise DataError(
            f"{self._path}: its headings don't say where the boxes are. Give it a first row such "
            "as image,label,xmin,ymin,xmax,ymax. The last four may be x,y,width,height or "
            "x_center,y_center,width,height, in any order."
        )

    def _free(self) -> list[int]:
        return [n for n in range(len(self._plain)) if n not in self._taken]

    def _find(self, patterns: Sequence[str]) -> int | None:
        fitting = (n for p in patterns for n in self._free() if re.fullmatch(p, self._plain[n]))
        if (found := next(fitting, None)) is not None:
            self._taken.add(found)
        return found

    def _chosen(self, name: str | None) -> int | None:
        if not name:
            return None
        places = {str(n + 1): n for n in range(len(self._header))}
        places |= {cell.casefold(): n for n, cell in enumerate(self._header)}
        if name.casefold() not in places:
            raise DataError(
                f"{self._path}: there is no column {name!r}. It has {', '.join(self._header)}."
            )
        self._taken.add(places[name.casefold()])
        return places[name.casefold()]

    def _error(self, cause: str, name: str) -> DataError:
        free = ", ".join(self._header[n] for n in self._free())
        none = ", or with '' if all are of one class" if name == "label_column" else ""
        return DataError(f"{self._path}: {cause}. Give {option(name)} with one of {free}{none}.")

    def further(self, rows: Sequence[TableRow]) -> Iterator[dict[str, Any]]:
        """The values to store for each row. A column is of numbers if all its cells are."""
        values: dict[str, list[Any]] = {}
        for name, stated in self._types.items():
            cells = [row.cell(self._further[name]) for row in rows]
            numbers = [None if is_gap(cell) else number_in(cell) for cell in cells]
            is_text = numbers.count(None) > sum(map(is_gap, cells))
            is_text |= stated is not None and stated.dtype in ("text", "category")
            values[name] = [
                typed(v, stated) for v in ([c or None for c in cells] if is_text else numbers)
            ]
        return ({name: own[n] for name, own in values.items()} for n in range(len(rows)))

    def settle_form(self, rows_by_image: dict[str, list[TableRow]], download: Download) -> None:
        """Goes by the boxes where the headings are only x and y, or bbox."""
        heading = self._plain[self.numbers[0] or 0]
        if not heading.endswith("x") or self.form != "corner":
            return
        is_listed = heading == "bbox"
        forms: list[BoxForm] = ["corner", "centre", "two corners"]
        fitting = fitting_forms(forms[: 2 + is_listed], rows_by_image, self._boxes_in, download)
        if fitting[1:] and not (is_listed and fitting[0] == "corner"):  # Which is COCO's.
            if is_listed:
                cause = "bbox isn't COCO's corner and size, and could be a centre or two corners"
                fix = "Put its numbers in four columns, such as xmin,ymin,xmax,ymax"
            else:
                x, y = (self._header[n or 0] for n in self.numbers[:2])
                cause = f"{x} and {y} could be a box's corner or its centre: the boxes don't show"
                fix = "Rename those headings to xmin and ymin, or to x_center and y_center"
            raise DataError(f"{self._path}: {cause}. {fix}.")
        self.form = fitting[0]

    def _boxes_in(self, rows: list[TableRow]) -> tuple[list[Sequence[float]], Size]:
        with suppress(ValueError):  # Its image will be rejected.
            return list(filter(None, map(self._numbers_in, rows))), self._size_in(rows[0])
        return [], (0, 0)

    def _size_in(self, row: TableRow) -> Size:
        sides = (without_point_zero(row.cell(n)) for n in self.size)
        height, width = (int(side) if side.isdecimal() and len(side) < 10 else 0 for side in sides)
        return height, width

    def _numbers_in(self, row: TableRow) -> tuple[float, ...] | None:
        """None for the row of an image with no objects. Raises ValueError."""
        cells = [row.cell(n) for n in self.numbers]
        cells = cells if cells[1:] else re.findall(r"[^\s,;()\[\]]+", cells[0])
        if all(map(is_gap, cells)):
            return None
        try:
            x, y, a, b = [float(cell.replace(",", ".")) for cell in cells]
        except ValueError:
            raise ValueError(f"row {row.number} hasn't four numbers for its box") from None
        return x, y, a, b

    def objects(self, rows: list[TableRow]) -> SourceBoxes:
        boxed = [(row, numbers) for row in rows if (numbers := self._numbers_in(row))]
        names = ["object" if self.label is None else row.cell(self.label) for row, _ in boxed]
        if "" in names:
            raise ValueError(f"row {boxed[names.index('')][0].number} has a box and no class")
        return SourceBoxes.of(
            [corners_of(self.form, *numbers) for _, numbers in boxed],
            [clean_class_name(without_point_zero(name), self._path) for name in names],
            [row.cell(self.crowd).lower() in ("1", "1.0", "true") for row, _ in boxed],
            self._size_in(rows[0]),
        )


def import_box_tables(download: Download, tables: Sequence[LabelFile]) -> None:
    for table in tables:
        path = str(table.path)
        rows = Table(path, table.text_encoding).rows()
        filled = (row for row in rows if row.num_filled > 1 and not row.cells[0].startswith("#"))
        header = next(filled, TableRow(0, []))
        columns, by_image = BoxColumns(table, header.cells), defaultdict(list)
        source = path.removeprefix(f"{download.whole.root}/")
        split = split_named(base_name(path))
        for row in rows:
            name = row.cell(columns.image)
            id = download.images.find(name, source, split)
            is_remark = not id and (row.num_filled == 1 or name.lower() == "total")
            if row.cells != header.cells and not is_remark:
                by_image[id, "" if id else name].append(row)
        columns.settle_form({id: each for (id, _), each in by_image.items() if id}, download)
        described = {key: _described(columns, each, source) for key, each in by_image.items()}
        labels = [each["label"] for each in described.values() if "label" in each]
        are_shares = all(label.corners().max(initial=0) <= MAX_SHARE for label in labels)
        further = columns.further([each[0] for each in by_image.values()])
        for ((id, name), each), values in zip(described.items(), further, strict=True):
            each["columns"] = values
            if are_shares and "label" in each:
                each["label"] = each["label"]._replace(are_shares=True)
            download.add(id, name, source, **each | {"split": each["split"] or split})


def _described(columns: BoxColumns, rows: list[TableRow], source: str) -> dict[str, Any]:
    split = rows[0].cell(columns.split)
    if re.fullmatch(r"\d{1,9}", split):
        split = f"fold{int(split)}"
    described: dict[str, Any] = {
        "split": declared_split(split) or storable_split(split),
        "group": rows[0].cell(columns.group) or None,
    }
    try:
        if len({(row.cell(columns.split), row.cell(columns.group)) for row in rows}) > 1:
            raise ValueError("its rows give it several splits or groups")
        return described | {"label": columns.objects(rows)}
    except ValueError as cause:
        return described | {"rejected": (BAD_ANNOTATION, f"In {source}, {cause}.")}
