"""The manual's table: a line for each of our contenders, with its peers beside it."""

import re
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.harness.context import BenchmarkError
from benchmarks.harness.samples import Sample, median, spread
from benchmarks.harness.targets import Limit, format_figure, speedup
from benchmarks.reports.results import Result
from tfrecord_kit.common.text import format_bytes

_GENERATED = re.compile(r"(?<=<!-- results -->\n).*(?=<!-- end of results -->)", re.DOTALL)
_HEADER = ("row", "contender", "median, peak memory", "times as fast as")
_ON_EVERY_LINE = ("value", "peak_bytes")


def update_manual(results: Sequence[Result], page: Path) -> None:
    """Rewrites what stands between the page's two markers."""
    text = page.read_text(encoding="utf-8")
    if not _GENERATED.search(text):
        raise BenchmarkError(f"{page} lacks <!-- results --> or <!-- end of results -->.")
    lines = [_HEADER, ["---"] * len(_HEADER), *(line for r in results for line in _lines(r))]
    table = "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
    block = "\n\n".join([*_conditions(results), table])
    page.write_text(_GENERATED.sub(lambda _: f"\n{block}\n\n", text), encoding="utf-8")


def _conditions(results: Sequence[Result]) -> Iterator[str]:
    """The day and the machine of most rows, and then of any that ran apart from those."""
    rows_under = defaultdict(list)
    for result in results:
        rows_under[f"on {result.day}: {result.machine}"].append(f"`{result.row.name}`")
    usual, *others = sorted(rows_under, key=lambda conditions: -len(rows_under[conditions]))
    apart = (f"{', '.join(rows_under[conditions])} ran {conditions}." for conditions in others)
    for sentence in (f"Measured {usual}.", *apart):
        yield textwrap.fill(sentence, 100, break_on_hyphens=False)


def _lines(result: Result) -> Iterator[list[str]]:
    """The row's targets say which contenders are ours, and what each is to be compared with."""
    row, samples = result.row, result.samples
    further: dict[str, list[str]] = defaultdict(list)
    rivals: dict[str, list[str]] = defaultdict(list)
    for target in row.targets:
        if not isinstance(target, Limit):
            rivals[target.of] += [name for name in target.rivals if name in samples]
        elif target.figure not in _ON_EVERY_LINE and (verdict := target.judge(samples, row.unit)):
            further[target.of].append(f"{target.figure_name} {verdict.measured}")
    ours = [name for name in samples if not row.targets or name in {t.of for t in row.targets}]
    title, shown = f"{row.title} (`{row.name}`)", set(ours)
    for name in ours:
        ratios = {rival: speedup(samples[name], samples[rival], row.unit) for rival in rivals[name]}
        comparisons = [
            f"**{ratios[rival]:.2f}×** {rival}"
            + ("" if rival in shown else f" ({_figures(samples[rival], row.unit)})")
            for rival in sorted(ratios, key=ratios.__getitem__)
        ]
        shown.update(ratios)
        figures = ", ".join([_figures(samples[name], row.unit), *further[name]])
        yield [title, name, figures, "; ".join(comparisons)]
        title = ""


def _figures(turns: Sequence[Sample], unit: str) -> str:
    figure = format_figure(median(turns), unit).replace(" images/s", "/s")
    if len(turns) > 1:
        figure += f" ±{spread(turns) / 2:.0%}"
    memory = format_bytes(max(turn.peak_bytes for turn in turns))
    return figure if unit == "bytes" else f"{figure}, {memory}"
