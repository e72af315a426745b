"""Fuzzes each target in turn, and says how much work each really got."""

import re
import resource
import subprocess
import sys
from pathlib import Path

import click

from fuzz.targets import NAMES


@click.command()
@click.argument("targets", nargs=-1, type=click.Choice(NAMES))
@click.option("--seconds", type=click.IntRange(1), default=600, help="For each target.")
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    default="out/fuzz",
    help="Keeps each target's corpus, log and findings.",
)
def main(targets: tuple[str, ...], seconds: int, out: Path) -> None:
    """Fuzz TARGETS, or all of them. The exit status is 1 after a crash or a hang."""
    passed = [_fuzz(name, seconds, out / name) for name in targets or NAMES]
    sys.exit(not all(passed))


def _fuzz(name: str, seconds: int, folder: Path) -> bool:
    folder.mkdir(parents=True, exist_ok=True)
    log, before = folder / "log.txt", _children_cpu_seconds()
    with log.open("wb") as stream:
        command = [sys.executable, "-m", "fuzz.engine", name, str(seconds), str(folder)]
        status = subprocess.run(command, stdout=stream, stderr=stream, check=False).returncode
    text = log.read_text(errors="replace")
    if status:
        print(f"{name}: FAILED. The end of {log}:", *text.splitlines()[-40:], sep="\n")
        return False
    executions = int(re.findall(r"number_of_executed_units: (\d+)", text)[-1])
    cpu_seconds = _children_cpu_seconds() - before
    print(f"{name}: {executions:,} runs in {cpu_seconds:.0f} s of CPU, with no crash or hang")
    return True


def _children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


if __name__ == "__main__":
    main()
