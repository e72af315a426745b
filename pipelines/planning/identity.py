"""What makes two jobs the same job, and how that names their build.

A build is a hash of the job's identity and of the release that writes it. The manifest and the
claim name that release, so every later one can tell whether they come from the job in hand.
"""

import hashlib
import json
from dataclasses import dataclass

from pipelines.job.context import Job
from pipelines.job.destination import Claim
from pipelines.job.release import fingerprint_in, rewriting
from pipelines.options import shaping_options
from pipelines.planning.rows import Row
from pipelines.planning.stats import FIRST_ROWS, PartitionStats
from pipelines.source_image import read_file
from tfrecord_kit.format.manifest import Manifest
from tfrecord_kit.images import RejectedImage

_SCHEME = 1  # Stays 1 whatever the format's version, or no stored dataset would be recognised.


@dataclass(frozen=True, kw_only=True)
class JobIdentity:
    """The bytes that name a job's build.

    Stored datasets depend on them, so a new option may add to them only when it is given.
    """

    listing: bytes  # The options, and each image's id, split, label, size and version.
    loading: bytes  # What else decides the image that an id stands for.
    is_versioned: bool  # If not, the same identity may stand for other images.

    def build(self, writer: str) -> str:
        hashed = self.listing + self.loading + writer.encode()
        return hashlib.blake2b(hashed, digest_size=4).hexdigest()

    def made(self, output: Manifest | Claim) -> bool:
        return output.writer is not None and output.build == self.build(output.writer)


def identify(
    partitions: list[PartitionStats], classes: tuple[object, ...], job: Job
) -> JobIdentity:
    loader, options = job.encoder.loader, job.options
    settings = [_SCHEME, job.name, classes, loader.channels, options.seed, shaping_options(options)]
    if loader.version is not None:
        loading = ascii(loader.version).encode()
    elif loader.load is read_file:
        loading = b"".join(stats.paths_digest for stats in partitions)
    else:  # A function has no stable name, but its results are stable.
        first_rows = [row for stats in partitions for row in stats.first_rows][:FIRST_ROWS]
        loading = b"".join(_loaded_digest(row, job) for row in first_rows)
    return JobIdentity(
        listing=json.dumps(settings).encode() + b"".join(stats.digest for stats in partitions),
        loading=loading,
        is_versioned=_is_versioned(partitions, job),
    )


def _is_versioned(partitions: list[PartitionStats], job: Job) -> bool:
    version = job.encoder.loader_version
    if version == "":  # Files and archives, which give a version to all that can be read.
        return True
    return version is not None and not any(stats.lacks_versions for stats in partitions)


def choose_writer(identity: JobIdentity, job: Job) -> tuple[str, bool]:
    """The writer that names the build, and whether that may replace what DEST holds.

    What any release finished for this job stands, unless it is to be written afresh. What another
    left unfinished is replaced.
    """
    contents, writer, overwrite = job.destination.look(), job.writer, job.options.overwrite
    manifest = contents.manifest
    if manifest and identity.made(manifest):
        is_stale = (overwrite or not identity.is_versioned) and not contents.is_being_finished
        if contents.whole_dataset(manifest.build) and not is_stale:
            return str(manifest.writer), overwrite
        if is_stale and fingerprint_in(manifest.writer) == writer:
            writer = rewriting(writer, manifest.build)
    held = job.destination.current_claim() if contents.claimed_by else manifest
    is_superseded = (
        held is not None and held.build != identity.build(writer) and identity.made(held)
    )
    return writer, overwrite or is_superseded or may_take_over(job)


def may_take_over(job: Job) -> bool:
    """An update replaces one that was left unfinished, since the source may have moved on."""
    claim = job.destination.current_claim() if job.options.update else None
    return claim is not None and claim.is_update


def _loaded_digest(row: Row, job: Job) -> bytes:
    try:
        loaded = job.encoder.load(row.image())
    except RejectedImage as error:
        return error.reason.encode()
    data = loaded if isinstance(loaded, bytes) else repr(loaded.shape).encode() + loaded.tobytes()
    return hashlib.blake2b(data, digest_size=16).digest()
