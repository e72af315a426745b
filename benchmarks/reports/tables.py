"""The two tables that a run prints: every measurement, and each row against its targets."""

from collections.abc import Iterator, Sequence

from benchmarks.harness.samples import median, spread
from benchmarks.harness.targets import format_figure
from benchmarks.reports.results import Result
from tfrecord_kit.cli.output import show, show_table
from tfrecord_kit.common.text import format_bytes

_MEASUREMENTS = (
    *("row", "contender", "median", "spread", "turns", "images"),
    *("CPU time", "cores busy", "peak memory", "largest process"),
)
_TARGETS = ("row", "what", "measured", "target", "aim", "verdict")


def print_tables(results: Sequence[Result]) -> None:
    show_table(_MEASUREMENTS, _measurement_lines(results), align="<<")
    if targets := list(_target_lines(results)):
        show()
        show_table(_TARGETS, targets, align="<<>>><")


def _measurement_lines(results: Sequence[Result]) -> Iterator[list[str]]:
    for result in results:
        for position, (name, turns) in enumerate(result.samples.items()):
            cpu_seconds = median(turns, "cpu_seconds")
            yield [
                "" if position else result.row.name,
                name,
                format_figure(median(turns), result.row.unit),
                f"{spread(turns):.0%}" if len(turns) > 1 else "",
                str(len(turns)),
                "" if turns[0].images is None else f"{median(turns, 'images'):,.0f}",
                format_figure(cpu_seconds, "s"),
                f"{cpu_seconds / median(turns, 'seconds'):.1f}",
                format_bytes(max(turn.peak_bytes for turn in turns)),
                format_bytes(max(turn.largest_process_bytes for turn in turns)),
            ]


def _target_lines(results: Sequence[Result]) -> Iterator[list[str]]:
    words = {True: "met", False: "MISSED", None: ""}
    for result in results:
        for position, verdict in enumerate(result.verdicts):
            name = "" if position else result.row.name
            figures = verdict.measured, verdict.target, verdict.aim
            yield [name, verdict.claim, *figures, words[verdict.met]]
