"""A panel of bars for each row that sets us against a peer. Longer is always faster."""

import math
from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.results import Result
from benchmarks.samples import median
from benchmarks.targets import Speedup, format_figure, is_rate

_OURS, _PEER = "#1a66c2", "#b4bac2"
# Text stays text, and the same results give the same file.
_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "", "text.parse_math": False, "font.size": 9}


def draw_chart(results: Sequence[Result], path: Path) -> bool:
    """Draws nothing, and returns False, if no row has a peer."""
    races = [r for r in results if any(isinstance(t, Speedup) for t in r.row.targets)]
    if not races:
        return False
    lines = math.ceil(len(races) / 2)
    most_bars = max(len(race.samples) for race in races)
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(10, 0.4 + lines * (0.45 + 0.22 * most_bars)), layout="constrained")
        for position, race in enumerate(races, start=1):
            _draw_panel(figure.add_subplot(lines, 2, position), race, most_bars)
        figure.supxlabel(
            "Longer is faster. Bars are medians; lines run from the slowest turn to the fastest.",
            fontsize=8,
            color="#555555",
        )
        figure.savefig(path, metadata={"Date": None, "Creator": None})
    return True


def _draw_panel(axes: Axes, race: Result, most_bars: int) -> None:
    power = 1 if is_rate(race.row.unit) else -1
    longest = 0.0
    for place, (name, turns) in enumerate(race.samples.items()):
        speeds = [turn.value**power for turn in turns]
        longest = max(longest, *speeds)
        axes.barh(place, median(turns) ** power, color=_OURS if name.startswith("ours") else _PEER)
        axes.hlines(place, min(speeds), max(speeds), color="black", linewidth=0.8)
        label = format_figure(median(turns), race.row.unit)
        axes.annotate(
            label, (max(speeds), place), xytext=(4, 0), textcoords="offset points", va="center"
        )
    axes.set_title(race.row.title, loc="left", fontsize=9, fontweight="bold")
    axes.set_yticks(range(len(race.samples)), list(race.samples))
    axes.set(xticks=[], xlim=(0, longest * 1.45), ylim=(most_bars - 0.5, -0.5))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
