"""What `to_jax` returns."""

from collections import defaultdict
from collections.abc import Generator
from contextlib import closing
from typing import Any

import jax
from jax.sharding import Mesh, NamedSharding, PartitionSpec, Sharding
from numpy.typing import NDArray

from tfrecord_kit.common.threads import ThreadedIterator, ordered_map
from tfrecord_kit.errors import OptionError
from tfrecord_kit.reading.fields import Batch
from tfrecord_kit.reading.native.arrays import BatchArrays, EvalArrays
from tfrecord_kit.reading.options import Host

_BATCHES_AHEAD = 2
_SOLE_HOST = Host(index=0, count=1)

RowStarts = tuple[int, ...]
"""The first row of each piece of the batch that a process's devices hold."""


class JaxBatches:
    """An iterable of batches of global arrays."""

    def __init__(self, arrays: BatchArrays, sharding: Sharding | None) -> None:
        if sharding is None:
            sharding = NamedSharding(Mesh(jax.devices(), "batch"), PartitionSpec("batch"))
        self._of_images, self._of_rows = sharding, _along_rows(sharding)
        plan, given = arrays.plan, arrays.plan.options.host
        # Where no other process has a part of the array, it is just this host's share.
        self._rows = (
            plan.share.step_size if sharding.is_fully_addressable else plan.options.batch_size
        )
        starts = _row_starts(sharding, (self._rows, *plan.image_shape))
        host = host_holding(starts, jax.process_index())
        if given is None and host != _SOLE_HOST:
            arrays = arrays.with_options(host=host)
        # Processes may swap their shares, unless some are replicas, which must read the same.
        may_swap = len(starts) == 1 or plan.share.count == host.count == len(starts)
        if given not in (None, host, _SOLE_HOST) and not may_swap:
            raise OptionError(
                f"The arrays were given {given}, but in this sharding the process holds the rows "
                f"of {host}. Leave out host=."
            )
        self._arrays = arrays
        self._has_replicas = arrays.plan.share.count < len(starts)

    def __iter__(self) -> ThreadedIterator[Any]:
        return self._arrays.iterator(self._steps, has_replicas=self._has_replicas)

    def _steps(self, first: int) -> Generator[Any, None, None]:
        with closing(self._arrays.steps(first)) as batches:
            yield from ordered_map(self._put, batches, threads=1, max_items=_BATCHES_AHEAD + 1)

    def _put(self, batch: Batch) -> Any:
        layout = self._arrays.plan.layout
        return layout.arrange(
            {name: self._global(name, batch[name]) for name in layout.array_names}
        )

    def _global(self, name: str, values: NDArray[Any]) -> Any:
        if values.dtype == object:
            return values
        if values.dtype == "int64":
            kept = values.astype(jax.dtypes.canonicalize_dtype(values.dtype))
            if (kept != values).any():
                raise OptionError(
                    f"The column {name!r} holds {values[kept != values][0]}, which JAX would cut "
                    "to 32 bits. Leave the column out, or set JAX_ENABLE_X64=1."
                )
        sharding = self._of_images if name == "image" else self._of_rows
        shape = (self._rows, *values.shape[1:])
        return jax.make_array_from_process_local_data(sharding, values, shape)


class SizedJaxBatches(JaxBatches):
    _arrays: EvalArrays

    def __len__(self) -> int:
        return len(self._arrays)


def host_holding(starts: dict[int, RowStarts], process: int) -> Host:
    """Processes that hold the same rows are one host, and hosts are in the order of their rows."""
    shares = sorted(set(starts.values()))
    pieces = [start for share in shares for start in share]
    if len(set(map(len, shares))) > 1 or len(set(pieces)) < len(pieces):
        return _SOLE_HOST  # The shares are uneven or overlap, so each picks from the whole batch.
    return Host(index=shares.index(starts[process]), count=len(shares))


def _along_rows(sharding: Sharding) -> Sharding:
    if isinstance(sharding, NamedSharding):
        first_axis = PartitionSpec(*tuple(sharding.spec)[:1])
        return NamedSharding(sharding.mesh, first_axis, memory_kind=sharding.memory_kind)
    if isinstance(sharding, Sharding) and sharding.is_fully_replicated:
        return sharding
    raise OptionError(f"sharding must be a NamedSharding or a single device's, not {sharding!r}.")


def _row_starts(sharding: Sharding, shape: tuple[int, ...]) -> dict[int, RowStarts]:
    """The rows that each process holds."""
    if not sharding.addressable_devices:
        raise OptionError(f"{sharding} has none of this process's devices. Add them to its mesh.")
    try:
        sharding.shard_shape(shape)
    except ValueError:
        raise OptionError(
            f"{sharding} can't divide batches of shape {shape} evenly. Change batch_size or "
            "image_size to a multiple of the number of devices along that axis."
        ) from None
    starts = defaultdict(set)
    for device, index in sharding.devices_indices_map(shape).items():
        starts[device.process_index].add(index[0].start or 0)
    return {process: tuple(sorted(own)) for process, own in starts.items()}
