"""The transform that writes a dataset. It only wires plain functions together.

The graph has one leaf and no tagged outputs, because Dask can run nothing else.
"""

import os
import pickle
import sys
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import apache_beam as beam

from pipelines.job.context import Job
from pipelines.job.destination import Destination
from pipelines.job.encoder import ImageEncoder
from pipelines.job.memory import MemoryBudget
from pipelines.job.packs import PackStore
from pipelines.job.release import writer_fingerprint
from pipelines.listing import check_same_task
from pipelines.options import ShardOptions, image_options
from pipelines.planning.cut import cut_partition, send_partition_plans
from pipelines.planning.partitioning import partition_rows
from pipelines.planning.plan import make_plan
from pipelines.planning.scale import PARTITIONS_AT_ONCE, run_surveys
from pipelines.planning.stats import partition_stats
from pipelines.planning.stratify import draw_splits, list_undrawn, take_splits
from pipelines.runners.beam_internals import turn_off_timed_flush
from pipelines.runners.beam_options import runs_in_this_process
from pipelines.runners.results import hide_expected_tracebacks
from pipelines.runners.steps import Spread, apply, apply_to_batches, gathered, monitor_of, start
from pipelines.source_image import Loader, num_files
from pipelines.updating import matching
from pipelines.updating.base import find_base, hashes_known, list_base
from pipelines.updating.exchange import keep_if, run_round
from pipelines.updating.hashing import hash_candidates
from pipelines.updating.schema import list_labels, send_schemas
from pipelines.updating.update_plan import plan_update, update_stats
from pipelines.writing.commit import commit, send_plan
from pipelines.writing.revising import find_duplicates, revise_shards
from pipelines.writing.write import write_shards
from tfrecord_kit.format.manifest import Manifest
from tfrecord_kit.format.naming import dataset_name
from tfrecord_kit.storage import absolute, base_name

_FILES_PER_BATCH = 50_000
_BASE_BYTES_PER_BATCH = 8_000_000
_MAX_NAME_LENGTH = 100  # Leaves room, in a file name, for the split and the numbers.


class WriteImageShards(beam.PTransform):
    """Writes `SourceImage` elements as a dataset in `dest`, and gives one `ShardSummary`.

    Only references to images are shuffled. A bad image is skipped and listed in rejects.jsonl.
    So is a copy of an image that another split holds, unless the source `is_benchmark`.
    """

    def __init__(
        self,
        dest: str | os.PathLike[str],
        options: ShardOptions | None = None,
        *,
        loader: Loader | None = None,
        is_benchmark: bool = False,
    ) -> None:
        super().__init__()
        self._destination = Destination(absolute(dest))
        self._options = options or ShardOptions()
        self._loader = loader or Loader()
        self._is_benchmark = is_benchmark

    def expand(self, images: beam.PCollection) -> beam.PCollection:
        check_same_task(images, self._options)
        contents = self._destination.look()  # Refuses a wrong folder before any listing.
        base = None
        if self._options.update:
            base = find_base(self._destination, contents, self._options, self._loader.channels)
        hide_expected_tracebacks()
        turn_off_timed_flush(images.pipeline)
        job = self._job(images.pipeline, base)
        listed = images | "Hash" >> apply_to_batches(
            partition_rows, batch_size=_FILES_PER_BATCH, size_of=num_files, job=job
        )
        if base:
            job = replace(job, base_hashes=hashes_known(job, base, contents))
            listed = _matched(listed, job)
        if job.options.stratify:
            listed = _stratified(listed, job)
        # An empty pack, so that the planner runs even if the source has nothing.
        rows = (listed, start(images, (0, pickle.dumps([])))) | "Rows" >> beam.Flatten()
        return _written(rows, _planned(rows, job), job)

    def _job(self, pipeline: beam.Pipeline, base: Manifest | None) -> Job:
        name = self._options.name or (base.name if base else base_name(self._destination.path))
        monitor = monitor_of(pipeline)
        owns_machine = runs_in_this_process(pipeline)
        budget = MemoryBudget(check_running=monitor.check_running, on_cluster=not owns_machine)
        images = image_options(self._options)
        value_range = images.value_range or (base.value_range if base else ())
        return Job(
            name=dataset_name(name)[:_MAX_NAME_LENGTH],
            writer=writer_fingerprint(),
            destination=self._destination,
            options=self._options,
            encoder=ImageEncoder(
                self._loader,
                images,
                budget,
                before_exif=self._options.before_exif,
                value_range=value_range,
            ),
            monitor=monitor,
            packs=PackStore(is_local=owns_machine),
            owns_machine=owns_machine,
            keeps_duplicates=self._options.keep_duplicates or self._is_benchmark,
            base=base.build if base else None,
        )


