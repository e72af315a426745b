"""Finds, for each row of the source, the example that it was and the split that it had.

Beam does the join, so that no process has to hold all the ids.
Each round sees the partitions of one key: the id, the file's bytes, its contents without metadata,
the group, and the id again. A row that is as it was leaves after the first. The others are
candidates, to be paired with the unmatched examples: those that no such row stands for.
"""

import pickle
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from msgspec import Struct, structs

from pipelines.job.context import Job
from pipelines.planning.copies import DUPLICATE, as_duplicate, rank_of
from pipelines.planning.cut import FormerExamples
from pipelines.planning.groups import GroupSplits
from pipelines.planning.rows import (
    Match,
    Row,
    partition_of,
    partition_of_group,
    partition_of_id,
    rows_in,
)
from pipelines.updating.base import origins_of
from pipelines.updating.exchange import Inputs, Outputs
from pipelines.updating.losses import Removed
from pipelines.updating.schema import PartitionSchema
from tfrecord_kit.format.origins import KnownReject, Origin

T = TypeVar("T")

UNREAD, CANDIDATES = "unread", "candidates"
_ORIGINS, _REJECTS, _UNMATCHED, _FORMER = "origins", "rejects", "unmatched", "former"
_COPIES, _VOTES, _PLACES, _GROUPED, _MATCHED = "copies", "votes", "places", "grouped", "matched"
# Who says where a group belongs, from the most believed: an image that is in it now, one that was,
# one that a new image of the group is a copy of, and one whose id such an image has taken.
_MEMBER, _PAST_MEMBER, _ORIGINAL, _SAME_ID = range(4)


class Candidate(Struct, frozen=True, gc=False):
    """A row that may be new or changed, and what the rounds have found of it so far."""

    row: Row
    labels_hash: int
    stratum: int
    same_id: Origin | None  # What had this id.
    old_reject: KnownReject | None
    copy_of: int = 0  # If it was left out as a duplicate, and hasn't changed since.
    source_hash: int = 0
    content_hash: int = 0
    key: int = 0  # What it would have as `source_hash` if it were in the base,
    content_key: int = 0  # and as `content_hash`.
    origin: Origin | None = None  # What had these contents.
    drawn: str | None = None


class _Copy(Struct, frozen=True, order=True, gc=False):
    """An image of the base that the source still has."""

    content_hash: int
    drawn: str
    split: str
    id: str


def send_origins(parts: list[bytes], *, job: Job) -> Iterator[tuple[int, Any]]:
    outputs, seed = Outputs(job), job.options.seed
    for part in parts:
        line = origins_of(pickle.loads(part), job)
        for origin in (*line.examples, *line.former):
            outputs.send(_ORIGINS, partition_of_id(origin.id, seed), origin)
        for reject in line.rejects:
            outputs.send(_REJECTS, partition_of_id(reject.id, seed), reject)
        yield from outputs.flush(only_if_full=True)
    yield from outputs.flush()


def match_ids(inputs: Inputs, outputs: Outputs, job: Job) -> None:
    origins = inputs.take(_ORIGINS)
    by_id = {origin.id: origin for origin in origins}
    if len(by_id) < len(origins):  # A former example had the id too.
        by_id = {origin.id: origin for origin in sorted(origins, key=_rank, reverse=True)}
    rejects = {reject.id: reject for reject in inputs.take(_REJECTS)}
    schemas = inputs.take_all(PartitionSchema)
    stayed = set()
    inputs.take_all(GroupSplits)  # They have the splits of a fresh draw.
    for row in rows_in(inputs.take_all(bytes)):
        if row.ignored:
            outputs.send_row(row)
            continue
        origin, reject = by_id.get(row.id), rejects.get(row.id)
        copy_of = 0
        if reject and not row.rejected and _is_untouched(row, reject, job):
            # A duplicate is judged again, since the copy that was kept may have gone.
            copy_of = reject.copy_of
            if reject.reason != DUPLICATE:
                row = structs.replace(row, rejected=(reject.reason, reject.detail))
        if row.rejected:
            outputs.send_row(as_rejected(row, reject))
            continue
        # A partition has a schema if it has any image.
        candidate = Candidate(row, *schemas[0].hash_and_stratum(row), origin, reject, copy_of)
        if origin and _is_untouched(row, origin, job) and (origin.drawn or row.draw is None):
            stayed.add(id(origin))
            _send_place(row, origin.drawn, outputs)
            outputs.send(_COPIES, partition_of(origin.content_hash), _copy_of(row, origin))
            outputs.send_row(_matched(candidate, origin, origin.drawn, origin))
        else:
            outputs.send(UNREAD, inputs.partition, candidate)
    for origin in origins:
        if id(origin) not in stayed:
            outputs.send(_UNMATCHED, partition_of(origin.source_hash), origin)
            _vote(_PAST_MEMBER, origin.group, origin.drawn, outputs)


