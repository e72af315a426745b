"""tfrecord-kit's reader, through its public API and with its default settings."""

from typing import Any

from tfrecord_kit import open_dataset


def arrays(dataset: str, **options: Any) -> Any:
    return open_dataset(dataset).train_arrays(seed=0, **options)


def spatial_arrays(dataset: str, **options: Any) -> Any:
    """With one array as the labels: the masks, or the boxes without their classes."""
    for images, labels in arrays(dataset, **options):
        yield images, labels["boxes"] if isinstance(labels, dict) else labels


def eval_arrays(dataset: str, **options: Any) -> Any:
    """One pass after another, each with its own start, and without the padded batch."""
    arrays = open_dataset(dataset).eval_arrays("train", **options)
    while True:
        yield from (batch[:2] for batch in arrays if batch[2][-1])


def batches(dataset: str, **options: Any) -> Any:
    return open_dataset(dataset).train_batches(seed=0, **options)


def graph_batches(dataset: str, **options: Any) -> Any:
    return batches(dataset, engine="graph", **options)
