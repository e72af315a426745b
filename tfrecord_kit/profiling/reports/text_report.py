"""A profile as lines for a terminal."""

import textwrap
from collections.abc import Iterator
from functools import partial

from tfrecord_kit.common.text import format_bytes, printable
from tfrecord_kit.profiling.reports.wording import figure
from tfrecord_kit.profiling.results import (
    Experiment,
    Findings,
    Plan,
    ReaderComparison,
    StageFigures,
)

COLUMNS = ("stage", "images/s", "spread", "own CPU ms", "cores", "share of the limit")
_BAR_WIDTH = 20


def _wrapped(width: int, text: str, first: str = "") -> list[str]:
    return textwrap.wrap(
        printable(text),
        width,
        initial_indent=first,
        subsequent_indent=" " * len(first),
        break_long_words=False,
        break_on_hyphens=False,
    )


def lines(profile: Findings, width: int = 100) -> Iterator[str]:
    wrapped = partial(_wrapped, width)
    yield from (printable(title(profile)), "", *wrapped(profile.verdict))
    if profile.plan.changes:
        yield from ("", *wrapped(f"Plan: {plan_summary(profile)}"))
    for number, change in enumerate(profile.plan.changes, 1):
        yield from wrapped(change.change, f"  {number}. ")
        yield printable(f"{'':5}{change.how}")  # Never wrapped: it is there to be copied.
        yield from wrapped(f"Cost: {change.cost}.", " " * 5)
    yield from ("", *_table(profile), "")
    yield "   ".join(f"{name} {value}" for name, value in overall(profile))
    if profile.our_reader:
        yield from ("", *wrapped(reader_summary(profile, profile.our_reader)))
        yield printable(f"  {profile.our_reader.call}")
    planned = [change.change for change in profile.plan.changes]
    for heading, tried in experiments(profile):
        yield from ("", f"{heading}:")
        for each in tried:
            yield from wrapped(f"{each.change} {speedup_range(each)}", f"{speedup(each):>7}  ")
            if tried is profile.advice and each.change not in planned:
                yield printable(f"{'':9}{each.how}")
                yield from wrapped(f"Cost: {each.cost}.", " " * 9)
    for heading, texts in remarks(profile):
        yield from ("", f"{heading}:")
        for text in texts:
            yield from wrapped(text, "  - ")


def experiments(profile: Findings) -> list[tuple[str, tuple[Experiment, ...]]]:
    no_gain = "Tried, with no gain beyond the noise"
    groups = {"Each change alone": profile.advice, no_gain: profile.no_gain}
    return [(heading, tried) for heading, tried in groups.items() if tried]


def plan_summary(profile: Findings) -> str:
    plan = profile.plan
    count = len(plan.changes)
    changes = "this change" if count == 1 else f"these {count} changes together"
    return f"{speedup(plan)} as fast, measured with {changes}."


def reader_summary(profile: Findings, reader: ReaderComparison) -> str:
    left_out = f"It leaves out {', '.join(reader.leaves_out)}. " if reader.leaves_out else ""
    return (
        f"For comparison, our reader gives {figure(reader.images_per_s)} images/s from the same "
        f"files at the same size, which is {reader.images_per_s / profile.images_per_s:.1f}× your "
        f"rate. {left_out}It crops to that size, and never stretches."
    )


def cells(stage: StageFigures) -> list[str]:
    """All columns but the bar."""
    return [
        printable(stage.name),
        figure(stage.images_per_s),
        f"±{stage.spread:.0%}",
        f"{stage.cpu_ms_per_image:,.3f}",
        f"{stage.cores_in_use:.1f}",
    ]


def share_label(stage: StageFigures) -> str:
    return "first epoch only" if stage.first_epoch_only else f"{stage.share:.0%}"


def overall(profile: Findings) -> list[tuple[str, str]]:
    figures = [("rate", f"{figure(profile.images_per_s)} images/s ±{profile.spread:.0%}")]
    if profile.megabytes_per_s:
        figures.append(("reading", f"{figure(profile.megabytes_per_s)} MB/s"))
    if profile.first_batch_s is not None:
        figures.append(("first batch", f"{profile.first_batch_s:.2f} s"))
    return [*figures, ("peak memory", format_bytes(profile.peak_memory_bytes))]


def title(profile: Findings) -> str:
    return f"{profile.source}, on the {profile.engine} engine" if profile.engine else profile.source


def speedup(measured: Experiment | Plan) -> str:
    return f"{measured.speedup:.{2 if measured.speedup < 10 else 1}f}×"


def speedup_range(experiment: Experiment) -> str:
    least, most = experiment.speedup_range
    return "(one round)" if least == most else f"({least:.2f}× to {most:.2f}×)"


def remarks(profile: Findings) -> list[tuple[str, list[str]]]:
    groups = {
        "Hints, not measured": [hint.text for hint in profile.hints if not hint.measured],
        "Measured, though not a matter of rate": [h.text for h in profile.hints if h.measured],
        "Notes": list(profile.notes),
    }
    return [(heading, texts) for heading, texts in groups.items() if texts]


def _table(profile: Findings) -> Iterator[str]:
    rows = [list(COLUMNS[:-1]), *map(cells, profile.stages)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    bars = [COLUMNS[-1]]
    for stage in profile.stages:
        bar = f"{'█' * round(stage.share * _BAR_WIDTH)} {share_label(stage)}".strip()
        bars.append(f"{bar}  ← bottleneck" if stage.name == profile.bottleneck else bar)
    for (name, *numbers), bar in zip(rows, bars, strict=True):
        right = (cell.rjust(width) for cell, width in zip(numbers, widths[1:], strict=True))
        yield "  ".join((name.ljust(widths[0]), *right, bar))