def match_files(inputs: Inputs, outputs: Outputs, job: Job) -> None:
    unmatched = _by(inputs.take(_UNMATCHED), lambda origin: origin.source_hash)
    candidates = _by(inputs.take(CANDIDATES), lambda candidate: candidate.key)
    for key in candidates.keys() | unmatched.keys():
        paired, unpaired = _pair(candidates[key], unmatched[key])
        for origin in unpaired:
            outputs.send(_UNMATCHED, partition_of(origin.content_hash), origin)
        for candidate in paired:
            outputs.send(CANDIDATES, partition_of(_content_key(candidate)), candidate)


def match_contents(inputs: Inputs, outputs: Outputs, job: Job) -> None:
    unmatched = _by(inputs.take(_UNMATCHED), lambda origin: origin.content_hash)
    candidates = _by(inputs.take(CANDIDATES), _content_key)
    wanted = (copy for copy in inputs.take(_COPIES) if copy.content_hash in candidates)
    stayed = _by(wanted, lambda copy: copy.content_hash)
    for key in candidates.keys() | unmatched.keys():
        same_files = [candidate for candidate in candidates[key] if candidate.origin]
        paired, unpaired = _pair([a for a in candidates[key] if not a.origin], unmatched[key])
        paired += same_files
        for origin in unpaired:
            outputs.send(_FORMER, partition_of_id(origin.id, job.options.seed), origin)
        copies = sorted(stayed[key] + [_copy_of(a.row, a.origin) for a in paired if a.origin])
        draws = (*(copy.drawn for copy in copies), *(origin.drawn for origin in unpaired))
        original = next(filter(None, draws), None)
        for candidate in paired:
            if rejected := _still_duplicate(candidate, copies, job):
                outputs.send_row(rejected)
            else:
                _place(candidate, original, outputs)


def _still_duplicate(candidate: Candidate, copies: list[_Copy], job: Job) -> Row | None:
    """Only spares an update the work. The written shards are searched for duplicates anyway."""
    row, before = candidate.row, candidate.old_reject
    if candidate.origin or not (before and candidate.copy_of) or job.keeps_duplicates:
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
    row = structs.replace(row, rejected=verdict if verdict in verdicts else verdicts[0])
    return as_rejected(row, before, candidate.copy_of)


def _place(candidate: Candidate, original: str | None, outputs: Outputs) -> None:
    """`original` is the split that a copy of the image was drawn into."""
    row, same_id = candidate.row, candidate.same_id
    drawn = candidate.origin.drawn if candidate.origin else None
    if not (drawn or original) and same_id and same_id.group in (None, row.group):
        drawn = same_id.drawn  # It was edited.
    if row.group and row.draw is not None and not drawn:
        _vote(_ORIGINAL, row.group, original, outputs)
        _vote(_SAME_ID, row.group, same_id.drawn if same_id else None, outputs)
        outputs.send(_GROUPED, partition_of_group(row.group), candidate)
    else:
        drawn = drawn or original or (same_id.drawn if same_id else None)
        _send_place(row, drawn, outputs)
        outputs.send(_MATCHED, row.partition, structs.replace(candidate, drawn=drawn))


def match_groups(inputs: Inputs, outputs: Outputs, job: Job) -> None:
    places = dict(inputs.take(_PLACES))
    votes = sorted(Counter(inputs.take(_VOTES)).items(), key=lambda v: (v[0][0], -v[1], v[0][2]))
    splits = {group: split for (_, group, split), _ in reversed(votes)}
    for candidate in inputs.take(_GROUPED):
        row = candidate.row
        places[row.group, splits.get(row.group, row.split)] = row.id
        placed = structs.replace(candidate, drawn=splits.get(row.group))
        outputs.send(_MATCHED, row.partition, placed)
    if places:
        inputs.left.append(GroupSplits(places))


