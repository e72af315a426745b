"""tfrecord-kit's reader, through its public API and with its default settings."""

from typing import Any

from tfrecord_kit import open_dataset


def arrays(dataset: str, **options: Any) -> Any:
    return open_dataset(dataset).train_arrays(seed=0, **options)


def eval_arrays(dataset: str, **options: Any) -> Any:
    """One pass after another, each with its own start, and without the padded batch."""
    arrays = open_dataset(dataset).eval_arrays("train", **options)
    while True:
        yield from (batch[:2] for batch in arrays if batch[2][-1])


def batches(dataset: str, **options: Any) -> Any:
    return open_dataset(dataset).train_batches(seed=0, **options)
