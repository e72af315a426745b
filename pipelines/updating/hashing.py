"""Reads the arrivals, to learn whether the base holds their images."""

import functools
import pickle
from collections.abc import Iterator
from typing import Any

from pipelines.job.context import Job
from pipelines.planning.copies import content_hash
from pipelines.planning.rows import partition_of
from pipelines.sources.packed.scratch import checksum_in
from pipelines.updating.mail import Outbox, Parcel
from pipelines.updating.matching import ARRIVALS, UNREAD, Arrival, as_rejected
from tfrecord_kit.common.threads import ordered_map
from tfrecord_kit.format.origins import source_hash
from tfrecord_kit.images import RejectedImage
from tfrecord_kit.images.storing import open_image
from tfrecord_kit.storage import storage_for


def hash_arrivals(elements: list[tuple[int, Any]], *, job: Job) -> Iterator[tuple[int, Any]]:
    packs = []
    for partition, value in elements:
        if isinstance(value, Parcel) and value.kind == UNREAD:
            packs.append(value.pack)
        else:
            yield partition, value
    if not packs:
        return
    requests = storage_for(pickle.loads(packs[0])[0].row.path).parallel_requests
    job.monitor.begin("Comparing", unit="files")
    outbox = Outbox()
    for arrival in ordered_map(
        functools.partial(_hashed, job=job),
        (arrival for pack in packs for arrival in pickle.loads(pack)),
        threads=job.threads() + requests - 1,
        max_bytes=job.encoder.admission.read_ahead_bytes,
        bytes_of=lambda arrival: arrival.row.size,
    ):
        job.monitor.advance(1)
        if arrival.row.rejected:
            outbox.send_row(as_rejected(arrival.row, arrival.old_reject))
        else:
            outbox.send(ARRIVALS, partition_of(arrival.key), arrival)
        yield from outbox.deliver(only_if_full=True)
    yield from outbox.deliver()


def _hashed(arrival: Arrival, *, job: Job) -> Arrival:
    row, namesake, known = arrival.row, arrival.namesake, job.base_hashes
    try:
        loaded = job.encoder.load(row.image())
        key = digest = source_hash(loaded)
        content_key = content = content_hash(loaded)
        if (checksum := checksum_in(row.version)) is not None and checksum != digest:
            # A dry run unpacks nothing, and has got a stand-in.
            digest = namesake.source_hash if known == "stored" and namesake else checksum
            key = content_key = content = digest
        elif namesake is None or namesake.source_hash != digest:
            if known == "stored":  # The base knows only what this file would be stored as.
                stored = job.encoder.normalise(loaded).data
                key, content_key = source_hash(stored), content_hash(stored)
            elif arrival.old_reject and not arrival.copy_of:
                job.encoder.normalise(loaded)  # If it is still bad, no shard is written for it.
            elif isinstance(loaded, bytes):
                open_image(loaded)  # Most bad files show it in their header.
    except RejectedImage as error:
        return arrival._replace(row=row._replace(rejected=(error.reason, error.detail)))
    return arrival._replace(
        source_hash=digest, content_hash=content, key=key, content_key=content_key
    )
