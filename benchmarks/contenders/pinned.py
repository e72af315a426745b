"""Another contender, confined to some of the machine's CPUs."""

import os
import pkgutil
from typing import Any


def batches(function: str, cpus: list[int], arguments: dict[str, Any]) -> Any:
    # Before the import, so that every thread and worker inherits it.
    os.sched_setaffinity(0, cpus)
    return pkgutil.resolve_name(function)(**arguments)
