"""How arrays lie on the devices: a batch is divided among them, and all else is replicated."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import keras
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from trainers.backends.interface import Devices

_AXIS = "batch"


def on_mesh(chosen: Sequence[jax.Device], name: str, reason: str) -> Devices:
    return Devices(
        strategy=Mesh(np.array(chosen), _AXIS),
        name=name,
        kind=chosen[0].platform.upper(),
        replicas=len(chosen),
        reason=reason,
    )


def by_rows(devices: Devices) -> NamedSharding:
    return NamedSharding(devices.strategy, PartitionSpec(_AXIS))


def replicated(devices: Devices) -> NamedSharding:
    return NamedSharding(devices.strategy, PartitionSpec())


def from_every_replica(number: int, devices: Devices) -> list[int]:
    """Each process gives a number, and gets that of every replica's process."""
    numbers = np.full(devices.replicas, number, np.uint32)
    own = jax.make_array_from_callback(numbers.shape, by_rows(devices), numbers.__getitem__)
    gathered = jax.jit(jnp.copy, out_shardings=replicated(devices))(own)
    return [int(each) for each in np.asarray(gathered)]


def replicated_values(variables: Any, devices: Devices) -> Any:
    """Lists of Keras variables' values, on every device. A new or restored one is on only one."""
    everywhere = replicated(devices)

    def value_of(variable: keras.Variable) -> jax.Array:
        if variable.value.sharding != everywhere:
            variable.assign(jax.make_array_from_process_local_data(everywhere, variable.numpy()))
        return variable.value

    return jax.tree.map(value_of, variables)
