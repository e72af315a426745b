"""Reads the candidates, to learn whether the base holds their images."""

import functools
import pickle
from collections.abc import Iterator
from typing import Any

from msgspec import structs

from pipelines.job.context import Job
from pipelines.planning.copies import content_hash
from pipelines.planning.rows import partition_of
from pipelines.source_image import checksum_in
from pipelines.updating.exchange import Outputs, TaggedPack
from pipelines.updating.matching import CANDIDATES, UNREAD, Candidate, as_rejected
from tfrecord_kit.common.threads import ordered_map
from tfrecord_kit.format.origins import source_hash
from tfrecord_kit.images import RejectedImage
from tfrecord_kit.images.storing import open_image
from tfrecord_kit.storage import storage_for


def hash_candidates(elements: list[tuple[int, Any]], *, job: Job) -> Iterator[tuple[int, Any]]:
    packs = []
    for partition, value in elements:
        if isinstance(value, TaggedPack) and value.tag == UNREAD:
            packs.append(value.pack)
        else:
            yield partition, value
    if not packs:
        return
    requests = storage_for(pickle.loads(packs[0])[0].row.path).parallel_requests
    job.monitor.begin("Comparing", unit="files")
    outputs = Outputs(job)
    for candidate in ordered_map(
        functools.partial(_hashed, job=job),
        (candidate for pack in packs for candidate in pickle.loads(pack)),
        threads=job.threads() + requests - 1,
        max_bytes=job.encoder.budget.read_ahead_bytes,
        bytes_of=lambda candidate: candidate.row.size,
    ):
        job.monitor.advance(1)
        if candidate.row.rejected:
            outputs.send_row(as_rejected(candidate.row, candidate.old_reject))
        else:
            outputs.send(CANDIDATES, partition_of(candidate.key), candidate)
        yield from outputs.flush(only_if_full=True)
    yield from outputs.flush()


def _hashed(candidate: Candidate, *, job: Job) -> Candidate:
    row, same_id, known = candidate.row, candidate.same_id, job.base_hashes
    try:
        loaded = job.encoder.load(row.image())
        key = digest = source_hash(loaded)
        content_key = content = content_hash(loaded)
        if (checksum := checksum_in(row.version)) is not None and checksum != digest:
            # A dry run unpacks nothing, and has got a stand-in.
            digest = same_id.source_hash if known == "stored" and same_id else checksum
            key = content_key = content = digest
        elif same_id is None or same_id.source_hash != digest:
            if known == "stored":  # The base knows only what this file would be stored as.
                stored = job.encoder.normalise(loaded).data
                key, content_key = source_hash(stored), content_hash(stored)
            elif candidate.old_reject and not candidate.copy_of:
                job.encoder.normalise(loaded)  # If it is still bad, no shard is written for it.
            elif isinstance(loaded, bytes):
                open_image(loaded)  # Most bad files show it in their header.
    except RejectedImage as error:
        return structs.replace(
            candidate, row=structs.replace(row, rejected=(error.reason, error.detail))
        )
    return structs.replace(
        candidate, source_hash=digest, content_hash=content, key=key, content_key=content_key
    )
