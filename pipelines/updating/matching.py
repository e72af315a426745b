"""Finds, for each row of the source, the example that it was and the split that it had.

Each round sees the partitions of one key: the id, the file's bytes, its contents without metadata,
the group, and the id again. A row that is as it was leaves after the first. The others are
arrivals, and an example that no such row stands for is a departure.
"""

import pickle
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

from pipelines.job.context import Job
from pipelines.planning.column_types import flat_values
from pipelines.planning.copies import DUPLICATE, as_duplicate, rank_of
from pipelines.planning.groups import GroupSplits
from pipelines.planning.rows import (
    FormerExamples,
    ImageRow,
    Match,
    partition_of,
    partition_of_group,
    partition_of_id,
    unpack_rows,
)
from pipelines.updating.base import origins_of
from pipelines.updating.losses import Removed
from pipelines.updating.mail import Inbox, Outbox
from pipelines.updating.mixing import stratum_of
from pipelines.updating.schema import PartitionSchema
from tfrecord_kit.format.columns import ColumnEncoder
from tfrecord_kit.format.origins import KnownReject, Origin, labels_hash

T = TypeVar("T")

UNREAD, ARRIVALS = "unread", "arrivals"
_ORIGINS, _REJECTS, _DEPARTURES, _FORMER = "origins", "rejects", "departures", "former"
_COPIES, _VOTES, _PLACES, _GROUPED, _MATCHED = "copies", "votes", "places", "grouped", "matched"
# Who says where a group belongs, from the most believed: an image that is in it now, one that was,
# one that a new image of the group is a copy of, and one whose id such an image has taken.
_MEMBER, _PAST_MEMBER, _ORIGINAL, _NAMESAKE = range(4)


class Arrival(NamedTuple):
    row: ImageRow
    labels_hash: int
    stratum: int
    namesake: Origin | None  # What had this id.
    old_reject: KnownReject | None
    copy_of: int = 0  # If it was left out as a duplicate, and hasn't changed since.
    source_hash: int = 0
    content_hash: int = 0
    key: int = 0  # What it would have as `source_hash` if it were in the base,
    content_key: int = 0  # and as `content_hash`.
    origin: Origin | None = None  # What had these contents.
    drawn: str | None = None


class _Copy(NamedTuple):
    """An image of the base that the source still has."""

    content_hash: int
    drawn: str
    split: str
    id: str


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
        copy_of = 0
        if reject and not row.rejected and _is_untouched(row, reject, job):
            # A duplicate is judged again, since the copy that was kept may have gone.
            copy_of = reject.copy_of
            if reject.reason != DUPLICATE:
                row = row._replace(rejected=(reject.reason, reject.detail))
        if row.rejected:
            outbox.send_row(as_rejected(row, reject))
            continue
        label = row.targets or schema.labels[row.label]
        features = columns.encode(flat_values(row.columns)) if schema.columns else b""
        stratum = stratum_of(label, schema.num_classes)
        arrival = Arrival(row, labels_hash(label, features), stratum, origin, reject, copy_of)
        if origin and _is_untouched(row, origin, job) and (origin.drawn or row.draw is None):
            stayed.add(id(origin))
            _send_place(row, origin.drawn, outbox)
            outbox.send(_COPIES, partition_of(origin.content_hash), tuple(_copy_of(row, origin)))
            outbox.send_row(_matched(arrival, origin, origin.drawn, origin))
        else:
            outbox.send(UNREAD, inbox.partition, arrival)
    for origin in origins:
        if id(origin) not in stayed:
            outbox.send(_DEPARTURES, partition_of(origin.source_hash), origin)
            _vote(_PAST_MEMBER, origin.group, origin.drawn, outbox)


def match_files(inbox: Inbox, outbox: Outbox, job: Job) -> None:
    departures = _by(inbox.take(_DEPARTURES), lambda origin: origin.source_hash)
    arrivals = _by(inbox.take(ARRIVALS), lambda arrival: arrival.key)
    for key in arrivals.keys() | departures.keys():
        paired, unpaired = _pair(arrivals[key], departures[key])
        for origin in unpaired:
            outbox.send(_DEPARTURES, partition_of(origin.content_hash), origin)
        for arrival in paired:
            outbox.send(ARRIVALS, partition_of(_content_key(arrival)), arrival)


def match_contents(inbox: Inbox, outbox: Outbox, job: Job) -> None:
    departures = _by(inbox.take(_DEPARTURES), lambda origin: origin.content_hash)
    arrivals = _by(inbox.take(ARRIVALS), _content_key)
    stayed = _by(map(_Copy._make, inbox.take(_COPIES)), lambda copy: copy.content_hash)
    for key in arrivals.keys() | departures.keys():
        same_files = [arrival for arrival in arrivals[key] if arrival.origin]
        paired, unpaired = _pair([a for a in arrivals[key] if not a.origin], departures[key])
        paired += same_files
        for origin in unpaired:
            outbox.send(_FORMER, partition_of_id(origin.id, job.options.seed), origin)
        copies = sorted(stayed[key] + [_copy_of(a.row, a.origin) for a in paired if a.origin])
        draws = (*(copy.drawn for copy in copies), *(origin.drawn for origin in unpaired))
        original = next(filter(None, draws), None)
        for arrival in paired:
            if rejected := _still_duplicate(arrival, copies, job):
                outbox.send_row(rejected)
            else:
                _place(arrival, original, outbox)