def _planned(rows: beam.PCollection, job: Job) -> beam.PCollection:
    """The job's one `ShardingPlan`."""
    stats = (
        gathered("GroupForStats", rows)
        | "Count" >> apply(update_stats if job.base else partition_stats, job=job)
        | "Survey" >> apply_to_batches(run_surveys, batch_size=PARTITIONS_AT_ONCE, job=job)
    )
    planner = plan_update if job.base else make_plan
    return gathered("GatherStats", stats) | "Plan" >> apply(planner, job=job)


def _written(rows: beam.PCollection, plan: beam.PCollection, job: Job) -> beam.PCollection:
    """Cuts the rows into shards, writes and publishes those, and gives the summary."""
    plans = plan | "SendPartitionPlans" >> apply(send_partition_plans, job=job)
    slices = gathered("GroupForCut", rows, plans) | "Cut" >> apply(cut_partition, job=job)
    receipts = gathered("GroupByShard", slices) | "Write" >> _on_all_cores(write_shards, job)
    if not job.keeps_duplicates:
        found = gathered("GatherMarks", receipts) | "FindDuplicates" >> apply(
            find_duplicates, job=job
        )
        losers = gathered("GroupForRevision", slices, found)
        receipts = losers | "Revise" >> _on_all_cores(revise_shards, job)
    whole = gathered("GatherReceipts", receipts, plan | "SendPlan" >> apply(send_plan))
    return whole | "Commit" >> apply(commit, job=job)


def _on_all_cores(
    function: Callable[..., Iterable[Any]], job: Job, **arguments: Any
) -> beam.PTransform:
    """A runner with many workers deals the elements out. Alone, one call gets them all."""
    at_once = sys.maxsize if job.owns_machine else 1
    return apply_to_batches(function, batch_size=at_once, job=job, **arguments)


def _matched(rows: beam.PCollection, job: Job) -> beam.PCollection:
    """Gives each row its `Match`, and any split that it has been drawn into before."""

    def in_round(step: Any) -> beam.PTransform:
        return beam.GroupByKey() | _on_all_cores(run_round, job, step=step)

    origins = (
        start(rows, None, "StartBase")
        | "ListBase" >> apply(list_base, job=job)
        | "SpreadBase" >> Spread()
        | "SendOrigins"
        >> apply_to_batches(
            matching.send_origins, batch_size=_BASE_BYTES_PER_BATCH, size_of=len, job=job
        )
    )
    labels = gathered("GroupForLabels", rows) | "ListLabels" >> apply(list_labels)
    schemas = gathered("GatherLabels", labels) | "SendSchemas" >> apply(send_schemas, job=job)
    merged = (rows, origins, schemas) | "RowsAndOrigins" >> beam.Flatten()
    by_id = merged | "MatchIds" >> in_round(matching.match_ids)
    candidates = (
        by_id
        | "Candidates" >> apply(keep_if, is_tagged=True)
        | "HashCandidates" >> _on_all_cores(hash_candidates, job)
        | "MatchFiles" >> in_round(matching.match_files)
        | "MatchContents" >> in_round(matching.match_contents)
        | "MatchGroups" >> in_round(matching.match_groups)
        | "Settle" >> in_round(matching.settle)
    )
    # Most rows are as they were, and needn't be shuffled through the other rounds.
    stayed = by_id | "Stayed" >> apply(keep_if, is_tagged=False)
    return (stayed, candidates) | "Matched" >> beam.Flatten()


def _stratified(rows: beam.PCollection, job: Job) -> beam.PCollection:
    options = job.options
    undrawn = gathered("GroupForUndrawn", rows) | "ListUndrawn" >> apply(list_undrawn)
    splits = gathered("GatherUndrawn", undrawn) | "Draw" >> apply(draw_splits, options=options)
    grouped = gathered("GroupForSplits", rows, splits)
    return grouped | "TakeSplits" >> apply(take_splits, job=job)
