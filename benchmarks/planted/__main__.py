"""python -m benchmarks.planted [CASE...]"""

import json
import sys
from pathlib import Path

import click

from benchmarks.harness.context import BenchmarkError, run
from benchmarks.harness.environments import jax_stack_python
from benchmarks.planted import report
from benchmarks.planted.cases import CASES
from tfrecord_kit.cli.output import remark


@click.command()
@click.argument("names", metavar="[CASE]...", nargs=-1, type=click.Choice(list(CASES)))
@click.option("--runs", type=click.IntRange(1), default=1, help="Of each case.  [default: 1]")
@click.option("--results", type=Path, default="out/planted.jsonl", help="Each run is appended.")
@click.option("--show", is_flag=True, help="Run nothing, and score the latest runs of each case.")
def main(names: tuple[str, ...], runs: int, results: Path, show: bool) -> None:
    """Scores the profiler on planted bottlenecks, and exits 1 if it misses a condition."""
    names = names or tuple(CASES)
    results.parent.mkdir(parents=True, exist_ok=True)
    results.touch()
    failed = [] if show else [name for name in names * runs if not _ran(name, results)]
    stored = [json.loads(line) for line in results.read_text().splitlines()]
    latest = []
    for name in (name for name in names if name not in failed):
        # A line with no plan is from a version that scored something else.
        latest += [row for row in stored if row["case"] == name and "plan" in row][-runs:]
    verdicts = report.verdicts(latest)
    if absent := [name for name in names if all(row["case"] != name for row in latest)]:
        verdicts.append((False, f"No result for {', '.join(absent)}."))
    click.echo("\n".join(report.table(latest)) + "\n")
    for is_met, text in verdicts:
        click.echo(f"- {'Met' if is_met else 'NOT MET'}. {text}")
    raise SystemExit(not all(is_met for is_met, _ in verdicts))


def _ran(name: str, results: Path) -> bool:
    """In a process of its own, so that no case inherits another's threads or memory."""
    remark(name)
    try:
        python = jax_stack_python() if CASES[name].module == "torch_cases" else sys.executable
        run(python, "-m", "benchmarks.planted.scoring", name, results.absolute())
    except BenchmarkError as error:
        remark(str(error))
        return False
    return True


if __name__ == "__main__":
    main()
