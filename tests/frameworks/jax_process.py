"""One of two JAX processes, each with two devices. It reports what its devices were given."""

import json
import sys
from itertools import islice
from pathlib import Path

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from tfrecord_kit import Host, Shuffle, TfrecordKitError, open_dataset
from tfrecord_kit.frameworks import to_jax


def over(devices, *spec):
    grid = np.array(jax.devices())[np.array(devices)]
    return NamedSharding(Mesh(grid, ("a", "b")[: grid.ndim]), PartitionSpec(*spec))


def held(member):
    """The rows on this process's devices, by their numbers in the global array."""
    rows = np.arange(len(member))
    return {
        int(row): values.ravel().tolist()
        for shard in member.addressable_shards
        for row, values in zip(rows[shard.index[0]], np.asarray(shard.data), strict=True)
    }


def described(batches):
    return [
        {
            "shape": images.shape,
            "members": [held(member) for member in (images, *others)],
            "ids": [id.decode() for id in ids],
        }
        for images, *others, ids in batches
    ]


def main(number, report, folder, address):
    jax.config.update("jax_num_cpu_devices", 2)
    jax.config.update("jax_cpu_collectives_implementation", None)  # Gloo would leave loopback.
    jax.distributed.initialize(
        address,
        2,
        int(number),
        cluster_detection_method="deactivate",
        coordinator_bind_address=address,
    )
    data, options = open_dataset(folder), {"batch_size": 8, "image_size": 2, "with_ids": True}

    def train(sharding, steps=6, looks=False, **more):
        arrays = data.train_arrays(augment="flip", shuffle=Shuffle(streams=2), **options, **more)
        if looks:
            next(iter(to_jax(arrays, sharding)))
        try:
            return described(islice(to_jax(arrays, sharding), steps))
        except TfrecordKitError as error:
            return str(error)

    own, other = Host(index=int(number), count=2), Host(index=1 - int(number), count=2)
    replicas = over([[0, 1], [2, 3]], "b")
    results = {
        "default": train(None),
        "reversed": train(over([3, 2, 1, 0], "a")),
        "partial": train(over([[0, 1], [2, 3]], "a")),
        "replicas": train(replicas),
        "replicas after a look": train(replicas, looks=number == "0"),
        "replicated": train(over([0, 1, 2, 3])),
        "interleaved": train(over([0, 2, 1, 3], "a")),
        "whole batch given": train(None, host=Host(index=0, count=1)),
        "swapped": train(None, host=other),
        "replicas given hosts": train(replicas, host=own),
        "resumed": train(None, 4, start_step=2),
        "validation": described(to_jax(data.eval_arrays(**options))),
    }
    Path(report).write_text(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