def settle(inputs: Inputs, outputs: Outputs, job: Job) -> None:
    former = sorted(inputs.take(_FORMER), key=_rank)
    removed = {origin.id: origin for origin in former if origin.split}
    for candidate in inputs.take(_MATCHED):
        origin = candidate.origin if candidate.origin and candidate.origin.split else None
        if origin:
            origin = structs.replace(origin, content_hash=candidate.content_hash)
        before = origin or removed.pop(candidate.row.id, None)
        is_same_file = origin and origin.source_hash in (candidate.key, candidate.source_hash)
        origin = origin and structs.replace(origin, source_hash=candidate.source_hash)
        outputs.send_row(
            _matched(candidate, origin if is_same_file else None, candidate.drawn, before)
        )
    if removed:
        inputs.left.append(Removed(set(removed)))
    if remembered := [origin for origin in former if origin.drawn]:
        inputs.left.append(FormerExamples(remembered))


def as_rejected(row: Row, before: KnownReject | None, copy_of: int = 0) -> Row:
    is_recorded = before == (row.id, row.size, row.judged_version, *(row.rejected or ()), copy_of)
    return structs.replace(row, match=Match(is_recorded=is_recorded, copy_of=copy_of))


def _is_untouched(row: Row, before: Origin | KnownReject, job: Job) -> bool:
    is_telling = bool(row.version) and job.encoder.loader_version is not None
    is_telling = is_telling and not job.options.overwrite
    version = row.judged_version if isinstance(before, KnownReject) else row.version
    return is_telling and row.size == before.size and version == before.version


def _by(items: Iterable[T], key_of: Callable[[T], int]) -> dict[int, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key_of(item)].append(item)
    return groups


def _content_key(candidate: Candidate) -> int:
    return (
        candidate.origin.content_hash
        if candidate.origin
        else candidate.copy_of or candidate.content_key
    )


def _copy_of(row: Row, origin: Origin) -> _Copy:
    return _Copy(origin.content_hash, origin.drawn or "", _split_of(row, origin.drawn), row.id)


def _rank(origin: Origin) -> tuple[bool, str, int, str]:
    """Examples come before former ones, and no order depends on the runner."""
    return not origin.split, origin.id, origin.source_hash, origin.drawn or ""


def _pair(
    candidates: list[Candidate], unmatched: list[Origin]
) -> tuple[list[Candidate], list[Origin]]:
    """Among identical images, pairs those of one id, then of one file name, then the rest."""
    candidates = sorted(candidates, key=lambda candidate: candidate.row.id)
    paired, unmatched = [], sorted(unmatched, key=_rank)
    for name_of in (str, lambda id: id.rpartition("/")[2], lambda _: ""):
        waiting: dict[str, list[Origin]] = defaultdict(list)
        for origin in reversed(unmatched):
            waiting[name_of(origin.id)].append(origin)
        single = []
        for candidate in candidates:
            if origins := waiting.get(name_of(candidate.row.id)):
                paired.append(structs.replace(candidate, origin=origins.pop()))
            else:
                single.append(candidate)
        candidates = single
        unmatched = sorted((o for origins in waiting.values() for o in origins), key=_rank)
    return paired + candidates, unmatched


def _split_of(row: Row, drawn: str | None) -> str:
    return drawn if drawn and row.draw is not None else row.split


def _vote(voter: int, group: str | None, split: str | None, outputs: Outputs) -> None:
    if group and split:
        outputs.send(_VOTES, partition_of_group(group), (voter, group, split))


def _send_place(row: Row, drawn: str | None, outputs: Outputs) -> None:
    if row.group:
        place = row.group, _split_of(row, drawn)
        outputs.send(_PLACES, partition_of_group(row.group), (place, row.id))
        _vote(_MEMBER, row.group, drawn, outputs)


def _matched(
    candidate: Candidate, origin: Origin | None, drawn: str | None, before: Origin | None
) -> Row:
    """`origin` has the same image, and `before` is the example that the row replaces."""
    row, split = candidate.row, _split_of(candidate.row, drawn)
    is_same = (
        origin is not None
        and (origin.id, origin.split, origin.labels_hash) == (row.id, split, candidate.labels_hash)
        and (drawn is not None or row.draw is None)
    )
    recorded = origin and (origin.size, origin.version, origin.group, origin.drawn)
    match = Match(
        change=None if is_same else "changed" if before else "added",
        is_recorded=is_same and recorded == (row.size, row.version, row.group, drawn),
        is_known=bool(origin or (candidate.origin and candidate.origin.split)),
        drawn=drawn,
        earlier_split=before.split if before else None,
        stratum=candidate.stratum,
        origin=origin if origin and origin.shard else None,
    )
    return structs.replace(row, split=split, match=match)
