"""python -m benchmarks.planted [CASE...]"""

import json
import statistics
from pathlib import Path
from typing import Any

import click

from tfrecord_kit.cli.loading import load_tensorflow
from tfrecord_kit.cli.output import remark, show_table

_HEADER = ("case", "named", "rate: median", "within 15%", "top advice", "stated", "applied", "met")


@click.command()
@click.argument("names", metavar="[CASE]...", nargs=-1)
@click.option("--runs", type=click.IntRange(1), default=10, show_default=True)
@click.option("--advice-runs", type=click.IntRange(0), default=1, help="Of those, with advice.")
@click.option("--seconds", default=2.0, show_default=True, help="For a run without advice.")
@click.option("--results", type=Path, default="out/planted.jsonl", help="Each case is appended.")
@click.option("--show", is_flag=True, help="Run nothing, and show the results so far.")
def main(names: tuple[str, ...], results: Path, show: bool, **settings: Any) -> None:
    """Scores the profiler on planted bottlenecks, and exits 1 if a case falls short."""
    if not show:
        _run(names, results, settings)
    latest = {row["case"]: row for row in map(json.loads, results.read_text().splitlines())}
    rows = [summary(row) for name, row in latest.items() if name in names or not names]
    show_table(_HEADER, rows, align="<>>><")
    raise SystemExit(any(row[-1] != "yes" for row in rows))


def _run(names: tuple[str, ...], results: Path, settings: dict[str, Any]) -> None:
    load_tensorflow("This benchmark")
    from benchmarks.planted.cases import CASES
    from benchmarks.planted.scoring import run_case

    cases = {case.name: case for case in CASES}
    if unknown := set(names) - set(cases):
        raise click.UsageError(f"No case {min(unknown)}. There are: {', '.join(cases)}.")
    results.parent.mkdir(parents=True, exist_ok=True)
    for name in names or cases:
        remark(name)
        row = run_case(cases[name], **settings)
        with results.open("a") as stream:
            stream.write(json.dumps(row) + "\n")


def summary(row: dict[str, Any]) -> list[str]:
    runs = row["runs"]
    errors = [run["images_per_s"] / run["plain_images_per_s"] - 1 for run in runs]
    advice = [run["advice"] for run in runs if run.get("advice")]
    right = sum(run["named"] == row["planted"] for run in runs)
    error = statistics.median(errors)
    close = f"{sum(abs(each) <= 0.15 for each in errors)}/{len(runs)}"
    missed = ["rate"] * (abs(error) > 0.15)
    if row["planted"] is None:
        named, kinds = "", f"in {len(advice)} of {len(runs)} runs"
        missed += ["advice"] * bool(advice)
    else:
        named, kinds = f"{right}/{len(runs)}", ", ".join(each["kind"] for each in advice) or "none"
        missed += ["stage"] * (right < 0.9 * len(runs))
        missed += ["gain"] * any(abs((a["real"] or 0) / a["stated"] - 1) > 0.3 for a in advice)
    stated, real = (", ".join(f"{a[key] or 0:.2f}×" for a in advice) for key in ("stated", "real"))
    met = f"no: {', '.join(missed)}" if missed else "yes"
    return [row["case"], named, f"{error:+.0%}", close, kinds, stated, real, met]


if __name__ == "__main__":
    main()
