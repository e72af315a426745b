"""Changes worth trying on our reader: other options, or the same images stored another way."""

import dataclasses
import functools
import math
from typing import Any

from tfrecord_kit.augment.plan import plan_augmentation
from tfrecord_kit.common.text import format_bytes, plural
from tfrecord_kit.dataset.model import StoredDataset
from tfrecord_kit.errors import DataError
from tfrecord_kit.images import ImageOptions, RejectedImage
from tfrecord_kit.profiling.advice.candidates import Candidate, Evidence, Proposals
from tfrecord_kit.profiling.advice.samples import Sample
from tfrecord_kit.profiling.measuring.probe import Probe
from tfrecord_kit.profiling.reader_probes import ReaderSetup
from tfrecord_kit.profiling.results import Hint
from tfrecord_kit.reading.engines import native_is_missing, why_graph
from tfrecord_kit.reading.options import Cache, TrainBatchOptions
from tfrecord_kit.reading.order.spans import share_kept
from tfrecord_kit.reading.plans import check_fits

_SHARD_AGAIN = "tfrk shard images SRC DEST"
_WORTH_TRYING = 0.1  # Of the time: saving less couldn't be told from noise.
_SMALL_SHARD_BYTES = 10_000_000
_MANY_SHARDS = 16
_ROOM_TO_CROP = 256 / 224


