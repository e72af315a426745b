"""A mixture, and the same work with each dataset read alone."""

from collections.abc import Iterator
from itertools import cycle
from typing import Any

from tfrecord_kit import open_dataset


def mixed(weights: dict[str, int], **options: Any) -> Any:
    return open_dataset(weights).train_arrays(seed=0, **options)


def apart(weights: dict[str, int], **options: Any) -> Iterator[Any]:
    """Whole batches from each dataset in turn, as many as its weight."""
    readers = {path: iter(open_dataset(path).train_arrays(seed=0, **options)) for path in weights}
    return map(next, cycle(readers[path] for path in weights for _ in range(weights[path])))
