"""Each module has `WORDS` for the mutator, and `CHECKS`, which gives each check its seeds.

A check takes the input, and a folder for files. It may refuse the input with a DataError or an
OptionError. Any other exception that it lets out is a finding.
"""

from collections.abc import Callable, Sequence
from pathlib import Path

Check = Callable[[bytes, Path], None]
Checks = dict[Check, Sequence[bytes]]


def name_of(check: Check) -> str:
    return check.__name__.lstrip("_")


def overwrite(path: Path, data: bytes) -> str:
    path.unlink(missing_ok=True)  # Truncating would make some file systems flush.
    path.write_bytes(data)
    return str(path)