class ReaderFixes:
    """Proposes changes. `source` and `asked` are the user's; `setup` has those made so far."""

    def __init__(
        self,
        source: StoredDataset,
        setup: ReaderSetup,
        asked: TrainBatchOptions,
        size: tuple[int, int],
        sample: Sample,
        evidence: Evidence,
    ) -> None:
        self._source, self._setup, self._size, self._sample = source, setup, size, sample
        self._options = options = setup.options
        self._is_on_sample = setup.source is not source
        self._diagnosis, self._read = evidence.diagnosis, evidence.passes.get("read")
        self._is_native = options.engine == "native"
        self._shards = source.shards_of(asked.split)
        self._batch_size = asked.batch_size
        self._stored_bytes = sum(shard.num_bytes for shard in self._shards)
        self._crops_at_random = bool(options.views or plan_augmentation(options.augment).crop)
        estimate = self._stored_bytes / (
            source.sampled_record_bytes or sample.unchanged.record_bytes
        )
        self._count = sum(shard.num_records or 0 for shard in self._shards) or estimate
        self._count_read = self._count * share_kept(source, asked.split)

    def propose(self) -> Proposals:
        is_held_back = (self._options.parallelism or math.inf) < self._diagnosis.cores
        if is_held_back:
            yield self._parallelism(self._diagnosis.cores)
        if not self._is_on_sample:
            yield from self._larger_shards()
        if not self._setup.is_rewritten:
            yield from self._resized()
        yield from self._caches()
        if not self._setup.is_rewritten:
            yield from self._raw()
        yield from self._native_engine()  # Late, since it may have kernels to compile.
        if not is_held_back and self._diagnosis.cause == "not_parallel":
            yield self._parallelism(2 * (self._options.parallelism or self._diagnosis.cores))

    def _share(self, *stages: str) -> float:
        return self._diagnosis.share(*stages)

    @staticmethod
    def _candidate(setup: ReaderSetup, **words: Any) -> Candidate:
        return Candidate(probe=setup.probe(), recipe=setup, **words)

    @property
    def _on_sample(self) -> ReaderSetup:
        if self._is_on_sample:
            return self._setup
        sample = self._sample.unchanged.source
        return dataclasses.replace(self._setup.changed(split="train"), source=sample)

    @property
    def _with_whole_batches(self) -> ReaderSetup:
        """The sample at the user's batch size: shortened batches would hide a large gain."""
        return self._on_sample.changed(batch_size=self._batch_size)

    @functools.cached_property
    def _unchanged_sample(self) -> Probe | None:
        return None if self._is_on_sample else self._on_sample.probe()

    @property
    def _control(self) -> Probe | None:
        """The same images unchanged, unless it is the real storage that has to be beaten."""
        return None if self._diagnosis.bottleneck == "read" else self._unchanged_sample

    def _ceiling(self, shrinkage: float = 1.0) -> float:
        """The most speed-up that the real storage allows, since the sample is on a local disk."""
        is_slow = self._source.is_remote or self._diagnosis.cause == "storage"
        if self._read and is_slow and not self._is_on_sample:
            return self._read.rate * shrinkage / self._diagnosis.images_per_s
        return math.inf

    def _native_engine(self) -> Proposals:
        """The native engine behind tf.data, which is what the graph engine's user would get."""
        if self._is_native or why_graph(self._options) or native_is_missing():
            return
        # A bucket's long windows would swamp a pass, and a second cache might not fit.
        on_sample = self._source.is_remote or bool(self._options.cache)
        setup = (self._on_sample if on_sample else self._setup).changed(engine="native")
        yield self._candidate(
            dataclasses.replace(setup, as_tf_data=True),
            kind="engine",
            change="Use the native engine",
            how='Leave out --engine graph, or engine="graph" in Python',
            cost="it needs Python, so it can't run on a pod's remote workers or a tf.data service",
            control=self._unchanged_sample if on_sample else None,
            ceiling=self._ceiling() if on_sample else math.inf,
        )

    def _parallelism(self, threads: int) -> Candidate:
        return self._candidate(
            self._setup.changed(parallelism=threads),
            kind="parallelism",
            change=f"Use {threads} threads",
            how=f"--parallelism {threads}, or parallelism={threads} in Python",
            cost="more of the cores",
        )

    def _larger_shards(self) -> Proposals:
        mean = self._stored_bytes / len(self._shards)
        if len(self._shards) < _MANY_SHARDS or mean >= _SMALL_SHARD_BYTES or self._options.cache:
            return
        candidate = self._candidate(
            self._on_sample,
            kind="larger_shards",
            change=f"Join the {plural(len(self._shards), 'shard')} of about {format_bytes(mean)}",
            how=f"{_SHARD_AGAIN} --shard-size 100MB",
            cost=f"a copy of {format_bytes(self._stored_bytes)}",
        )
        if self._source.is_remote:
            yield candidate.untried("the profiler writes nothing to a bucket")
        elif self._share("read") >= _WORTH_TRYING:
            yield candidate

    def _resized(self) -> Proposals:
        if self._share("read", "decode", "resize") < _WORTH_TRYING:
            return
        if self._crops_at_random:
            side = math.ceil(max(self._size) * _ROOM_TO_CROP)
            if self._sample.short_side > 1.2 * side:
                options, loss = ImageOptions(short_side=side), "; small crops lose detail"
                change = f"Shrink the images to {side} px in advance"
                yield from self._rewritten("resize", change, f"--short-side {side}", options, loss)
        elif self._source.schema.image.size != self._size:
            change, options = "Resize the images in advance", ImageOptions(resize=self._size)
            yield from self._rewritten("resize", change, self._resize_flag, options)

    def _raw(self) -> Proposals:
        is_possible = not self._crops_at_random and self._source.schema.image.encoding != "raw"
        if is_possible and self._share("decode", "resize") >= _WORTH_TRYING:
            flags = f"{self._resize_flag} --encoding raw"
            options = ImageOptions(resize=self._size, encoding="raw")
            yield from self._rewritten("raw", "Store raw pixels", flags, options)

    @property
    def _resize_flag(self) -> str:
        height, width = self._size
        return f"--resize {height}" if height == width else f"--resize {height}x{width}"

    def _rewritten(
        self, kind: str, change: str, flags: str, options: ImageOptions, loss: str = ""
    ) -> Proposals:
        how = f"{_SHARD_AGAIN} {flags}"
        try:
            stored = self._sample.rewritten(options)
        except RejectedImage as rejection:
            text = (
                f"{change}: {how}. Its gain is unknown: an image was rejected ({rejection.detail})."
            )
            yield Hint(kind=kind, text=text)
            return
        yield self._candidate(
            dataclasses.replace(self._with_whole_batches, source=stored.source, is_rewritten=True),
            kind=kind,
            change=change,
            how=how,
            cost=f"about {format_bytes(self._count * stored.record_bytes)} on disk, against "
            f"{format_bytes(self._stored_bytes)} now{loss}",
            control=self._control,
            ceiling=self._ceiling(self._sample.unchanged.record_bytes / stored.record_bytes),
        )

    def _caches(self) -> Proposals:
        options = self._options
        pixel_bytes = self._size[0] * self._size[1] * self._source.schema.image.channels
        decoding = self._share("parse", "decode", "resize")
        if options.cache and self._is_on_sample:  # The plan has its cache.
            return
        if options.cache != "decoded" and not self._crops_at_random and decoding >= _WORTH_TRYING:
            yield from self._cache("decoded", pixel_bytes, 1 if self._is_native else 2)
        if options.cache is None and self._share("read") >= _WORTH_TRYING:
            image_bytes = self._stored_bytes / self._count
            if self._setup.is_rewritten:
                (shard,) = self._setup.source.shards
                image_bytes = shard.num_bytes / (shard.num_records or 1)
            yield from self._cache("encoded", image_bytes)

    def _cache(self, cache: Cache, image_bytes: float, copies_while_filling: int = 1) -> Proposals:
        try:
            needed = image_bytes * copies_while_filling
            check_fits(self._source.root, cache, records=self._count_read, record_bytes=needed)
        except DataError:
            return
        setup = self._with_whole_batches if cache == "decoded" else self._on_sample
        yield self._candidate(
            setup.changed(cache=cache),
            kind=f"cache_{cache}",
            change=f"Keep the {cache} images in memory",
            how=f'--cache {cache}, or cache="{cache}" in Python',
            cost=f"about {format_bytes(self._count_read * image_bytes)} of memory, filled before "
            "the first batch",
            control=self._control,
        )
