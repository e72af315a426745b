"""Which class each value of a mask stands for, judged from all masks and from their legend."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from pipelines.annotations.mask_forms import GREY, WHITE, MaskValues
from pipelines.labels.class_names import clean_class_name
from tfrecord_kit.errors import DataError, option

BACKGROUND = "background"
_MAX_STEPS = 32
_IGNORED_NAMES = ("ignore", "ignored", "void")
_NUMBERED = re.compile(r"\d[\d.eE+]*[,;\t]")
_RGB = r"\(?(?P<r>\d{1,3})[\s,;]+(?P<g>\d{1,3})[\s,;]+(?P<b>\d{1,3})\)?"
_COLOUR = rf"(?:{_RGB}|#(?P<hex>[0-9a-fA-F]{{6}}))"
_LINES = tuple(
    re.compile(form.replace("NAME", r'"?(?P<name>[\W\d]*+\w.*?)"?'))
    for form in (
        rf"(?>\d+\s*[,;\t]\s*)?NAME[\s,;:=]+{_COLOUR}(?::.*)?",
        rf"{_COLOUR}[\s,;:=]+NAME",
        r'"?(?P<number>\d{1,5})(?:\.0)?"?(?>\s*(?P<mark>[,;\t])\s*)'
        r"NAME(?:(?P=mark)\S.*|(?P=mark))?",
        r"(?P<number>\d{1,5})[\s:=]+NAME",
        r"NAME\s*[,;:=\t]\s*(?P<number>\d{1,5})",
    )
)


class Legend(NamedTuple):
    """The names of a source's values. None names those that are to be ignored."""

    by_number: dict[int, str | None]
    by_colour: dict[int, str | None]


class MaskClasses(NamedTuple):
    source_ids: dict[str, int | str]  # The classes in order, each with its value or colour.
    names: dict[MaskValues, tuple[str | None, ...]]  # One for each of a mask's values.


def parse_legend(lines: Sequence[str]) -> Legend:
    """From lines such as `1,road` or `road,128,64,128`. Bare names are for 0, 1, 2 and so on."""
    matches = [
        next(filter(None, (form.fullmatch(line[:300]) for form in _LINES)), None) for line in lines
    ]
    entries = [match.groupdict() for match in matches if match]
    others = [line for line, match in zip(lines, matches, strict=True) if not match]
    if not entries or not all(
        re.search(r"^(#|sep=|```)|[,;\t]", line) for line in others
    ):  # Headings.
        if any(map(_NUMBERED.match, lines)):  # As bare names, they would all be shifted.
            line = next(filter(_NUMBERED.match, others), None) or others[-1]
            raise DataError(
                f"The masks' list of classes has the line {line!r:.80}, which isn't a value with "
                f"its name. Write each as `1,road`, there or in a file for {option('classes')}."
            )
        return Legend(dict(enumerate(lines)), {})
    legend = Legend({}, {})
    for place, entry in enumerate(entries):
        name = clean_class_name(entry["name"])
        meaning = None if name.lower() in _IGNORED_NAMES else name
        number = int(entry.get("number") or place)
        if legend.by_number.setdefault(number, meaning) != meaning:
            raise DataError(
                f"The masks' value {number} has several names, among them {name!r}. Name "
                f"each value once, in a file for {option('classes')}."
            )
        if entry.get("hex"):
            legend.by_colour[int(entry["hex"], 16)] = meaning
        elif entry.get("r"):
            legend.by_colour[int(entry["r"]) << 16 | int(entry["g"]) << 8 | int(entry["b"])] = (
                meaning
            )
    return legend


