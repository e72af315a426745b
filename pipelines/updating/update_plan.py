"""The planner of an update: says what changes, chooses the shards to keep, and claims DEST."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from pipelines.job.context import Job
from pipelines.planning.identity import identify, may_take_over
from pipelines.planning.labelling import with_room
from pipelines.planning.plan import (
    BaseShare,
    Census,
    ShardingPlan,
    ShardLayout,
    SplitPlan,
    check_shard_count,
    shard_layout,
    sharding_plan,
    size_model,
    take_census,
)
from pipelines.planning.rows import Row, rows_in
from pipelines.planning.scale import Survey, plan_survey, with_scale
from pipelines.planning.sizes import SizeModel
from pipelines.planning.stats import PartitionStats, sum_up
from pipelines.updating.base import look_at_base
from pipelines.updating.losses import (
    BrokenLinks,
    check_links,
    check_removals,
    label_loss_warnings,
    refuse_removal,
)
from pipelines.updating.mixing import Mix, choose_shards
from pipelines.updating.schema import grown_columns
from tfrecord_kit.common.text import plural
from tfrecord_kit.errors import DataError, option
from tfrecord_kit.format.manifest import Changes, Manifest, Shard

_ROWS_TO_MIX = 8  # For each shard. Cutting fewer apart from the new ones would make shards uneven.


@dataclass
class MatchStats:
    """What matching found in one partition."""

    links: BrokenLinks
    digest: bytes = b""
    counts: Counter[str] = field(default_factory=Counter)
    # By split, then by the shard that holds their records as they should be, or "" for none.
    mixes: dict[tuple[str, str], Mix] = field(default_factory=lambda: defaultdict(Mix))
    first_move: tuple[str, ...] = ()  # (id, old split, new split)


def update_stats(
    group: tuple[int, Iterable[Any]], *, job: Job
) -> Iterator[tuple[int, tuple[PartitionStats, MatchStats] | Survey]]:
    """As `partition_stats`, with what matching found."""
    values = list(group[1])
    rows = rows_in(values)
    yield 0, (sum_up(group[0], rows, values, job), _match_stats(rows, values))
    yield from plan_survey(rows, job)


def _match_stats(rows: list[Row], values: list[Any]) -> MatchStats:
    stats = MatchStats(BrokenLinks.among(rows, values))
    counts, digest = stats.counts, hashlib.blake2b(digest_size=16)
    matched = [(row, row.match) for row in rows if row.match]
    counts["recorded"] = sum(match.is_recorded for _, match in matched)
    # Nearly all rows are alike in these, so each kind is worked out once.
    kinds: dict[tuple[Any, ...], bytes] = {}
    sizes: dict[tuple[str, str, int], list[int]] = defaultdict(list)
    known = grouped = had_group = 0
    for row, match in matched:
        if row.rejected:
            continue
        kind = row.group, match.change, match.drawn
        digest.update(kinds.get(kind) or kinds.setdefault(kind, ascii(kind).encode()))
        counts[match.change or "same"] += 1
        origin, shard = match.origin, match.shard
        known += match.is_known
        grouped += bool(row.group)
        had_group += bool(origin and origin.group)
        if match.earlier_split not in (None, row.split):
            counts["moved"] += 1
            stats.first_move = stats.first_move or (row.id, str(match.earlier_split), row.split)
        sizes[row.split, shard, match.stratum].append(
            origin.record_bytes if shard and origin else 0
        )
    counts.update(known=known, grouped=grouped, had_group=had_group)
    for (split, shard, stratum), record_bytes in sizes.items():
        mix = stats.mixes[split, shard]
        mix.strata[stratum] = len(record_bytes)
        mix.num_bytes += sum(record_bytes)
    return replace(stats, digest=digest.digest(), mixes=dict(stats.mixes))


def plan_update(
    group: tuple[int, Iterable[tuple[PartitionStats, MatchStats] | Survey]], *, job: Job
) -> Iterator[ShardingPlan]:
    values = list(group[1])
    job = with_scale(job, values)
    pairs = sorted((v for v in values if not isinstance(v, Survey)), key=lambda p: p[0].partition)
    (base, contents), options = look_at_base(job), job.options
    census = take_census([stats for stats, _ in pairs], job, earlier_classes=base.classes)
    census = replace(census, columns=grown_columns(census.columns, base.columns))
    matches = [match for _, match in pairs]
    counts = sum((match.counts for match in matches), Counter[str]())
    changes = Changes(
        added=counts["added"],
        removed=base.counts.written - counts["same"] - counts["changed"],
        changed=counts["changed"],
        new_classes=census.labelling.classes[len(base.classes) :],
    )
    _check_moves(matches, job)
    check_links([match.links for match in matches], job)
    check_removals(base, census.forecast, changes.removed, job)
    # Ids that are positions, as Parquet's are, match those of any other source. Without its
    # origins, a base can't tell that from another way of storing the same images.
    if not counts["known"] and job.base_hashes != "stored":
        refuse_removal("every image, and put others under the same ids", job)
    warnings = (
        *label_loss_warnings(census, base, counts, changes.removed, job),
        *_change_warnings(census, base, matches, job),
    )

    mixes: dict[tuple[str, str], Mix] = defaultdict(Mix)
    for match in matches:
        for key, mix in match.mixes.items():
            mixes[key] += mix
    intact = [s for s in base.shards if 0 < s.num_records == mixes[s.split, s.name].num_rows]
    is_current = (
        _is_recorded(census, base, counts, job)
        and sum(shard.num_records for shard in intact) == base.counts.written
        and contents.whole_dataset(base.build) is not None
    )
    sizes = SizeModel() if is_current else size_model(census, job)
    splits, kept = {}, {}
    for name in census.splits:
        splits[name], kept[name] = _split_plan(name, census, sizes, mixes, intact, job)
    if is_current:
        kept = {name: [s for s in base.shards if s.split == name] for name in census.splits}
        splits = {
            name: split._replace(num_shards=len(kept[name]), num_kept=len(kept[name]))
            for name, split in splits.items()
        }
    build = base.build if is_current else _build(census, matches, kept, job)
    layout = shard_layout(build, splits, sizes, census, job)
    check_shard_count(layout)

    replaces_base = not is_current and contents.claimed_by in (None, base.build)
    overwrite = options.overwrite or replaces_base or may_take_over(job)
    has_work = not options.dry_run and job.destination.lacks(build, overwrite=overwrite)
    has_work = has_work and job.claim(build, layout.num_shards, overwrite=overwrite)
    places = {s.name: (n, s) for shards in kept.values() for n, s in enumerate(shards)}
    shares = {stats.partition: _share_of(match, places, layout) for stats, match in pairs}
    plan = sharding_plan(census, layout, job, has_work=has_work, shares=shares)
    yield replace(plan, changes=changes, warnings=(*plan.warnings, *warnings))


def _check_moves(matches: list[MatchStats], job: Job) -> None:
    """Where an earlier release wrote the base, it may be only our reading that has changed."""
    moves = [match.first_move for match in matches if match.first_move]
    if moves and job.base_hashes != "content" and not job.options.overwrite:
        id, before, after = min(moves)
        raise DataError(
            f"{job.destination.path}: the update would move images to another split, such as {id} "
            f"from {before} to {after}. The release that wrote the dataset took fewer columns and "
            f"names for splits. To keep the old splits, give {option('split_column', '')} with "
            "every update if a column says otherwise, or else name the file or folder after its "
            f"old split, as in {before}.parquet. To move them, add {option('overwrite', True)}, "
            "and train any model anew."
        )


def _share_of(
    match: MatchStats, places: dict[str, tuple[int, Shard]], layout: ShardLayout
) -> BaseShare:
    share = BaseShare({}, {})
    for (split, shard), mix in match.mixes.items():
        if shard in places:
            share.kept[places[shard]] = mix.num_bytes
        elif layout.splits[split].copied_bytes:
            share.copied[split] = share.copied.get(split, 0) + mix.num_bytes
    return share


def _is_recorded(census: Census, base: Manifest, counts: Counter[str], job: Job) -> bool:
    """Whether the manifest and the side file say all that they would if written now."""
    listed = base.counts.written + base.counts.rejected
    return (
        counts["recorded"] == listed == census.num_rows
        and (base.name, base.counts.ignored) == (job.name, census.ignored.total())
        and base.label is not None
        and (with_room(base.label, 0), base.columns) == (census.labelling.feature, census.columns)
    )


def _split_plan(
    name: str,
    census: Census,
    sizes: SizeModel,
    mixes: dict[tuple[str, str], Mix],
    intact: list[Shard],
    job: Job,
) -> tuple[SplitPlan, list[Shard]]:
    parts = census.splits[name]
    num_bytes = sum(part.predicted_bytes(sizes) for part in parts)
    shards = {shard.name: shard for shard in intact if shard.split == name}
    held = {shard: mix for (split, shard), mix in mixes.items() if split == name and shard}
    loose = (mix for (split, shard), mix in mixes.items() if split == name and shard not in shards)
    pool = Mix(num_bytes - sum(s.num_bytes for s in shards.values()), sum(loose, Mix()).strata)
    kept, pool_bytes, count = choose_shards(
        {shard: mixes[name, shard] for shard in shards}, pool, job.options
    )
    copied = sum((held[shard] for shard in held.keys() - kept), Mix())
    plan = SplitPlan(
        num_rows=sum(part.num_rows for part in parts),
        num_bytes=num_bytes,
        num_shards=max(1, len(kept) + count),  # Even if it has only rejects.
        num_kept=len(kept),
        kept_bytes=num_bytes - pool_bytes,
        copied_bytes=copied.num_bytes if copied.num_rows >= _ROWS_TO_MIX * count else 0,
    )
    return plan, [shards[shard] for shard in kept]


def _build(
    census: Census, matches: list[MatchStats], kept: dict[str, list[Shard]], job: Job
) -> str:
    identity = identify(census.partitions, census.labelling.identity, job)
    names = [shard.name for shards in kept.values() for shard in shards]
    history = ascii((job.base, names)).encode() + b"".join(match.digest for match in matches)
    return replace(identity, listing=identity.listing + history).build(job.writer)


def _change_warnings(
    census: Census, base: Manifest, matches: list[MatchStats], job: Job
) -> Iterator[str]:
    if count := sum(match.counts["moved"] for match in matches):
        id, before, after = min(match.first_move for match in matches if match.first_move)
        yield (
            f"The source moved {plural(count, 'image')} to another split, such as {id} from "
            f"{before} to {after}. A model that trained on them before will score too well on them."
        )
    classes, listed = census.labelling.classes, job.options.classes
    if listed and any(ours != theirs for ours, theirs in zip(classes, listed, strict=False)):
        yield (
            f"The source or {option('classes')} has the classes in another order. They keep the "
            "dataset's numbers, and new ones come last."
        )
    for name, column in census.columns.items():
        if (earlier := base.columns.get(name, column).dtype) != column.dtype:
            yield f"The column {name!r} was {earlier}, and its values now make it {column.dtype}."
