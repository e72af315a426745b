"""Where batches come from: the user's iterable, and what is known of its epochs."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from tfrecord_kit.profiling.loaders.counting import ImageCount
from tfrecord_kit.profiling.measuring.timings import Pass


class BatchSource:
    batch_size: int | None = None
    burst = 1  # So many batches are made side by side, and may arrive together.
    starts_each_epoch = True  # What the first batch waited for is paid again.
    owns_workers = False  # Otherwise they may be the user's to keep.

    def __init__(self, batches: Iterable[Any]) -> None:
        self._batches = batches
        self.count: ImageCount | None = None  # Chosen at the first batch.
        self.last_pass: Pass | None = None
        self.ran_out = False
        self.seen_epoch_batches: int | None = None
        self.is_one_shot = isinstance(batches, Iterator)

    def opened(self) -> Iterable[Any]:
        """What one pass iterates, epoch after epoch."""
        return self._batches

    def finish(self) -> None:
        if self.is_one_shot:
            close(self._batches)

    def epoch_batches(self) -> int | None:
        if self.is_one_shot:  # A pass starts where the last one stopped.
            return None
        try:
            return len(self.opened())  # type: ignore[arg-type]
        except (TypeError, NotImplementedError):
            return self.seen_epoch_batches


class Remade:
    """Starts an iterator again by calling the function that made it."""

    def __init__(self, make: Callable[[], Iterable[Any]], *unused: Iterator[Any]) -> None:
        self._make, self._unused = make, [*unused]

    def __iter__(self) -> Iterator[Any]:
        return self._unused.pop() if self._unused else iter(self._make())


def close(iterator: Any) -> None:
    """Generators and Grain's iterators stop their workers on this. PyTorch's do once dropped."""
    if hasattr(iterator, "close"):
        iterator.close()
