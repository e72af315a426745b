"""Takes the copies that cross splits out of the written shards, before any is published.

So no source file is read twice: only a shard that loses a record is written again, from itself.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from typing import Any, NamedTuple, get_args

from pipelines.job.context import Job
from pipelines.planning.copies import as_duplicate, rank_of
from pipelines.planning.rows import of_type
from pipelines.planning.shard_task import Revision, ShardSlice, ShardTask
from pipelines.writing.duplicates import Crossing, DuplicateSearch, HashName
from pipelines.writing.receipt import Receipt, lost_shard_error, stored_receipt
from pipelines.writing.write import WriterPool
from tfrecord_kit.format.naming import build_of
from tfrecord_kit.format.origins import KnownReject, Origin
from tfrecord_kit.storage import map_requests

_HASH_NAMES: tuple[HashName, ...] = get_args(HashName)


class Keepers(NamedTuple):
    """The images that a shard must give up, each with the copy that another split keeps."""

    by_hash: dict[tuple[HashName, int], Origin]


def find_duplicates(
    group: tuple[int, Iterable[Receipt]], *, job: Job
) -> Iterator[tuple[str, Receipt | Keepers]]:
    """Passes each receipt on, by its shard's name, and says what the shards must give up."""
    shards, crossings = [], defaultdict(list)
    with ExitStack() as stack:
        searches = [stack.enter_context(closing(DuplicateSearch(name))) for name in _HASH_NAMES]
        for receipt in group[1]:
            shards.append(receipt.shard)
            for search in searches:
                search.add(receipt)
            yield receipt.shard.name, receipt
        if len({shard.split for shard in shards}) == 1:
            return
        shards.sort(key=lambda shard: shard.name)
        ranks = [rank_of(shard.split, job.options) for shard in shards]
        for search in searches:
            for crossing in search.crossings(shards, ranks):
                crossings[crossing.keeper].append(crossing)
    for found in map_requests(
        lambda name: _keepers_in(name, crossings[name], job), crossings, near=job.destination.path
    ):
        yield from found.items()


def _keepers_in(shard: str, crossings: list[Crossing], job: Job) -> dict[str, Keepers]:
    """By the shard that loses to them."""
    receipt = _written(shard, job)
    origins = receipt.origins_line().examples if receipt else []
    held = {(name, getattr(origin, name)): origin for origin in origins for name in _HASH_NAMES}
    found: dict[str, Keepers] = defaultdict(lambda: Keepers({}))
    for name, digest, loser, _ in crossings:
        if keeper := held.get((name, digest)):
            found[loser].by_hash[name, digest] = keeper
    return found


def revise_shards(
    groups: list[tuple[str, Iterable[Any]]], *, job: Job
) -> Iterator[tuple[int, Receipt]]:
    """Rewrites the shards that lose a duplicate, and yields every receipt under the key 0."""
    tasks = []
    for name, grouped in groups:
        values = list(grouped)
        keepers = {k: o for v in of_type(Keepers, values) for k, o in v.by_hash.items()}
        if keepers and (receipt := _written(name, job)):
            task = ShardTask.of(of_type(ShardSlice, values))
            tasks.append(_revised(task, receipt, keepers))
        else:
            yield from ((0, each) for each in of_type(Receipt, values))
    if tasks:
        total = sum(task.num_rows for task in tasks)
        job.monitor.begin("Leaving out duplicates", unit="images", total=total)
        yield from ((0, receipt) for receipt in WriterPool(job, tasks).write_all())


def _written(shard: str, job: Job) -> Receipt | None:
    """The shard's stored receipt, or None if another run has published the build."""
    build = str(build_of(shard))
    receipt = stored_receipt(job.destination, build, shard)
    if receipt is None and job.destination.is_claimed_by(build):
        raise lost_shard_error(job.destination.file(shard))
    return receipt


def _revised(
    task: ShardTask, receipt: Receipt, keepers: dict[tuple[HashName, int], Origin]
) -> ShardTask:
    line = receipt.origins_line()
    origins, rejects = {}, {reject.id: reject for reject in line.rejects}
    for origin in line.examples:
        copies = (keepers.get((name, getattr(origin, name))) for name in _HASH_NAMES)
        if keeper := next(filter(None, copies), None):
            verdict = as_duplicate(keeper.id, keeper.split)
            rejects[origin.id] = KnownReject(
                origin.id, origin.size, origin.version, *verdict, keeper.content_hash
            )
        else:
            origins[origin.id] = origin
    return task._replace(kept=None, revision=Revision(origins, rejects, receipt.conversions))
