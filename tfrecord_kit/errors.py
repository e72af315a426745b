"""The errors that users may meet. Each message gives the file, the cause and the fix."""

import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager

COMMAND_LINE = "TFRK_COMMAND_LINE"  # In the environment, so that worker processes see it.


class TfrecordKitError(Exception):
    """The base of every expected error: the data, the storage or the job is at fault."""


class DataError(TfrecordKitError):
    """A file or a dataset is missing, damaged or not what was asked for."""


class NoRecordsError(DataError):
    """A path holds no records at all, as against damaged ones."""


class StorageError(TfrecordKitError):
    """A disk or a bucket failed or refused."""


class OptionError(TfrecordKitError, ValueError):
    """An argument is wrong, whatever the data holds. The command line exits with status 2."""


class InstallError(TfrecordKitError, ImportError):
    """A package is missing or shadowed."""


class DataWarning(UserWarning):
    """Something was assumed of the data, or may be read wrongly. `tfrk` also puts it in --json."""


def missing_extra(cause: str, extra: str, *, remark: str = "") -> InstallError:
    """The error that gives the `pip install` line for one of our extras."""
    return InstallError(
        f"{cause}. In a checkout of tfrecord-kit, run:\n"
        f'pip install ".[{extra}]"{remark}\n'
        f'or, with its git URL: pip install "tfrecord-kit[{extra}] @ git+URL"'
    )


def option(name: str, value: object = None, *, python: str | None = None) -> str:
    """An option as the user would write it: `task="regression"`, or `--task regression` in `tfrk`.

    `python` is the argument's whole spelling, where it isn't named like the flag. Call this as
    the message is made, since a module's constant would keep the spelling of its first use.
    """
    if COMMAND_LINE not in os.environ:
        written = "" if value is None else f'"{value}"' if isinstance(value, str) else value
        return python or f"{name}={written}"
    flag = ("--no-" if value is False else "--") + name.replace("_", "-")
    return flag if value is None or isinstance(value, bool) else f"{flag} {shlex.quote(str(value))}"


def note_flag(flag: str) -> None:
    """Tells `command_takes` of a flag that only some commands have."""
    if COMMAND_LINE in os.environ:
        os.environ[COMMAND_LINE] += f" {flag}"


def command_takes(flag: str) -> bool:
    return flag in os.environ.get(COMMAND_LINE, "").split()


@contextmanager
def naming_flags() -> Iterator[None]:
    """Makes `option` spell flags, in this process and in those that it starts."""
    os.environ[COMMAND_LINE] = "1"
    try:
        yield
    finally:
        os.environ.pop(COMMAND_LINE, None)
