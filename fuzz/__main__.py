"""Fuzzes each check in a process of its own, one for each core at a time."""

import importlib
import pkgutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click

from fuzz import targets
from tfrecord_kit.common.machine import usable_cores

_MODULE_OF = {
    targets.name_of(check): module.name
    for module in pkgutil.iter_modules(targets.__path__, "fuzz.targets.")
    for check in importlib.import_module(module.name).CHECKS
}


@click.command()
@click.argument("checks", nargs=-1, type=click.Choice(list(_MODULE_OF)))
@click.option("--seconds", type=click.IntRange(1), default=600, help="Of CPU, for each check.")
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    default="out/fuzz",
    help="Keeps each check's corpus, log and findings.",
)
def main(checks: tuple[str, ...], seconds: int, out: Path) -> None:
    """Fuzz CHECKS, or all of them. The exit status is 1 after a crash or a hang."""
    with ThreadPoolExecutor(usable_cores()) as pool:
        passed = list(pool.map(lambda name: _fuzz(name, seconds, out / name), checks or _MODULE_OF))
    sys.exit(not all(passed))


def _fuzz(name: str, seconds: int, folder: Path) -> bool:
    folder.mkdir(parents=True, exist_ok=True)
    log = folder / "log.txt"
    with log.open("wb") as stream:
        arguments = [_MODULE_OF[name], name, str(seconds), str(folder)]
        command = [sys.executable, "-m", "fuzz.engine", *arguments]
        status = subprocess.run(command, stderr=stream, check=False).returncode
    if status:
        print(f"{name} FAILED. The tracebacks are in {log}.", flush=True)
    return not status


if __name__ == "__main__":
    main()
