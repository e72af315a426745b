"""Which of a PyTorch job's processes this is."""

import sys

from torch import distributed

from tfrecord_kit.reading.options import Host


def own_rank() -> Host | None:
    """None for a lone process, and before its group is made."""
    for index, count in (_in_xla(), _in_process_group()):
        if count > 1:
            return Host(index=index, count=count)
    return None


def _in_process_group() -> tuple[int, int]:
    if distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return 0, 1


def _in_xla() -> tuple[int, int]:
    """torch_xla usually makes no process group."""
    xla = sys.modules.get("torch_xla")
    # Asking for the rank starts the runtime, after which a launcher can't start its processes.
    if xla is None or not xla._XLAC._xla_runtime_is_initialized():  # noqa: SLF001
        return 0, 1
    from torch_xla import runtime

    if runtime.is_spmd():  # One process feeds all the devices of its machine.
        return runtime.process_index(), runtime.process_count()
    return runtime.global_ordinal(), runtime.world_size()
