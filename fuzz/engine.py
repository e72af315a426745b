"""Runs a check under atheris, or several that each get every input."""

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

    def __init__(self, checks: list[Check], seconds: int, folder: Path) -> None:
        from tfrecord_kit.errors import DataError, OptionError  # Late, so that it is traced.

        self._folder, self._refusals = folder, (DataError, OptionError)
        self._seconds_in = dict.fromkeys(checks, 0.0)
        self._end = time.process_time() + seconds
        self._runs = 0
        self._findings: dict[tuple[object, ...], str] = {}
        print(f"{folder.name}: began after {time.process_time():.0f} s of CPU", flush=True)

    def __call__(self, data: bytes) -> None:
        for check in self._seconds_in:
            if (start := time.process_time()) > self._end:
                self._finish()
            signal.setitimer(signal.ITIMER_PROF, _HANG_CPU_SECONDS)
            try:
                check(data, self._folder / "files" / name_of(check))
            except self._refusals:
                pass
            except (Exception, Hang) as error:
                self._keep(error, data)
            signal.setitimer(signal.ITIMER_PROF, 0)
            self._seconds_in[check] += time.process_time() - start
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
        name, findings = self._folder.name, len(self._findings)
        times = ", ".join(f"{s:.0f} s in {name_of(c)}" for c, s in self._seconds_in.items())
        print(f"{name}: {self._runs:,} inputs, {findings} findings ({times})", flush=True)
        os._exit(bool(self._findings))  # Atheris has no other way out.


def main(seconds: int, folder: Path, names: list[str]) -> None:
    """A name is a module's and a check's, with a colon between them."""
    os.environ.update(NUMBA_BOUNDSCHECK="1", NUMBA_CACHE_DIR=str(folder / "kernels"))
    warnings.simplefilter("ignore")
    corpus, dictionary = folder / "corpus", folder / "words.dict"
    corpus.mkdir(exist_ok=True)
    checks, words = [], []
    with atheris.instrument_imports(include=["tfrecord_kit", "pipelines"], exclude=_UNTRACED):
        for module_name, name in (each.split(":") for each in names):
            module = importlib.import_module(module_name)
            checks.append(check := next(c for c in module.CHECKS if name_of(c) == name))
            words += module.WORDS
            (files := folder / "files" / name).mkdir(parents=True, exist_ok=True)
            for number, seed in enumerate(module.CHECKS[check]):
                # A seed must be accepted. It also brings in late imports, and compiles kernels.
                check(seed, files)
                (corpus / f"seed-{name}-{number}").write_bytes(seed)
    escaped = ("".join(f"\\x{b:02x}" for b in word) for word in dict.fromkeys(words))
    dictionary.write_text("".join(f'"{word}"\n' for word in escaped))
    signal.signal(signal.SIGPROF, _raise_hang)
    options = {
        "max_len": _MAX_INPUT_BYTES,
        "rss_limit_mb": 3000,
        "timeout": 300,
        "dict": dictionary,
        "artifact_prefix": f"{folder}/",
    }
    flags = [f"-{option}={value}" for option, value in options.items()]
    atheris.Setup([sys.argv[0], *flags, str(corpus)], Campaign(checks, seconds, folder))
    atheris.Fuzz()


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
