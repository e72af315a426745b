"""What makes two groups the same group, and the check that none lies in two splits."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from decimal import Decimal
from typing import NamedTuple

_NUMBER = re.compile(r"\+?(-?)0*(\d+)(?:\.0*|(\.\d*[1-9])0*)?", re.ASCII)
_WITH_COMMAS = re.compile(r"\d+,0|\d{1,3}(,\d{3})+", re.ASCII)  # As a spreadsheet shows 7 or 1001,
_WITH_EXPONENT = re.compile(r"\d(\.\d+)?e\+\d\d", re.ASCII)  # and R a million.
_LEADING_ZEROS = re.compile(r"(?<!\d)0+(?=\d)")
_SEPARATORS = re.compile(r"[\s._-]+")
_BESIDE_A_LETTER = re.compile(r"(?<=[^\W\d])_|_(?=[^\W\d])")


class GroupSplits(NamedTuple):
    """The id of one image for each (group, split). A group's own partition gets all of these."""

    examples: dict[tuple[str, str], str]


def group_key(group: object) -> str | None:
    """One spelling for 7, 007 and 7.0, or for P7 and p-07. None for no group."""
    text = group.decode(errors="surrogateescape") if isinstance(group, bytes) else str(group)
    text = unicodedata.normalize("NFKC", text).casefold().strip()
    if group is None or text in ("", "nan"):
        return None
    if _WITH_COMMAS.fullmatch(text):
        text = text.removesuffix(",0").replace(",", "")
    elif _WITH_EXPONENT.fullmatch(text):
        text = f"{Decimal(text):f}"
    if number := _NUMBER.fullmatch(text):
        return "".join(number.groups(""))
    return _BESIDE_A_LETTER.sub("", _SEPARATORS.sub("_", _LEADING_ZEROS.sub("", text)))


def divided_groups(parts: Iterable[GroupSplits]) -> list[list[tuple[str, str]]]:
    """For each group in several splits, the (split, id) of an image in each."""
    places: dict[str, dict[str, str]] = defaultdict(dict)
    for part in parts:
        for (group, split), id in part.examples.items():
            places[group][split] = min(id, places[group].get(split, id))
    return [sorted(ids.items()) for ids in places.values() if len(ids) > 1]
