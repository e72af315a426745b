"""Finds, for each row of the source, the example that it was and the split that it had.

Each round sees the partitions of one key: the id, the contents, the group, and the id again. A row
that is as it was leaves after the first. The others are arrivals, and an example that no such row
stands for is a departure.
"""

import pickle
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from pipelines.job.context import Job
from pipelines.planning.column_types import flat_values
from pipelines.planning.rows import (
    FormerExamples,
    GroupSplits,
    ImageRow,
    Match,
    partition_of,
    partition_of_group,
    partition_of_id,
    unpack_rows,
)
from pipelines.updating.base import origins_of
from pipelines.updating.mail import Inbox, Outbox
from pipelines.updating.mixing import stratum_of
from pipelines.updating.schema import PartitionSchema
from tfrecord_kit.format.columns import ColumnEncoder
from tfrecord_kit.format.origins import KnownReject, Origin, labels_hash

UNREAD, ARRIVALS = "unread", "arrivals"
_ORIGINS, _REJECTS, _DEPARTURES, _FORMER = "origins", "rejects", "departures", "former"
_COPIES, _VOTES, _PLACES, _GROUPED, _MATCHED = "copies", "votes", "places", "grouped", "matched"
# Who says where a group belongs, from the most believed: an image that is in it now, one that was,
# and one whose id a new image of the group has taken.
_MEMBER, _PAST_MEMBER, _NAMESAKE = range(3)


class Arrival(NamedTuple):
    row: ImageRow
    labels_hash: int
    stratum: int
    namesake: Origin | None  # What had this id.
    old_reject: KnownReject | None
    source_hash: int = 0
    key: int = 0  # What it would have as `source_hash` if it were in the base.
    origin: Origin | None = None  # What had these contents.
    drawn: str | None = None


def send_origins(parts: list[bytes], *, job: Job) -> Iterator[tuple[int, Any]]:
    outbox, seed = Outbox(), job.options.seed
    for part in parts:
        line = origins_of(pickle.loads(part), job)
        for origin in (*line.examples, *line.former):
            outbox.send(_ORIGINS, partition_of_id(origin.id, seed), tuple(origin))
        for reject in line.rejects:
            outbox.send(_REJECTS, partition_of_id(reject.id, seed), reject)
        yield from outbox.deliver(only_if_full=True)
    yield from outbox.deliver()


def match_ids(inbox: Inbox, outbox: Outbox, job: Job) -> None:
    origins = sorted(map(Origin._make, inbox.take(_ORIGINS)), key=_rank)
    by_id = {origin.id: origin for origin in reversed(origins)}
    rejects = {reject.id: reject for reject in inbox.take(_REJECTS)}
    schemas = inbox.take_all(PartitionSchema)
    schema = schemas[0] if schemas else PartitionSchema({}, 0, {})
    columns, stayed = ColumnEncoder(schema.columns), set()
    inbox.take_all(GroupSplits)  # They have the splits of a fresh draw.
    for row in unpack_rows(inbox.take_all(bytes)):
        if row.ignored:
            outbox.send_row(row)
            continue
        origin, reject = by_id.get(row.id), rejects.get(row.id)
        if reject and not row.rejected and _is_untouched(row, reject, job):
            row = row._replace(rejected=(reject.reason, reject.detail))
        if row.rejected:
            outbox.send_row(as_rejected(row, reject))
            continue
        label = row.targets or schema.labels[row.label]
        features = columns.encode(flat_values(row.columns)) if schema.columns else b""
        stratum = stratum_of(label, schema.num_classes)
        arrival = Arrival(row, labels_hash(label, features), stratum, origin, reject)
        if origin and _is_untouched(row, origin, job) and (origin.drawn or row.draw is None):
            stayed.add(id(origin))
            _send_place(row, origin.drawn, outbox)
            outbox.send_row(_matched(arrival, origin, origin.drawn, origin))
        else:
            outbox.send(UNREAD, inbox.partition, arrival)
    for origin in origins:
        if id(origin) not in stayed:
            outbox.send(_DEPARTURES, partition_of(origin.source_hash), origin)
            _vote(_PAST_MEMBER, origin.group, origin.drawn, outbox)
        elif origin.drawn:
            copy = origin.source_hash, origin.drawn
            outbox.send(_COPIES, partition_of(origin.source_hash), copy)


