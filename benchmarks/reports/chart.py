"""A panel of bars for each row that sets us against a peer. Longer is always faster."""

import textwrap
from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.harness.samples import median
from benchmarks.harness.targets import Speedup, format_figure, is_rate
from benchmarks.reports.results import Result

_OURS, _PEER = "#1a66c2", "#b4bac2"
# Text stays text, and the same results give the same file.
_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "", "text.parse_math": False, "font.size": 9}


def draw_chart(results: Sequence[Result], path: Path) -> bool:
    """Draws nothing, and returns False, if no row has a peer."""
    races = [result for result in results if _has_a_peer(result)]
    if not races:
        return False
    pairs = [races[first : first + 2] for first in range(0, len(races), 2)]
    bars = [max(len(race.samples) for race in pair) for pair in pairs]
    with matplotlib.rc_context(_STYLE):
        figure = Figure(
            figsize=(11, 0.4 + 0.5 * len(pairs) + 0.24 * sum(bars)), layout="constrained"
        )
        grid = figure.add_gridspec(len(pairs), 2, height_ratios=bars, hspace=0.08)
        for position, race in enumerate(races):
            _draw_panel(figure.add_subplot(grid[position]), race, bars[position // 2])
        figure.supxlabel(
            "Longer is faster. Bars are medians; lines run from the slowest turn to the fastest.",
            fontsize=8,
            color="#555555",
        )
        figure.savefig(path, metadata={"Date": None, "Creator": None})
    return True


def _has_a_peer(result: Result) -> bool:
    return any(
        isinstance(target, Speedup) and _is_ours(target.of) and not _is_ours(target.rivals[0])
        for target in result.row.targets
    )


def _is_ours(contender: str) -> bool:
    return contender.startswith("ours")


def _draw_panel(axes: Axes, race: Result, most_bars: int) -> None:
    power = 1 if is_rate(race.row.unit) else -1
    longest = 0.0
    for place, (name, turns) in enumerate(race.samples.items()):
        speeds = [turn.value**power for turn in turns]
        longest = max(longest, *speeds)
        axes.barh(place, median(turns) ** power, color=_OURS if _is_ours(name) else _PEER)
        axes.hlines(place, min(speeds), max(speeds), color="black", linewidth=0.8)
        label = format_figure(median(turns), race.row.unit)
        if race.row.unit == "s" and turns[0].images:  # The bar shows a speed, so say it first.
            label = f"{format_figure(turns[0].images / median(turns), 'images/s')} ({label})"
        axes.annotate(
            label, (max(speeds), place), xytext=(4, 0), textcoords="offset points", va="center"
        )
    axes.set_title(textwrap.fill(race.row.title, 58), loc="left", fontsize=9, fontweight="bold")
    axes.set_yticks(range(len(race.samples)), list(race.samples))
    axes.set(xticks=[], xlim=(0, longest * 1.6), ylim=(most_bars - 0.5, -0.5))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
