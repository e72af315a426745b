"""Runs one round of matching, whose partitions send things to each other through a shuffle."""

import pickle
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

from pipelines.job.context import Job
from pipelines.planning.rows import Row, of_type

T = TypeVar("T")

_ITEMS_PER_FLUSH = 50_000
_ROWS = "rows"


class TaggedPack(NamedTuple):
    """A pack for a later round, and what kind of items it has."""

    tag: str
    pack: bytes


class Outputs:
    """What a round sends on, buffered by partition, since Beam is slow with many small elements."""

    def __init__(self, job: Job) -> None:
        self._packs = job.packs
        self._items: dict[tuple[int, str], list[Any]] = defaultdict(list)
        self._count = 0

    def send(self, tag: str, partition: int, item: Any) -> None:
        self._items[partition, tag].append(item)
        self._count += 1

    def send_row(self, row: Row) -> None:
        """Sends a row to the planner, which takes it as it would from the listing."""
        self.send(_ROWS, row.partition, row)

    def flush(self, *, only_if_full: bool = False) -> Iterator[tuple[int, bytes | TaggedPack]]:
        if only_if_full and self._count < _ITEMS_PER_FLUSH:
            return
        self._count = 0
        while self._items:
            (partition, tag), items = self._items.popitem()
            pack = self._packs.pack(items)
            yield partition, pack if tag == _ROWS else TaggedPack(tag, pack)


class Inputs:
    """A partition's values. Those that a round doesn't take go on to the next, still packed."""

    def __init__(self, partition: int, values: Iterable[Any]) -> None:
        self.partition, self.left = partition, list(values)

    def take(self, tag: str) -> list[Any]:
        packs = self.take_all(TaggedPack)
        self.left += [each for each in packs if each.tag != tag]
        return [item for each in packs if each.tag == tag for item in pickle.loads(each.pack)]

    def take_all(self, kind: type[T]) -> list[T]:
        taken = of_type(kind, self.left)
        self.left = [value for value in self.left if not isinstance(value, kind)]
        return taken


def run_round(
    groups: list[tuple[int, Iterable[Any]]],
    *,
    step: Callable[[Inputs, Outputs, Job], None],
    job: Job,
) -> Iterator[tuple[int, Any]]:
    outputs = Outputs(job)
    for partition, values in groups:
        job.monitor.check_running()
        inputs = Inputs(partition, values)
        step(inputs, outputs, job)
        yield from ((partition, value) for value in inputs.left)
        yield from outputs.flush(only_if_full=True)
    yield from outputs.flush()


def keep_if(element: tuple[int, Any], *, is_tagged: bool) -> list[tuple[int, Any]]:
    """Keeps either what is meant for a later round, or all else."""
    return [element] if isinstance(element[1], TaggedPack) == is_tagged else []
