"""Reads the arrivals, to learn whether the base holds their images."""

import functools
import pickle
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from xxhash import xxh3_64_intdigest

from pipelines.job.context import Job
from pipelines.job.encoder import ImageEncoder
from pipelines.planning.rows import partition_of
from pipelines.sources.packed.scratch import checksum_in
from pipelines.updating.mail import Outbox, Parcel
from pipelines.updating.matching import ARRIVALS, UNREAD, Arrival, as_rejected
from tfrecord_kit.common.threads import ordered_map
from tfrecord_kit.format.origins import source_hash
from tfrecord_kit.images import RejectedImage
from tfrecord_kit.images.storing import open_image
from tfrecord_kit.storage import storage_for


def hash_arrivals(
    elements: list[tuple[int, Any]], *, job: Job, by_stored_bytes: bool, is_first_release: bool
) -> Iterator[tuple[int, Any]]:
    """`by_stored_bytes` is for a base with no side file, which knows nothing of its sources."""
    packs = []
    for partition, value in elements:
        if isinstance(value, Parcel) and value.kind == UNREAD:
            packs.append(value.pack)
        else:
            yield partition, value
    if not packs:
        return
    storer = None
    if by_stored_bytes:
        options = replace(job.encoder.options, like_first_release=is_first_release)
        storer = replace(job.encoder, options=options)
    requests = storage_for(pickle.loads(packs[0])[0].row.path).parallel_requests
    job.monitor.begin("Comparing", unit="files")
    outbox = Outbox()
    for arrival in ordered_map(
        functools.partial(_hashed, job=job, storer=storer),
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


def _hashed(arrival: Arrival, *, job: Job, storer: ImageEncoder | None) -> Arrival:
    row, namesake = arrival.row, arrival.namesake
    try:
        loaded = job.encoder.load(row.image())
        key = digest = source_hash(loaded)
        if (checksum := checksum_in(row.version)) is not None and checksum != digest:
            # A dry run unpacks nothing, and has got a stand-in.
            key = digest = namesake.source_hash if storer and namesake else checksum
        elif namesake is None or namesake.source_hash != digest:
            if storer:
                key = _stored_hash(loaded, storer, job.encoder)
            elif arrival.old_reject:
                job.encoder.normalise(loaded)  # If it is still bad, no shard is written for it.
            elif isinstance(loaded, bytes):
                open_image(loaded)  # Most bad files show it in their header.
    except RejectedImage as error:
        return arrival._replace(row=row._replace(rejected=(error.reason, error.detail)))
    return arrival._replace(source_hash=digest, key=key)


def _stored_hash(loaded: Any, storer: ImageEncoder, encoder: ImageEncoder) -> int:
    try:
        return xxh3_64_intdigest(storer.normalise(loaded).data)
    except RejectedImage:  # This release may take what the base's refused.
        return xxh3_64_intdigest(encoder.normalise(loaded).data)
