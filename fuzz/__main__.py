"""Fuzzes each target in turn, and says how much work each of its checks got."""

import subprocess
import sys
from pathlib import Path

import click

from fuzz.targets import MODULES


@click.command()
@click.argument("targets", nargs=-1, type=click.Choice(list(MODULES)))
@click.option("--seconds", type=click.IntRange(1), default=600, help="Of CPU, for each target.")
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    default="out/fuzz",
    help="Keeps each target's corpus, log and findings.",
)
def main(targets: tuple[str, ...], seconds: int, out: Path) -> None:
    """Fuzz TARGETS, or all of them. The exit status is 1 after a crash or a hang."""
    passed = [_fuzz(name, seconds, out / name) for name in targets or MODULES]
    sys.exit(not all(passed))


def _fuzz(name: str, seconds: int, folder: Path) -> bool:
    folder.mkdir(parents=True, exist_ok=True)
    log = folder / "log.txt"
    print(name, flush=True)
    with log.open("wb") as stream:
        command = [sys.executable, "-m", "fuzz.engine", name, str(seconds), str(folder)]
        status = subprocess.run(command, stderr=stream, check=False).returncode
    if status:
        print(f"{name} FAILED. The tracebacks are in {log}.", flush=True)
    return not status


if __name__ == "__main__":
    main()
