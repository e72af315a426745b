"""What every step knows about the job that it is part of."""

from dataclasses import dataclass
from typing import Literal

from pipelines.job.destination import Claim, Destination
from pipelines.job.encoder import ImageEncoder
from pipelines.job.monitor import JobMonitor
from pipelines.job.packs import PackStore
from pipelines.options import ShardOptions
from tfrecord_kit.common.machine import usable_cores
from tfrecord_kit.errors import option

NO_SOURCE_NAME = "The source"  # A launcher that knows its path puts that in the message.
_THREADS_ON_A_CLUSTER = 2

KnownHashes = Literal["stored", "source", "content"]
"""The most that a base knows of its images. Each kind of hash comes with those before it."""


def start_afresh() -> str:
    """The advice where no update will do."""
    return f"write it afresh, with {option('overwrite', True)} in place of {option('update', True)}"


@dataclass(frozen=True, kw_only=True)
class Job:
    """A job's settings and helpers, of which each worker gets a copy."""

    name: str
    writer: str  # The launcher's `writer_fingerprint`.
    destination: Destination
    options: ShardOptions
    encoder: ImageEncoder
    monitor: JobMonitor
    packs: PackStore
    owns_machine: bool  # Otherwise the runner keeps the cores busy, with a shard for each.
    keeps_duplicates: bool
    base: str | None = None  # The build that --update starts from, if DEST holds one.
    base_hashes: KnownHashes = "content"

    def claim(self, build: str, num_shards: int, *, overwrite: bool) -> bool:
        """Takes DEST for a build. Returns False if that is published already."""
        claim = Claim(build, num_shards, self.writer, self.options.update, self.base)
        return self.destination.claim(claim, overwrite=overwrite)

    def threads(self, num_shards: int = 1) -> int:
        """How many images one step may work on at once."""
        if self.options.workers or self.owns_machine:
            return self.options.workers or usable_cores()
        return max(_THREADS_ON_A_CLUSTER, -(-usable_cores() // num_shards))
