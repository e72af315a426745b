"""Environment variables that TensorFlow reads once, while it is being imported."""

import importlib
import importlib.util
import os
import platform
import sys

from trainers.options import LOCAL_TPU


def has_libtpu() -> bool:
    return importlib.util.find_spec("libtpu") is not None


def prepare_environment(tpu: str | None = None) -> None:
    """Sets the variables that the user hasn't. Call it before TensorFlow is imported."""
    if "tensorflow" in sys.modules:
        return
    for name, value in wanted_variables(tpu).items():
        os.environ.setdefault(name, value)


def wanted_variables(tpu: str | None) -> dict[str, str]:
    variables = {}
    if (platform.system(), platform.machine()) == ("Linux", "x86_64"):
        # TensorFlow leaves oneDNN off on CPUs that have only AVX2, where it helps all the same.
        variables["TF_ENABLE_ONEDNN_OPTS"] = "1"
    if (tpu or os.environ.get("TPU_NAME") or LOCAL_TPU) != LOCAL_TPU:
        variables["TPU_LOAD_LIBRARY"] = "0"  # The pod's workers hold the chips, not this process.
    elif has_libtpu():
        variables |= {
            "PJRT_DEVICE": "TPU",
            "NEXT_PLUGGABLE_DEVICE_USE_C_API": "true",
            "TF_PLUGGABLE_DEVICE_LIBRARY_PATH": importlib.import_module(
                "libtpu"
            ).get_library_path(),
        }
    return variables
