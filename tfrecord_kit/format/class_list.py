"""The file that `--classes` names: a class on each line, in the order of their labels."""

import re

from tfrecord_kit.errors import DataError
from tfrecord_kit.format.text_file import class_name, read_lines

_MAX_BYTES = 64_000_000
_HEADING = re.compile(r"(class|label|category)?[ _]?(name)?s?|classes|categories", re.IGNORECASE)

_WORD = r'"?(?:(?:class|label|category)[ _]?)?(?:id|index|name|description|class|label|wnid|code)"?'
_HEADINGS = re.compile(rf"{_WORD}([,;\t]\s*{_WORD})+", re.IGNORECASE)  # Of ids and descriptions.


def read_class_list(path: str, encoding: str | None = None) -> list[str]:
    lines_by_name: dict[str, int] = {}
    lines = read_lines(path, max_bytes=_MAX_BYTES, encoding=encoding)
    for number, line in enumerate(lines, start=1):
        cell = class_name(class_name(line).rstrip(",;\t "))  # A spreadsheet's empty columns.
        quoted = re.fullmatch(r'"((?:[^"]|"")*)"', cell)
        name = class_name(quoted[1].replace('""', '"')) if quoted else cell
        if not name or (not lines_by_name and _HEADINGS.fullmatch(cell)):
            continue
        if not lines_by_name and len(cell) > 1 and _HEADING.fullmatch(cell):
            raise DataError(
                f"{path}: line {number}, {name!r}, may be a heading, which would shift every "
                "label by one. Delete the line or, if it is a class, put it in double quotes."
            )
        if name in lines_by_name:
            raise DataError(
                f"{path}: lines {lines_by_name[name]} and {number} both name the class {name!r}. "
                "List each class once."
            )
        lines_by_name[name] = number
    if not lines_by_name:
        raise DataError(f"{path}: the file lists no classes. Write one class name on each line.")
    return list(lines_by_name)
