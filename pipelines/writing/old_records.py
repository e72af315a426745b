"""Fetches the images that an update takes over from the records of its base."""

import io
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, cast

from xxhash import xxh3_64_intdigest

from pipelines.job.destination import Destination
from tfrecord_kit.format.example import Record, features_by_key, parse_features
from tfrecord_kit.format.features import Label
from tfrecord_kit.format.origins import Origin
from tfrecord_kit.format.records import DamagedRecordError, read_records
from tfrecord_kit.images import StoredImage
from tfrecord_kit.images.options import ImageEncoding
from tfrecord_kit.storage import storage_for

_GAP_WORTH_READING = 16_000


def old_images(
    origins: Iterable[Origin], destination: Destination, key: str
) -> dict[Origin, StoredImage]:
    """The images of these records. Lost or damaged ones are left out, and so get made again."""
    images = {}
    for run in _runs(origins):
        path, start = destination.file(run[0].shard), run[0].offset
        data = b""
        with suppress(FileNotFoundError):
            data = destination.storage.read(path, start, _end(run[-1]) - start)
        stream = io.BytesIO(data)
        for origin in run:
            stream.seek(origin.offset - start)
            with suppress(DamagedRecordError, StopIteration):
                image = parse_features(next(read_records(stream, path)))[key][0]
                if xxh3_64_intdigest(image) == origin.image_hash:
                    images[origin] = StoredImage(
                        image,
                        cast(ImageEncoding, origin.encoding),
                        origin.height,
                        origin.width,
                    )
    return images


def old_labels(path: str, label: Label) -> list[Any] | None:
    """The label of each record in a shard, or None if that is lost or damaged."""
    with suppress(FileNotFoundError, DamagedRecordError), storage_for(path).open(path) as stream:
        records = (Record.FromString(payload) for payload in read_records(stream, path))
        return [label.read(features_by_key(record)) for record in records]
    return None


def _runs(origins: Iterable[Origin]) -> Iterator[list[Origin]]:
    """Neighbours in a shard, which one request can fetch."""
    run: list[Origin] = []
    for origin in sorted(origins, key=lambda origin: (origin.shard, origin.offset)):
        if run and (
            origin.shard != run[-1].shard or origin.offset - _end(run[-1]) > _GAP_WORTH_READING
        ):
            yield run
            run = []
        run.append(origin)
    if run:
        yield run


def _end(origin: Origin) -> int:
    return origin.offset + origin.record_bytes
