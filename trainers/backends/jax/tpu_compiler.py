"""The real TPU compiler, on chips that are only described."""

import re
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.experimental import topologies

from tfrecord_kit.errors import OptionError
from trainers.backends.interface import Array, Devices, Inputs
from trainers.backends.jax.learner import StatelessLearner
from trainers.backends.jax.mesh import on_mesh
from trainers.errors import DeviceError, first_line

# What the compiler may use, after the runtime's reserve, as its own refusals report it. It is for
# each of JAX's devices, which on v2, v3 and TPU7x is half a chip.
_GIB_OF_MEMORY = {
    "TPU v2": 7.48,
    "TPU v3": 15.48,
    "TPU v4": 30.75,
    "TPU v5 lite": 15.75,
    "TPU v5": 95.74,
    "TPU v6 lite": 31.25,
    "TPU7x": 94.74,
}
_OVERFLOW = re.compile(r"Ran out of memory in memory space hbm\. Used ([\d.]+)G of ([\d.]+)G")


@dataclass(frozen=True, kw_only=True)
class ChipMemory:
    fits: bool
    needed_bytes: int | None  # None where the compiler refuses without a figure.
    chip_bytes: int | None  # What the compiler has. None for a kind newer than this file.


def described_devices(topology: str) -> Devices:
    try:
        chips = topologies.get_topology_desc(topology, "tpu").devices
    except RuntimeError as error:
        raise OptionError(
            f"The TPU compiler doesn't take the topology {topology!r} ({first_line(error)}). "
            "Give a kind of chip and a shape, such as v5e:2x4, v6e:2x2 or v4:2x2x1."
        ) from error
    return on_mesh(chips, "tpu", "--compile-for describes them")


def traced(learner: StatelessLearner, batch: tuple[Inputs, Array], steps: int) -> Any:
    """The program that training would run, with `steps` such batches in a call."""
    shapes = jax.tree.map(_shape_of, (learner.variables, [batch] * steps, np.int32(steps)))
    return learner.program().trace(*shapes)


def memory_of(learner: StatelessLearner, batch: tuple[Inputs, Array], steps: int) -> ChipMemory:
    gib = _GIB_OF_MEMORY.get(learner.devices.strategy.devices[0].device_kind)
    chip_bytes = None if gib is None else _in_bytes(gib)
    queued = (
        steps * sum(member.nbytes for member in jax.tree.leaves(batch)) // learner.devices.replicas
    )
    try:
        used = traced(learner, batch, steps).lower().compile().memory_analysis()
    except jax.errors.JaxRuntimeError as error:
        if not str(error).startswith("RESOURCE_EXHAUSTED"):
            raise DeviceError(f"The TPU compiler refuses the step: {first_line(error)}") from error
        if overflow := _OVERFLOW.search(str(error)):
            needed, chip_bytes = map(_in_bytes, overflow.groups())
            return ChipMemory(fits=False, needed_bytes=needed + queued, chip_bytes=chip_bytes)
        return ChipMemory(fits=False, needed_bytes=None, chip_bytes=chip_bytes)
    results = used.output_size_in_bytes - used.alias_size_in_bytes  # Those that replace no input.
    program = used.temp_size_in_bytes + used.generated_code_size_in_bytes
    needed = used.argument_size_in_bytes + results + program + queued
    fits = chip_bytes is None or needed <= chip_bytes
    return ChipMemory(fits=fits, needed_bytes=needed, chip_bytes=chip_bytes)


def _in_bytes(gib: float | str) -> int:
    return int(float(gib) * 2**30)


def _shape_of(array: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(array.shape, array.dtype)
