"""The command line: chooses rows, runs them, and reports."""

import signal
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import click

from benchmarks.harness.context import CHECKOUT, BenchmarkError, Context
from benchmarks.harness.rounds import Row, measure
from benchmarks.reports import manual, results, tables
from benchmarks.rows import all_rows
from tfrecord_kit.cli.output import remark, show_table

_FOLDER = click.Path(file_okay=False, resolve_path=True, path_type=Path)
_MANUAL = CHECKOUT / "docs" / "benchmarks.md"


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("names", metavar="[ROW]...", nargs=-1)
@click.option("--repeats", type=click.IntRange(1), default=3, help="Turns per contender (3).")
@click.option("--seconds", type=click.FloatRange(0.05), default=3.0, help="A reader's turn (3).")
@click.option("--only", metavar="CONTENDER", multiple=True, help="Run just these; saves nothing.")
@click.option("--smoke", is_flag=True, help="One tiny turn each, to see that the rows run.")
@click.option(
    "--data",
    type=_FOLDER,
    default=CHECKOUT.parent / "shared" / "data",
    help="The real data (../shared/data).",
)
@click.option(
    "--out",
    type=_FOLDER,
    default=CHECKOUT / "out" / "bench",
    help="Prepared data and results (out/bench).",
)
@click.option("--list", "list_rows", is_flag=True, help="Name the rows and stop.")
@click.option("--saved", is_flag=True, help="Run nothing: report the results of earlier runs.")
@click.option("--docs", is_flag=True, help="Put all saved results in docs/benchmarks.md.")
def main(
    *,
    names: Sequence[str],
    repeats: int,
    seconds: float,
    only: Sequence[str],
    smoke: bool,
    data: Path,
    out: Path,
    list_rows: bool,
    saved: bool,
    docs: bool,
) -> None:
    """Measure tfrecord-kit beside its peers: every row, or those named.

    `read` names all the rows that start with `read-`. The exit status is 1 if a row couldn't be
    measured; a missed target is only shown.
    """
    rows = _rows_named(names)
    if list_rows:
        show_table(("row", "what"), [(row.name, row.title) for row in rows], align="<<")
        return
    if docs and (smoke or only):
        raise click.UsageError("--docs takes whole measurements: leave out --smoke and --only.")
    out = out / "smoke" if smoke else out
    context = Context(data=data, out=out, smoke=smoke, turn_seconds=0.2 if smoke else seconds)
    shown = results.load_saved(rows, out) if saved else _run(rows, context, repeats, only)
    if not shown:
        raise click.ClickException(f"No results{f' are saved in {out}' * saved}.")
    tables.print_tables(shown)
    if not only:
        _write_reports(out, docs=docs)
    if not saved and len(shown) < len(rows):
        failed = {row.name for row in rows} - {result.row.name for result in shown}
        raise click.ClickException(f"Not measured, as said above: {', '.join(sorted(failed))}.")


def _rows_named(names: Sequence[str]) -> list[Row]:
    rows = all_rows()
    chosen = {} if names else rows
    for name in names:
        group = {known: row for known, row in rows.items() if known.startswith(f"{name}-")}
        if name not in rows and not group:
            raise click.UsageError(f"No row is called {name!r}. There are: {', '.join(rows)}.")
        chosen |= {name: rows[name]} if name in rows else group
    return list(chosen.values())


def _run(
    rows: Sequence[Row], context: Context, repeats: int, only: Sequence[str]
) -> list[results.Result]:
    measured = []
    for row in rows:
        remark(f"{row.name}: {row.title}")
        started = time.perf_counter()
        turns = 1 if context.smoke else row.repeats or repeats
        try:
            measured.append(results.result_of(row, measure(row, context, repeats=turns, only=only)))
        except BenchmarkError as error:
            click.echo(f"  Error: {error}", err=True)
            continue
        if not only:
            results.save(measured[-1], context.out)
        remark(f"  took {time.perf_counter() - started:.0f} s")
    return measured


def _write_reports(out: Path, *, docs: bool) -> None:
    # Late: a child's peak memory can be told from ours only while we are small.
    from benchmarks.reports.chart import draw_chart

    rows = all_rows()
    merged = results.load_saved(rows.values(), out)
    results.write_merged(merged, out / "results.json")
    remark(f"Wrote {out / 'results.json'}")
    if draw_chart(merged, out / "chart.svg"):
        remark(f"Wrote {out / 'chart.svg'}")
    if docs:
        manual.update_manual(merged, _MANUAL)
        draw_chart(merged, _MANUAL.with_suffix(".svg"))
        missing = rows.keys() - {result.row.name for result in merged}
        remark(f"Wrote {_MANUAL}" + f", which lacks {', '.join(sorted(missing))}" * bool(missing))


if __name__ == "__main__":
    # Unwinding ends the contenders' processes.
    signal.signal(signal.SIGTERM, lambda number, _frame: sys.exit(128 + number))
    main(prog_name="python -m benchmarks")
