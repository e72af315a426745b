"""Which framework can use this machine's accelerator, judged without loading either."""

import importlib.util
import os
from importlib import metadata
from pathlib import Path

_PCI_DEVICES = Path("/sys/bus/pci/devices")
_GOOGLE = "0x1ae0"
# Google also makes a VM's disks and network cards. These are its TPUs, from v2 to TPU7x.
_TPU_CHIPS = {"0x0027", "0x0056", "0x005e", "0x0062", "0x0063", "0x006f", "0x0076"}
_NVIDIA_DRIVER = Path("/dev/nvidiactl")


def is_installed(module: str) -> bool:
    return importlib.util.find_spec(module) is not None


def accelerator_only_jax_has() -> str | None:
    """The accelerator that JAX can use and TensorFlow can't: "TPU", "GPU" or None."""
    if os.environ.get("JAX_PLATFORMS") == "cpu":
        return None
    if is_installed("libtpu") and count_tpu_chips():
        is_plugged_in = "libtpu" in os.environ.get("TF_PLUGGABLE_DEVICE_LIBRARY_PATH", "")
        return None if is_plugged_in or _has_package("tensorflow-tpu") else "TPU"
    jax_has_cuda = _has_package("jax-cuda12-plugin", "jax-cuda13-plugin")
    if _NVIDIA_DRIVER.exists() and jax_has_cuda:
        return "GPU" if _has_package("tensorflow-cpu", "tensorflow-tpu") else None
    return None


def count_tpu_chips() -> int:
    return sum(
        vendor.read_text().strip() == _GOOGLE
        and vendor.with_name("device").read_text().strip() in _TPU_CHIPS
        for vendor in _PCI_DEVICES.glob("*/vendor")
    )


def _has_package(*names: str) -> bool:
    return any(list(metadata.distributions(name=name)) for name in names)