def find_mask_classes(masks: Collection[MaskValues], lines: Sequence[str]) -> MaskClasses:
    legend, masks = parse_legend(lines), sorted(masks, key=lambda mask: mask.example)
    is_coloured = _go_by_colour(masks, legend)
    values = {mask: _colours(mask) if is_coloured else mask.numbers for mask in masks}
    found = {value for each in values.values() for value in each}
    named = legend.by_colour if is_coloured else legend.by_number
    if is_coloured and not named and len(found - {0}) == 1 and len(lines) <= 2:
        named = dict(zip(sorted({0, *found}), _two_names(lines), strict=True))
    elif not is_coloured and _are_black_and_white(masks, found, named):
        dark, light = _two_names([name for name in named.values() if name])
        by_level = {
            mask: tuple(light if n >= 128 else dark for n in mask.numbers) for mask in masks
        }
        return MaskClasses({dark: 0, light: WHITE}, dict(by_level))
    if not (named or lines):
        _check_unnamed(masks)
        unnamed = sorted(found if is_coloured or _are_spread(found) else found - {WHITE})
        named = {value: str(_source_id(value, is_coloured)) for value in unnamed}
    if not is_coloured:
        named = {WHITE: None} | named
    for mask, own in values.items():
        if mask.is_lossy and WHITE in own and named.get(WHITE) is None:
            raise DataError(
                f"{mask.example}: its mask is lossy, like a JPEG, among masks of more classes than "
                "black and white. Export it again as PNG."
            )
        if unknown := [value for value in own if value not in named]:
            shown = _source_id(unknown[0], is_coloured)
            raise DataError(
                f"{mask.example}: its mask has the value {shown}, which has no name. Name every "
                f"value in a file for {option('classes')}, with lines such as `{shown},road` or "
                f"`{shown},ignore`. If smooth resizing blended the classes, export the masks again."
            )
    source_ids: dict[str, int | str] = {}
    for value, name in named.items() if is_coloured else sorted(named.items()):
        if name is not None:
            source_ids.setdefault(name, _source_id(value, is_coloured))
    return MaskClasses(source_ids, {m: tuple(map(named.get, own)) for m, own in values.items()})


def _go_by_colour(masks: Collection[MaskValues], legend: Legend) -> bool:
    """A palette's indices are the classes, unless each file has a palette of its own."""
    colours = defaultdict(set)
    for mask in masks:
        for number, colour in zip(mask.numbers, mask.colours, strict=False):
            colours[number].add(colour)
    is_named = all(colour in legend.by_colour for mask in masks for colour in _colours(mask))
    is_mixed = any(len(each) > 1 for each in colours.values())
    return bool(legend.by_colour and is_named) or is_mixed or not all(m.numbers for m in masks)


def _colours(mask: MaskValues) -> tuple[int, ...]:
    return mask.colours or tuple(number * GREY for number in mask.numbers)


def _are_black_and_white(
    masks: Collection[MaskValues], found: set[int], named: dict[int, str | None]
) -> bool:
    is_open = len(named) <= 2 and None not in named.values() and max(found, default=0) >= 128
    grey = [mask for mask in masks if {*mask.numbers} - {0, WHITE}]
    return is_open and all(mask.is_soft for mask in grey)


def _are_spread(levels: set[int]) -> bool:
    """Whether a few classes have even steps from black to white, such as 0, 128 and 255."""
    steps = len(levels) - 1
    return 1 < steps < _MAX_STEPS and all(
        abs(level - n * WHITE / steps) <= 1 for n, level in enumerate(sorted(levels))
    )


def _two_names(names: Sequence[str]) -> tuple[str, str]:
    return names[0] if names[1:] else BACKGROUND, names[-1] if names else "foreground"


def _check_unnamed(masks: Collection[MaskValues]) -> None:
    """Stops where only names could show what the values are."""
    if blended := next((mask for mask in masks if mask.is_blended or mask.is_lossy), None):
        raise DataError(
            f"{blended.example}: its mask has blended edges, and the masks have more classes than "
            "black and white. Export them again as PNG, with one value for each class. If each "
            f"value is a class, name them all with {option('classes')}."
        )
    kinds = {tuple(n for n in mask.numbers if n): mask.example for mask in masks}
    if kinds.keys() - {()} == {(1,), (WHITE,)}:
        raise DataError(
            f"{kinds[1,]}: its mask has 0 and 1, and that of {kinds[WHITE,]} has 0 and 255, which "
            f"could be the same class or pixels to ignore. Give {option('classes')} a file with "
            "the lines `0,background`, `1,object`, and `255,object` or `255,ignore`."
        )


def _source_id(value: int, is_colour: bool) -> int | str:
    return f"#{value:06x}" if is_colour else value
