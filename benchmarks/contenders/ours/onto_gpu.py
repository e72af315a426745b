"""Loops with no model, in which a batch counts once it is in the GPU's memory."""

from collections.abc import Iterator
from typing import Any

from benchmarks.contenders.ours import reader
from tfrecord_kit import frameworks


def to_jax(dataset: str, **options: Any) -> Iterator[tuple[Any, Any]]:
    import jax

    jax.config.update("jax_platforms", "cuda")  # Or it would fall back on the CPU.
    yield from map(jax.block_until_ready, frameworks.to_jax(reader.arrays(dataset, **options)))


def torch_loader(dataset: str, **options: Any) -> Iterator[tuple[Any, Any]]:
    loader = frameworks.torch_loader(reader.arrays(dataset, **options))
    while True:
        for images, labels in loader:
            images.cuda()
            labels.cuda()
            yield images.permute(0, 2, 3, 1), labels  # The host's, for the harness's checks.
