"""What this process has at hand: cores and memory, within a container's limits, and frameworks."""

import importlib.util
import math
import os
from pathlib import Path

from tfrecord_kit.errors import missing_extra

_CGROUP = Path("/sys/fs/cgroup")


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quota = _cgroup_numbers("cpu.max")
    allowed = math.ceil(quota[0] / quota[1]) if quota else None
    return min(filter(None, (cores, allowed)), default=1)


def available_memory() -> int:
    import psutil

    free = int(psutil.virtual_memory().available)
    limit = _cgroup_numbers("memory.max")
    return min(free, limit[0] - int(psutil.Process().memory_info().rss)) if limit else free


def has_tensorflow() -> bool:
    return importlib.util.find_spec("tensorflow") is not None


def require_tensorflow(purpose: str) -> None:
    """Raises if TensorFlow isn't installed. `purpose` starts the message: "Training"."""
    if not has_tensorflow():
        raise missing_extra(
            f"{purpose} needs TensorFlow", "tensorflow", remark='    (on a TPU VM: ".[tpu]")'
        )


def require_jax(purpose: str) -> None:
    if importlib.util.find_spec("jax") is None:
        raise missing_extra(
            f"{purpose} needs JAX", "jax", remark='    (on a TPU VM, add "jax[tpu]")'
        )


def require_torch(purpose: str) -> None:
    if importlib.util.find_spec("torch") is None:
        raise missing_extra(f"{purpose} needs PyTorch", "torch")


def _cgroup_numbers(name: str) -> list[int]:
    try:
        return [int(word) for word in (_CGROUP / name).read_text().split()]
    except (OSError, ValueError):  # No cgroup, or "max" for no limit.
        return []
