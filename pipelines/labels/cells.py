"""What a table's cell says, as people and spreadsheets write it: a gap, a flag or a number."""

import functools
import re
from decimal import Decimal

# As R, pandas, spreadsheets and databases export a gap. "None" is more often a class.
GAPS = frozenset({"NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null"})
MAX_FLOAT32 = 3.4028234e38

_FLAG_WORDS = {"true": 1, "yes": 1, "false": 0, "no": 0}
_PLAIN = re.compile(r"[-+]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]{1,3})?")
_IN_THOUSANDS = re.compile(
    r"[-+]?[1-9][0-9]{0,2}(?P<between>[., '\u2019\xa0\u202f])[0-9]{3}((?P=between)[0-9]{3})*"
    r"((?!(?P=between))(?P<mark>[.,])[0-9]+)?"
)
_EITHER = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")  # 1,234 is about one, or a thousand.
_WHOLE = re.compile(r"(-?\d+)\.0+")
_OTHER_MARK = {".": ",", ",": "."}


def is_gap(cell: str) -> bool:
    return not cell or cell in GAPS


@functools.lru_cache(maxsize=256)
def heading_key(heading: str) -> str:
    """A heading in lower case, with nothing but its letters and digits."""
    return re.sub(r"[\W_]", "", heading.casefold())


@functools.lru_cache(maxsize=256)
def sign_in(cell: str) -> int | None:
    """1, 0 or -1, as a column for one tag holds them."""
    number = number_in(cell)
    return int(number) if number in (-1, 0, 1) else _FLAG_WORDS.get(cell.lower())


def flag_in(cell: str) -> bool | None:
    sign = sign_in(cell)
    return sign == 1 if sign in (0, 1) else None


def without_point_zero(name: str) -> str:
    """Scripts write 3 as 3.0 in a column with gaps."""
    whole = _WHOLE.fullmatch(name)
    return whole[1] if whole else name


def number_in(cell: str, *, thousands: str | None = None) -> int | float | None:
    """None unless float32 can hold it. `thousands` is the mark that makes 1,234 a thousand."""
    cell = cell.replace("\u2212", "-")
    grouped = _IN_THOUSANDS.fullmatch(cell)
    if grouped and (grouped["between"] == thousands or not _EITHER.fullmatch(cell)):
        cell = cell.replace(grouped["between"], "")
    if not _PLAIN.fullmatch(cell):
        return None
    exact = Decimal(cell.replace(",", "."))
    if abs(exact) < 2**63 and exact == int(exact):  # A spreadsheet saves 45.0 as 45.
        return int(exact)
    return float(exact) if abs(float(exact)) <= MAX_FLOAT32 else None


class DecimalMarks:
    """Learns from a whole column what its points and commas mean."""

    def __init__(self) -> None:
        self._certain: set[str] = set()
        self._unclear: dict[str, str] = {}  # A cell such as 1,234, by its mark.
        self._has_hundreds = False

    def add(self, cell: str) -> None:
        cell = cell.replace("\u2212", "-")
        if _EITHER.fullmatch(cell):
            self._unclear.setdefault(cell[-4], cell)
        elif grouped := _IN_THOUSANDS.fullmatch(cell):
            self._certain.update(grouped["mark"] or _OTHER_MARK.get(grouped["between"], ""))
        elif _PLAIN.fullmatch(cell):
            self._certain.update(mark for mark in _OTHER_MARK if mark in cell)
            self._has_hundreds |= len(cell) == 3 and cell.isdecimal()

    @property
    def thousands(self) -> str | None:
        return _OTHER_MARK[min(self._certain)] if len(self._certain) == 1 else None

    def doubt(self, *, points_may_group: bool = False) -> str | None:
        """A cell that could be either of two numbers. Only German-style files group by points."""
        for mark, cell in sorted(self._unclear.items()):
            is_usual = mark == "." and not (points_may_group and self._has_hundreds)
            if len(self._certain) > 1 or not (self._certain or is_usual):
                return cell
        return None


def either_number(cell: str) -> str:
    """The cause and the fix, for a cell that `DecimalMarks` doubts."""
    whole, fraction = cell.replace(cell[-4], ""), cell.replace(",", ".")
    return (
        f"could be {whole} or {fraction}. Save the numbers with nothing between thousands, "
        f"or with a fourth decimal, as {fraction}0"
    )