def match_contents(inbox: Inbox, outbox: Outbox, job: Job) -> None:
    departures: dict[int, list[Origin]] = defaultdict(list)
    splits: dict[int, str] = dict(sorted(inbox.take(_COPIES)))
    for origin in sorted(inbox.take(_DEPARTURES), key=_rank):
        departures[origin.source_hash].append(origin)
        if origin.drawn:
            splits.setdefault(origin.source_hash, origin.drawn)
    arrivals: dict[int, list[Arrival]] = defaultdict(list)
    for arrival in sorted(inbox.take(ARRIVALS), key=lambda arrival: arrival.row.id):
        arrivals[arrival.key].append(arrival)
    for key in arrivals.keys() | departures.keys():
        paired, unpaired = _pair(arrivals[key], departures[key])
        for origin in unpaired:
            outbox.send(_FORMER, partition_of_id(origin.id, job.options.seed), origin)
        for arrival in paired:
            row, origin, namesake = arrival.row, arrival.origin, arrival.namesake
            drawn = (origin and origin.drawn) or splits.get(key)
            if not drawn and namesake and namesake.group in (None, row.group):
                drawn = namesake.drawn  # It was edited.
            arrival = arrival._replace(drawn=drawn)
            if row.group and row.draw is not None and not drawn:
                _vote(_NAMESAKE, row.group, namesake and namesake.drawn, outbox)
                outbox.send(_GROUPED, partition_of_group(row.group), arrival)
            else:
                drawn = drawn or (namesake.drawn if namesake else None)
                _send_place(row, drawn, outbox)
                outbox.send(_MATCHED, row.partition, arrival._replace(drawn=drawn))


def match_groups(inbox: Inbox, outbox: Outbox, job: Job) -> None:
    places = set(inbox.take(_PLACES))
    votes = sorted(Counter(inbox.take(_VOTES)).items(), key=lambda v: (v[0][0], -v[1], v[0][2]))
    splits = {group: split for (_, group, split), _ in reversed(votes)}
    for arrival in inbox.take(_GROUPED):
        row = arrival.row
        places.add((row.group, splits.get(row.group, row.split)))
        outbox.send(_MATCHED, row.partition, arrival._replace(drawn=splits.get(row.group)))
    if places:
        inbox.left.append(GroupSplits(places))


def settle(inbox: Inbox, outbox: Outbox, job: Job) -> None:
    former = sorted(inbox.take(_FORMER), key=_rank)
    removed = {origin.id: origin for origin in former if origin.split}
    for arrival in inbox.take(_MATCHED):
        origin = arrival.origin if arrival.origin and arrival.origin.split else None
        if origin:
            origin = origin._replace(source_hash=arrival.source_hash)
        before = origin or removed.get(arrival.row.id)
        outbox.send_row(_matched(arrival, origin, arrival.drawn, before))
    if remembered := [origin for origin in former if origin.drawn]:
        inbox.left.append(FormerExamples(remembered))


def as_rejected(row: ImageRow, before: KnownReject | None) -> ImageRow:
    is_recorded = before == (row.id, row.size, row.version, *(row.rejected or ()))
    return row._replace(match=Match(is_recorded=is_recorded))


def _is_untouched(row: ImageRow, before: Origin | KnownReject, job: Job) -> bool:
    is_telling = bool(row.version) and job.encoder.loader_version is not None
    return is_telling and row.size == before.size and row.version == before.version


def _rank(origin: Origin) -> tuple[bool, str, int, str]:
    """Examples come before former ones, and no order depends on the runner."""
    return not origin.split, origin.id, origin.source_hash, origin.drawn or ""


def _pair(arrivals: list[Arrival], departures: list[Origin]) -> tuple[list[Arrival], list[Origin]]:
    """Among identical images, pairs those of one id, then of one file name, then the rest."""
    paired = []
    for name_of in (str, lambda id: id.rpartition("/")[2], lambda _: ""):
        waiting: dict[str, list[Origin]] = defaultdict(list)
        for origin in reversed(departures):
            waiting[name_of(origin.id)].append(origin)
        single = []
        for arrival in arrivals:
            if origins := waiting.get(name_of(arrival.row.id)):
                paired.append(arrival._replace(origin=origins.pop()))
            else:
                single.append(arrival)
        arrivals = single
        departures = sorted((o for origins in waiting.values() for o in origins), key=_rank)
    return paired + arrivals, departures


def _split_of(row: ImageRow, drawn: str | None) -> str:
    return drawn if drawn and row.draw is not None else row.split


def _vote(voter: int, group: str | None, split: str | None, outbox: Outbox) -> None:
    if group and split:
        outbox.send(_VOTES, partition_of_group(group), (voter, group, split))


def _send_place(row: ImageRow, drawn: str | None, outbox: Outbox) -> None:
    if row.group:
        outbox.send(_PLACES, partition_of_group(row.group), (row.group, _split_of(row, drawn)))
        _vote(_MEMBER, row.group, drawn, outbox)


def _matched(
    arrival: Arrival, origin: Origin | None, drawn: str | None, before: Origin | None
) -> ImageRow:
    """`origin` has the same image, and `before` is the example that the row replaces."""
    row, split = arrival.row, _split_of(arrival.row, drawn)
    is_same = (
        origin is not None
        and (origin.id, origin.split, origin.labels_hash) == (row.id, split, arrival.labels_hash)
        and (drawn is not None or row.draw is None)
    )
    recorded = origin and (origin.size, origin.version, origin.group, origin.drawn)
    match = Match(
        change=None if is_same else "changed" if before else "added",
        is_recorded=is_same and recorded == (row.size, row.version, row.group, drawn),
        drawn=drawn,
        earlier_split=before.split if before else None,
        stratum=arrival.stratum,
        origin=origin if origin and origin.shard else None,
    )
    return row._replace(split=split, match=match)
