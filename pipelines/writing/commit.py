"""The last step: adds up the receipts, judges the rejects and publishes the dataset."""

import base64
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import replace

from pipelines.job.context import NO_SOURCE_NAME, Job
from pipelines.job.destination import DestinationContents, replaced_error
from pipelines.options import allowed_rejects, shaping_options
from pipelines.planning.copies import DUPLICATE
from pipelines.planning.labelling import with_room
from pipelines.planning.plan import ShardingPlan
from pipelines.summary import ShardSummary
from pipelines.updating.losses import check_removals
from pipelines.writing.duplicates import DuplicateSearch
from pipelines.writing.receipt import Receipt, ReceiptTotals, lost_shard_error, stored_receipt
from pipelines.writing.report import summarise, summarise_dry_run
from tfrecord_kit.dataset.publishing import Publication, new_manifest, with_shards
from tfrecord_kit.dataset.schema import RecordSchema
from tfrecord_kit.errors import DataError, option
from tfrecord_kit.format import naming
from tfrecord_kit.format.features import Image, encoding_of, features_of
from tfrecord_kit.format.manifest import Manifest, Update, find_manifest
from tfrecord_kit.images.scale import DEEP_CONVERSIONS
from tfrecord_kit.storage import map_requests

_UPDATES_REMEMBERED = 100


def send_plan(plan: ShardingPlan) -> Iterator[tuple[int, ShardingPlan]]:
    yield 0, replace(plan, partition_plans=[])


def commit(
    group: tuple[int, Iterable[ShardingPlan | Receipt]], *, job: Job
) -> Iterator[ShardSummary]:
    job.packs.clear()
    totals = ReceiptTotals()
    with closing(DuplicateSearch()) as search:
        for value in group[1]:
            if isinstance(value, ShardingPlan):
                plan = value
            else:
                totals.add(value)
                search.add(value)
        job.monitor.summary = summary = _conclude(plan, totals, search, job)
    yield summary


def _conclude(
    plan: ShardingPlan, totals: ReceiptTotals, search: DuplicateSearch, job: Job
) -> ShardSummary:
    if job.options.dry_run:
        return summarise_dry_run(plan, job)
    if plan.has_work:
        totals.sort(plan.layout.splits)
        manifest = _publish(plan, totals, search, job)
    else:
        manifest = _published_manifest(plan, job)
    return summarise(plan, manifest, totals, job)


def _publish(
    plan: ShardingPlan, totals: ReceiptTotals, search: DuplicateSearch, job: Job
) -> Manifest:
    destination, build = job.destination, plan.layout.build
    with destination.lock() as lock:
        contents = destination.look()
        manifest = contents.whole_dataset(build)  # This step, or a twin job, may have run before.
        if manifest is None:
            if contents.claimed_by in (build, None):  # None: a retry, after this very check failed.
                _check_rejects(plan, totals, contents, job)
                _check_no_empty_split(plan, totals, contents, job)
            destination.is_claimed_by(build)
            _check_shards(plan, totals, contents, job)
            updates = _updates(plan, totals, contents.manifest)
            publication = _publication(plan, totals, search, updates, job)
            _check_removals(contents.manifest, publication.manifest, job)
            _write_origins(totals.receipts, build, job)
            destination.publish(publication, totals.reject_lines(), lock)
            manifest = publication.manifest
        if contents.claimed_by in (build, None):
            destination.finish(replace(contents, manifest=manifest), lock)
    return manifest


def _published_manifest(plan: ShardingPlan, job: Job) -> Manifest:
    manifest = find_manifest(job.destination.path)
    if manifest is None or manifest.build != plan.layout.build:
        raise replaced_error(job.destination.path)
    return manifest


def _updates(
    plan: ShardingPlan, totals: ReceiptTotals, base: Manifest | None
) -> tuple[Update, ...]:
    if plan.changes is None or base is None:
        return ()
    added, written = totals.changes["added"], sum(r.shard.num_records for r in totals.receipts)
    removed = base.counts.written + added - written
    changes = replace(plan.changes, added=added, removed=removed, changed=totals.changes["changed"])
    update = Update(base=base.build, build=plan.layout.build, changes=changes)
    return (*base.updates, update)[-_UPDATES_REMEMBERED:]


def _value_range(plan: ShardingPlan, totals: ReceiptTotals, job: Job) -> tuple[float, ...] | None:
    base = find_manifest(job.destination.path) if job.base else None
    has_deep = totals.conversions.keys() & DEEP_CONVERSIONS or (base and base.value_range != ())
    return (plan.layout.value_range or None) if has_deep else ()


def _check_removals(base: Manifest | None, updated: Manifest, job: Job) -> None:
    """Again, now that the rejects are known. An older base may be due to lose many duplicates."""
    if base and job.base and job.base_hashes == "content":
        try:
            check_removals(base, updated.splits, updated.updates[-1].changes.removed, job)
        except DataError:
            job.destination.release_claim()
            raise


def _write_origins(receipts: list[Receipt], build: str, job: Job) -> None:
    """Streams the side file from the stored receipts, which together grow with the dataset."""
    destination = job.destination

    def line_of(receipt: Receipt) -> bytes:
        stored = stored_receipt(destination, build, receipt.shard.name)
        if stored is None or stored.shard != receipt.shard:
            raise lost_shard_error(destination.file(receipt.shard.name))
        return base64.b64decode(stored.origins)

    with destination.storage.writer(destination.file(naming.origins_name(build))) as stream:
        for line in map_requests(line_of, receipts, near=destination.path):
            stream.write(line)