def _still_duplicate(arrival: Arrival, copies: list[_Copy], job: Job) -> ImageRow | None:
    """Only spares an update the work. The written shards are searched for duplicates anyway."""
    row, before = arrival.row, arrival.old_reject
    if arrival.origin or not (before and arrival.copy_of) or job.keeps_duplicates:
        return None
    verdicts = [
        as_duplicate(copy.id, copy.split)
        for copy in copies
        if rank_of(copy.split, job.options) >= rank_of(row.split, job.options)
        and (row.draw is not None or copy.split != row.split)
    ]
    if not verdicts:
        return None
    verdict = (before.reason, before.detail)
    row = row._replace(rejected=verdict if verdict in verdicts else verdicts[0])
    return as_rejected(row, before, arrival.copy_of)


def _place(arrival: Arrival, original: str | None, outbox: Outbox) -> None:
    """`original` is the split that a copy of the image was drawn into."""
    row, namesake = arrival.row, arrival.namesake
    drawn = arrival.origin.drawn if arrival.origin else None
    if not (drawn or original) and namesake and namesake.group in (None, row.group):
        drawn = namesake.drawn  # It was edited.
    if row.group and row.draw is not None and not drawn:
        _vote(_ORIGINAL, row.group, original, outbox)
        _vote(_NAMESAKE, row.group, namesake and namesake.drawn, outbox)
        outbox.send(_GROUPED, partition_of_group(row.group), arrival)
    else:
        drawn = drawn or original or (namesake.drawn if namesake else None)
        _send_place(row, drawn, outbox)
        outbox.send(_MATCHED, row.partition, arrival._replace(drawn=drawn))


def match_groups(inbox: Inbox, outbox: Outbox, job: Job) -> None:
    places = dict(inbox.take(_PLACES))
    votes = sorted(Counter(inbox.take(_VOTES)).items(), key=lambda v: (v[0][0], -v[1], v[0][2]))
    splits = {group: split for (_, group, split), _ in reversed(votes)}
    for arrival in inbox.take(_GROUPED):
        row = arrival.row
        places[row.group, splits.get(row.group, row.split)] = row.id
        outbox.send(_MATCHED, row.partition, arrival._replace(drawn=splits.get(row.group)))
    if places:
        inbox.left.append(GroupSplits(places))


def settle(inbox: Inbox, outbox: Outbox, job: Job) -> None:
    former = sorted(inbox.take(_FORMER), key=_rank)
    removed = {origin.id: origin for origin in former if origin.split}
    for arrival in inbox.take(_MATCHED):
        origin = arrival.origin if arrival.origin and arrival.origin.split else None
        if origin:
            origin = origin._replace(content_hash=arrival.content_hash)
        before = origin or removed.pop(arrival.row.id, None)
        is_same_file = origin and origin.source_hash in (arrival.key, arrival.source_hash)
        origin = origin and origin._replace(source_hash=arrival.source_hash)
        outbox.send_row(_matched(arrival, origin if is_same_file else None, arrival.drawn, before))
    if removed:
        inbox.left.append(Removed(set(removed)))
    if remembered := [origin for origin in former if origin.drawn]:
        inbox.left.append(FormerExamples(remembered))


def as_rejected(row: ImageRow, before: KnownReject | None, copy_of: int = 0) -> ImageRow:
    is_recorded = before == (row.id, row.size, row.version, *(row.rejected or ()), copy_of)
    return row._replace(match=Match(is_recorded=is_recorded, copy_of=copy_of))


def _is_untouched(row: ImageRow, before: Origin | KnownReject, job: Job) -> bool:
    is_telling = bool(row.version) and job.encoder.loader_version is not None
    is_telling = is_telling and not job.options.overwrite
    return is_telling and row.size == before.size and row.version == before.version


def _by(items: Iterable[T], key_of: Callable[[T], int]) -> dict[int, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key_of(item)].append(item)
    return groups


def _content_key(arrival: Arrival) -> int:
    return arrival.origin.content_hash if arrival.origin else arrival.copy_of or arrival.content_key


def _copy_of(row: ImageRow, origin: Origin) -> _Copy:
    return _Copy(origin.content_hash, origin.drawn or "", _split_of(row, origin.drawn), row.id)


def _rank(origin: Origin) -> tuple[bool, str, int, str]:
    """Examples come before former ones, and no order depends on the runner."""
    return not origin.split, origin.id, origin.source_hash, origin.drawn or ""


def _pair(arrivals: list[Arrival], departures: list[Origin]) -> tuple[list[Arrival], list[Origin]]:
    """Among identical images, pairs those of one id, then of one file name, then the rest."""
    arrivals = sorted(arrivals, key=lambda arrival: arrival.row.id)
    paired, departures = [], sorted(departures, key=_rank)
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
        place = row.group, _split_of(row, drawn)
        outbox.send(_PLACES, partition_of_group(row.group), (place, row.id))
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
        is_known=bool(origin or (arrival.origin and arrival.origin.split)),
        drawn=drawn,
        earlier_split=before.split if before else None,
        stratum=arrival.stratum,
        origin=origin if origin and origin.shard else None,
    )
    return row._replace(split=split, match=match)
