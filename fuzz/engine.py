"""Runs one check under atheris. Checks that shared a run would starve each other of inputs."""

import importlib
import os
import re
import signal
import sys
import time
import traceback
import warnings
from pathlib import Path
from typing import NoReturn

import atheris

from fuzz.targets import Check, name_of

_HANG_CPU_SECONDS = 10
_MAX_INPUT_BYTES = 4096
_CHECKOUT = Path(__file__).parents[1]
_UNTRACED = [
    # Atheris never frees what a traced comparison returns, and these return whole arrays.
    "tfrecord_kit.format.salvage.headers",
    # Numba can't compile traced code.
    "tfrecord_kit.images.jpeg.markers",
    *(
        ".".join(path.relative_to(_CHECKOUT).with_suffix("").parts)
        for path in _CHECKOUT.glob("tfrecord_kit/**/*.py")
        if re.search(r"^@(kernel|subroutine|inlined|intrinsic)", path.read_text(), re.MULTILINE)
    ),
]


class Hang(BaseException):
    """Not an Exception, so that no parser can take it for bad input."""


def _raise_hang(*_: object) -> NoReturn:
    raise Hang(f"one input took {_HANG_CPU_SECONDS} s of CPU")


class Campaign:
    """Goes on after a finding. Its clock is the CPU's, so a busy machine gets as much done."""

    def __init__(self, check: Check, seconds: int, folder: Path) -> None:
        from tfrecord_kit.errors import DataError, OptionError  # Late, so that it is traced.

        self._check, self._folder, self._refusals = check, folder, (DataError, OptionError)
        self._end = time.process_time() + seconds
        self._runs = 0
        self._findings: dict[tuple[object, ...], str] = {}

    def __call__(self, data: bytes) -> None:
        if time.process_time() > self._end:
            self._finish()
        signal.setitimer(signal.ITIMER_PROF, _HANG_CPU_SECONDS)
        try:
            self._check(data, self._folder / "files")
        except self._refusals:
            pass
        except (Exception, Hang) as error:
            self._keep(error, data)
        signal.setitimer(signal.ITIMER_PROF, 0)
        self._runs += 1

    def _keep(self, error: BaseException, data: bytes) -> None:
        last = traceback.extract_tb(error.__traceback__)[-1]
        if (kind := (type(error), last.filename, last.lineno)) not in self._findings:
            path = self._folder / f"finding-{len(self._findings)}"
            path.write_bytes(data)
            self._findings[kind] = f"{path}: {error!r:.200} at {last.filename}:{last.lineno}"
            traceback.print_exception(error)
            print(self._findings[kind], flush=True)

    def _finish(self) -> NoReturn:
        name, findings = name_of(self._check), len(self._findings)
        print(f"{name}: {self._runs:,} inputs, {findings} findings", flush=True)
        os._exit(bool(self._findings))  # Atheris has no other way out.


def main(module_name: str, name: str, seconds: int, folder: Path) -> None:
    os.environ.update(NUMBA_BOUNDSCHECK="1", NUMBA_CACHE_DIR=str(folder / "kernels"))
    warnings.simplefilter("ignore")
    corpus, files, words = folder / "corpus", folder / "files", folder / "words.dict"
    corpus.mkdir(exist_ok=True)
    files.mkdir(exist_ok=True)
    with atheris.instrument_imports(include=["tfrecord_kit", "pipelines"], exclude=_UNTRACED):
        module = importlib.import_module(module_name)
        check = next(check for check in module.CHECKS if name_of(check) == name)
        for number, seed in enumerate(module.CHECKS[check]):
            # A seed must be accepted. It also brings in late imports, and compiles kernels.
            check(seed, files)
            (corpus / f"seed-{number}").write_bytes(seed)
    escaped = ("".join(f"\\x{b:02x}" for b in word) for word in module.WORDS)
    words.write_text("".join(f'"{word}"\n' for word in escaped))
    signal.signal(signal.SIGPROF, _raise_hang)
    options = {
        "max_len": _MAX_INPUT_BYTES,
        "rss_limit_mb": 3000,
        "timeout": 300,
        "dict": words,
        "artifact_prefix": f"{folder}/",
    }
    flags = [f"-{option}={value}" for option, value in options.items()]
    atheris.Setup([sys.argv[0], *flags, str(corpus)], Campaign(check, seconds, folder))
    atheris.Fuzz()


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]), Path(sys.argv[4]))