def _check_shards(
    plan: ShardingPlan, totals: ReceiptTotals, contents: DestinationContents, job: Job
) -> None:
    shards = [receipt.shard for receipt in totals.receipts]
    accounted_for = sum(shard.num_records for shard in shards) + totals.rejects.total()
    planned = plan.layout.num_rows
    lacking = contents.lacking(shards)
    if lacking or (len(shards), accounted_for) != (plan.layout.num_shards, planned):
        raise lost_shard_error(job.destination.file(lacking[0] if lacking else ""))


def _check_rejects(
    plan: ShardingPlan, totals: ReceiptTotals, contents: DestinationContents, job: Job
) -> None:
    bad = totals.rejects.copy()
    num_images = plan.layout.num_rows - bad.pop(DUPLICATE, 0)
    rejected, allowed = bad.total(), allowed_rejects(job.options, num_images)
    if rejected <= allowed and rejected < num_images:
        return
    path, reasons = _give_up(plan, totals, contents, job), _listed(bad)
    if rejected == num_images:
        raise DataError(f"{path}: every image was rejected ({reasons}). That file says why.")
    raise DataError(
        f"{path}: {rejected:,} of {num_images:,} images were rejected ({reasons}), over the limit "
        f"of {allowed:,}. Repair or remove the files listed there, or raise "
        f"{option('max_rejects')}."
    )


def _check_no_empty_split(
    plan: ShardingPlan, totals: ReceiptTotals, contents: DestinationContents, job: Job
) -> None:
    """Refuses a split that loses every image. An update judges those of its base as removals."""
    earlier = contents.manifest.splits if contents.manifest and job.base else {}
    for split in (name for name in plan.layout.splits if name not in earlier):
        receipts = [receipt for receipt in totals.receipts if receipt.shard.split == split]
        if not receipts or any(receipt.shard.num_records for receipt in receipts):
            continue
        rejects = sum((Counter(receipt.rejects) for receipt in receipts), Counter[str]())
        fix = "Repair the files listed there, or take the split out of the source"
        if DUPLICATE in rejects:
            fix = (
                "Another split holds the same images: take the copies out of that one. To keep "
                f"them in both, which inflates the scores, add {option('keep_duplicates', True)}"
            )
        raise DataError(
            f"{_give_up(plan, totals, contents, job)}: every image of the split {split} was "
            f"rejected ({_listed(rejects)}). {fix}."
        )


def _give_up(
    plan: ShardingPlan, totals: ReceiptTotals, contents: DestinationContents, job: Job
) -> str:
    """Ends the job unpublished, and returns the path of the list of its rejects."""
    destination = job.destination
    path = destination.file(naming.REJECTS)
    if naming.MANIFEST in contents.files:  # The old dataset keeps its own list.
        path = destination.work_file(plan.layout.build, naming.REJECTS)
    destination.storage.write(path, totals.reject_lines())
    destination.release_claim()  # A run on the mended files needs no --overwrite. Receipts stay.
    return path


def _listed(rejects: Counter[str]) -> str:
    return ", ".join(f"{count:,} {reason}" for reason, count in rejects.most_common())


def _publication(
    plan: ShardingPlan,
    totals: ReceiptTotals,
    search: DuplicateSearch,
    updates: tuple[Update, ...],
    job: Job,
) -> Publication:
    encodings = {encoding for receipt in totals.receipts for encoding in receipt.encodings}
    sizes = sorted({size for receipt in totals.receipts for size in receipt.image_sizes})
    if "raw" in encodings and len(sizes) > 1:
        job.destination.release_claim()
        raise DataError(
            f"{NO_SOURCE_NAME}: raw images must all have one size, but there are "
            f"{sizes[0][0]}x{sizes[0][1]} and {sizes[1][0]}x{sizes[1][1]}. Add {option('resize')}."
        )
    label = with_room(plan.label, max((receipt.most for receipt in totals.receipts), default=0))
    image = Image(
        key=label.image_key,
        size_keys=label.size_keys,
        encoding=encoding_of(encodings),
        channels=job.encoder.loader.channels,
        size=sizes[0] if len(sizes) == 1 else None,
    )
    schema = RecordSchema(features=features_of(image, label, label.id_key, plan.columns))
    rejected, ignored = totals.rejects.total(), sum(plan.ignored.values())
    manifest = new_manifest(
        schema, name=job.name, build=plan.layout.build, rejected=rejected, ignored=ignored
    )
    warnings = (*search.warnings(totals.receipts, plan.label, job.destination),)
    return with_shards(
        replace(
            manifest,
            options=shaping_options(job.options),
            seed=job.options.seed,
            writer=plan.writer,
            warnings=warnings,
            updates=updates,
            value_range=_value_range(plan, totals, job),
        ),
        [receipt.shard for receipt in totals.receipts],
        {split: totals.labels[split] for split in plan.layout.splits},
        [receipt.blocks for receipt in totals.receipts],
        totals.label_totals,
    )
