"""How the rounds of matching send things to each other's partitions, in packs."""

import pickle
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from pipelines.job.context import Job
from pipelines.planning.rows import ImageRow

_ITEMS_PER_DELIVERY = 50_000
_ROWS = "rows"


class Parcel(NamedTuple):
    kind: str
    pack: bytes


class Outbox:
    def __init__(self) -> None:
        self._items: dict[tuple[int, str], list[Any]] = defaultdict(list)
        self._count = 0

    def send(self, kind: str, partition: int, item: Any) -> None:
        self._items[partition, kind].append(item)
        self._count += 1

    def send_row(self, row: ImageRow) -> None:
        """To the planner, which takes it as it would from the listing."""
        self.send(_ROWS, row.partition, row.plain())

    def deliver(self, *, only_if_full: bool = False) -> Iterator[tuple[int, bytes | Parcel]]:
        if only_if_full and self._count < _ITEMS_PER_DELIVERY:
            return
        self._count = 0
        while self._items:
            (partition, kind), items = self._items.popitem()
            pack = pickle.dumps(items)
            yield partition, pack if kind == _ROWS else Parcel(kind, pack)


class Inbox:
    """A partition's values. Those that a round doesn't take go on to the next, unopened."""

    def __init__(self, partition: int, values: Iterable[Any]) -> None:
        self.partition, self.left = partition, list(values)

    def take(self, kind: str) -> list[Any]:
        parcels = self._take(lambda value: isinstance(value, Parcel) and value.kind == kind)
        return [item for parcel in parcels for item in pickle.loads(parcel.pack)]

    def take_all(self, kind: type) -> list[Any]:
        return self._take(lambda value: isinstance(value, kind))

    def _take(self, is_wanted: Callable[[Any], bool]) -> list[Any]:
        taken = list(filter(is_wanted, self.left))
        self.left = [value for value in self.left if not is_wanted(value)]
        return taken


def run_round(
    groups: list[tuple[int, Iterable[Any]]],
    *,
    step: Callable[[Inbox, Outbox, Job], None],
    job: Job,
) -> Iterator[tuple[int, Any]]:
    outbox = Outbox()
    for partition, values in groups:
        job.monitor.check_running()
        inbox = Inbox(partition, values)
        step(inbox, outbox, job)
        yield from ((partition, value) for value in inbox.left)
        yield from outbox.deliver(only_if_full=True)
    yield from outbox.deliver()


def sort_out(element: tuple[int, Any], *, parcels: bool) -> list[tuple[int, Any]]:
    """Keeps either the parcels, or all else."""
    return [element] if isinstance(element[1], Parcel) == parcels else []
