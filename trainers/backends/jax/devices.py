"""Starts JAX's devices, under the names that `--strategy` has for them."""

import os
from contextlib import suppress
from dataclasses import replace

import jax

from tfrecord_kit.common.text import plural
from tfrecord_kit.errors import OptionError, option
from trainers.backends.cluster import several_workers
from trainers.backends.interface import Devices
from trainers.backends.jax.hosts import apart_from_the_pod, join_workers, worker_number
from trainers.backends.jax.mesh import from_every_replica, on_mesh
from trainers.errors import DeviceError, first_line
from trainers.options import Hardware


def start_devices(hardware: Hardware, *, alone: bool = False) -> Devices:
    """Starts the devices. Call it before JAX runs anything, which fixes them."""
    asked = f"{option('cpu_replicas' if hardware.cpu_replicas else 'strategy')} asks for it"
    if hardware.names_a_remote_tpu:
        raise OptionError(
            "JAX can't drive a TPU by its name. Run this command on each of the TPU's hosts, "
            f"without {option('tpu')}, {option('zone')} and {option('project')}, or use "
            f"{option('backend', 'tensorflow')}."
        )
    if hardware.cpu_replicas:
        return on_mesh(_split_cpu(hardware.cpu_replicas), "mirrored", asked)
    is_listed = hardware.strategy == "auto" and not alone and several_workers()
    if is_listed or hardware.strategy == "multi-worker":
        join_workers()
    wants_tpu = hardware.strategy == "tpu" or hardware.names_a_tpu
    found = _found("tpu" if wants_tpu else None, local=alone or hardware.strategy == "single")
    if hardware.strategy == "single":
        return on_mesh(found[:1], "single", asked)
    if len({device.process_index for device in found}) > 1:
        devices = on_mesh(found, "multi-worker", f"JAX has joined {jax.process_count()} processes")
        return _with_first_worker_as_chief(devices)
    kind = found[0].platform.upper()
    name = "tpu" if kind == "TPU" else "mirrored" if len(found) > 1 else "single"
    sees = "no TPU or GPU" if kind == "CPU" else plural(len(found), f"{kind} device")
    return on_mesh(found, name, f"JAX sees {sees}")


def _found(platform: str | None, *, local: bool) -> list[jax.Device]:
    try:
        if not local:
            return list(jax.devices(platform))
        with apart_from_the_pod():
            return list(jax.local_devices(backend=platform))
    except RuntimeError as error:
        raise DeviceError(
            f"JAX's devices didn't start: {first_line(error)}\n"
            'On a TPU VM, run `pip install "jax[tpu]"`, and stop any other process that holds the '
            f"chips. With JAX_PLATFORMS=cpu and {option('strategy', 'auto')}, it takes the CPU."
        ) from error


def _split_cpu(count: int) -> list[jax.Device]:
    with suppress(RuntimeError):  # Too late to split it, but it may have been split before.
        jax.config.update("jax_num_cpu_devices", count)
        jax.config.update("jax_platforms", "cpu")  # Else JAX would take a TPU that it won't use.
    parts = _found("cpu", local=True)
    if len(parts) < count:
        raise DeviceError(
            f"The CPU can't be split into {count} replicas, because JAX has already started in "
            "this process. Train in a new one."
        )
    return parts[:count]


def _with_first_worker_as_chief(devices: Devices) -> Devices:
    # At their first exchange, CPUs announce themselves on stdout, which is kept for results.
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        numbers = from_every_replica(worker_number(), devices)
    finally:
        os.dup2(stdout, 1)
        os.close(stdout)
    first = devices.strategy.devices[numbers.index(min(numbers))]
    return replace(devices, is_chief=first.process_index == jax.process_index())
