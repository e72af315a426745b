"""This process's place among the hosts of a TPU pod, or of a Slurm or MPI job."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import jax
from jax._src import clusters, distributed  # noqa: PLC2701 (nothing public numbers the workers)

from trainers.backends.accelerators import count_tpu_chips
from trainers.backends.cluster import read_cluster
from trainers.errors import DeviceError, first_line

_ONE_HOST = "1,1,1"
_CHIP_LAYOUTS = {1: "1,1,1", 4: "2,2,1", 8: "2,4,1"}
_VISIBLE_GPUS = ("jax_cuda_visible_devices", "jax_rocm_visible_devices")


def join_workers() -> None:
    """Joins the processes of TF_CONFIG, or else those that JAX finds: a pod's, Slurm's, MPI's."""
    if jax.distributed.is_initialized():
        return
    cluster = read_cluster() if os.environ.get("TF_CONFIG") else None
    gpus = {name: jax.config.read(name) for name in _VISIBLE_GPUS}
    if "jax_enable_preemption_service" in jax.config.values:  # It would swallow SIGTERM.
        jax.config.update("jax_enable_preemption_service", False)
    try:
        if cluster is None:
            jax.distributed.initialize()
        else:
            jax.distributed.initialize(
                cluster.addresses[0],
                len(cluster.addresses),
                cluster.index,
                cluster_detection_method="deactivate",
            )
    except (RuntimeError, ValueError) as error:
        raise DeviceError(
            f"The workers didn't join up: {first_line(error)}\n"
            "Outside a TPU pod, Slurm and MPI, list them in TF_CONFIG. Start each in a new process."
        ) from error
    # Under Slurm and MPI, JAX assumes a process for each GPU, and has just hidden the others.
    if _has_the_machine_to_itself() and not os.environ.get("JAX_LOCAL_DEVICE_IDS"):
        for name, visible in gpus.items():
            jax.config.update(name, visible)


def worker_number() -> int:
    """This worker's number, as the user counts. A TPU numbers JAX's processes by their chips."""
    if os.environ.get("TF_CONFIG"):
        return read_cluster().index
    if jax.distributed.is_initialized():
        return int(distributed.global_state.process_id)
    if (number := os.environ.get("TPU_WORKER_ID", "")).isdecimal():  # As on Kubernetes.
        return int(number)
    pod = clusters.GceTpuCluster  # On a TPU VM, it asks the machine's metadata server.
    return int(pod.get_process_id() if pod.is_env_present() else jax.process_index())


@contextmanager
def apart_from_the_pod() -> Iterator[None]:
    """A TPU that starts in this block has this host's chips, and waits for no other host."""
    layout, variables = _CHIP_LAYOUTS.get(count_tpu_chips()), {}
    is_settled = os.environ.get("TPU_PROCESS_BOUNDS") == _ONE_HOST
    if layout and not is_settled and not jax.distributed.is_initialized():
        variables = {
            "TPU_PROCESS_BOUNDS": _ONE_HOST,
            "TPU_HOST_BOUNDS": _ONE_HOST,
            "TPU_CHIPS_PER_PROCESS_BOUNDS": layout,
            "TPU_WORKER_HOSTNAMES": "localhost",
            "TPU_WORKER_ID": "0",
        }
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:  # A process that this one starts may want the whole pod.
        for name in variables:
            del os.environ[name]
        os.environ.update(before)


def _has_the_machine_to_itself() -> bool:
    if "OMPI_COMM_WORLD_LOCAL_SIZE" in os.environ:
        return os.environ["OMPI_COMM_WORLD_LOCAL_SIZE"] == "1"
    return os.environ.get("SLURM_STEP_NUM_NODES") == str(distributed.global_state.num_processes)
