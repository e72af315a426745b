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


@click.command(epilog=f"The checks are {', '.join(_MODULE_OF)}.")
@click.argument("checks", nargs=-1)
@click.option(
    "--seconds",
    type=click.IntRange(1),
    default=600,
    help="Of CPU, for each check. Importing and compiling come on top.",
)
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    default="out/fuzz",
    help="Keeps each check's corpus, log and findings.",
)
def main(checks: tuple[str, ...], seconds: int, out: Path) -> None:
    """Fuzz CHECKS, or all of them. The exit status is 1 after a crash or a hang.

    Checks joined by a plus, as in legend+slices, share their time, and each gets every input.
    """
    if unknown := {name for each in checks for name in each.split("+")} - _MODULE_OF.keys():
        raise click.BadParameter(f"there is no check {min(unknown)!r}.", param_hint="CHECKS")
    with ThreadPoolExecutor(usable_cores()) as pool:
        passed = list(pool.map(lambda name: _fuzz(name, seconds, out / name), checks or _MODULE_OF))
    sys.exit(not all(passed))


def _fuzz(name: str, seconds: int, folder: Path) -> bool:
    folder.mkdir(parents=True, exist_ok=True)
    log = folder / "log.txt"
    with log.open("wb") as stream:
        checks = (f"{_MODULE_OF[each]}:{each}" for each in name.split("+"))
        command = [sys.executable, "-m", "fuzz.engine", str(seconds), str(folder), *checks]
        status = subprocess.run(command, stderr=stream, check=False).returncode
    if status:
        print(f"{name} FAILED. The tracebacks are in {log}.", flush=True)
    return not status


if __name__ == "__main__":
    main()
