"""A few of a dataset's images, stored again in a temporary folder as other settings would."""

import dataclasses
import functools
import itertools
import os
import statistics
from collections.abc import Generator, Sequence
from contextlib import closing, suppress
from typing import NamedTuple

import numpy as np

from tfrecord_kit.common.machine import usable_cores
from tfrecord_kit.common.threads import ordered_map
from tfrecord_kit.dataset.model import StoredDataset, StoredShard
from tfrecord_kit.dataset.schema import RecordSchema
from tfrecord_kit.format.compression import open_records
from tfrecord_kit.format.example import BadRecordError, encode_example
from tfrecord_kit.format.features import ClassLabel, Encoding, Image, features_of
from tfrecord_kit.format.index import BlockCutter
from tfrecord_kit.format.packing import Values
from tfrecord_kit.format.records import frame, read_records
from tfrecord_kit.images import (
    ImageOptions,
    StoredImage,
    decode_pixels,
    normalise,
    normalise_pixels,
    probe,
)
from tfrecord_kit.reading.faults import features_in

_IMAGES = 128
_BYTES_READ = 16_000_000
_BYTES_WRITTEN = 64_000_000
_MOST_RECORDS = 20_000

_Drawn = tuple[bytes, bytes | Values]  # A record, and its image.


class StoredSample(NamedTuple):
    source: StoredDataset
    image_bytes: float  # The mean.


class Sample:
    """A few images as a local dataset, repeated so that the start of an epoch hardly counts."""

    def __init__(
        self, source: StoredDataset, shards: list[StoredShard], pixel_bytes: int, folder: str
    ):
        self._source, self._folder, self._numbers = source, folder, itertools.count()
        records, self._images = zip(*_draw(source, shards), strict=True)
        largest = max(pixel_bytes, statistics.fmean(map(len, records)))
        copies = int(min(_BYTES_WRITTEN / largest, _MOST_RECORDS) // len(self._images))
        self._copies = max(1, copies)
        if source.schema.packing:  # Unpacking is part of what is timed.
            self.unchanged = StoredSample(
                self._write(records, source.schema), _mean_length(records)
            )
        else:
            self.unchanged = self._store(self._images, source.schema)

    @property
    def short_side(self) -> float:
        """The median of the images' shorter sides."""
        if self._source.schema.image_size:
            return min(self._source.schema.image_size)
        return statistics.median([*filter(None, map(_short_side, self._images))] or [0])

    def rewritten(self, options: ImageOptions) -> StoredSample:
        convert = functools.partial(self._convert, options=options)
        images = list(ordered_map(convert, self._images, threads=usable_cores()))
        encodings = {image.encoding for image in images}
        encoding: Encoding = encodings.pop() if len(encodings) == 1 else "mixed"
        channels = self._source.schema.channels
        schema = RecordSchema(
            features={"image": Image(encoding=encoding, channels=channels, size=options.resize)}
        )
        return self._store([image.data for image in images], schema)

    def _convert(self, image: bytes | Values, options: ImageOptions) -> StoredImage:
        source = self._source
        if not isinstance(image, bytes):
            return normalise_pixels(np.ascontiguousarray(image), options)
        if source.schema.encoding == "raw" and source.schema.image_size:
            pixels = np.frombuffer(image, np.uint8).reshape(
                *source.schema.image_size, source.schema.channels
            )
            return normalise_pixels(pixels, options)
        if source.schema.channels == 1:
            return normalise_pixels(np.ascontiguousarray(decode_pixels(image)[..., :1]), options)
        return normalise(image, options)

    def _store(self, images: Sequence[bytes], like: RecordSchema) -> StoredSample:
        height, width = like.image_size or (0, 0)
        payloads = [
            encode_example(image=image, label=0, id=str(n), height=height, width=width)
            for n, image in enumerate(images)
        ]
        schema = RecordSchema(
            features=features_of(
                dataclasses.replace(like.image, key="image"),
                ClassLabel(classes=self._source.classes),
            ),
            inferred=like.inferred,
        )
        return StoredSample(self._write(payloads, schema), _mean_length(images))

    def _write(self, payloads: Sequence[bytes], schema: RecordSchema) -> StoredDataset:
        records = [*map(frame, payloads)]
        path, cutter = os.path.join(self._folder, f"sample-{next(self._numbers)}"), BlockCutter()
        with open(path, "wb") as stream:
            for record in records * self._copies:
                stream.write(record)
                cutter.add(len(record))
        shard = StoredShard(
            path=path,
            split="train",
            num_bytes=cutter.num_bytes,
            num_records=len(records) * self._copies,
            compression=None,
        )
        return dataclasses.replace(
            self._source,
            root=self._folder,
            shards=(shard,),
            splits=("train",),
            schema=schema,
            manifest=None,
            index=np.array([(0, *block) for block in cutter.blocks], np.int64),
        )


def _short_side(image: bytes | Values) -> int | None:
    if not isinstance(image, bytes):
        return int(min(image.shape[:2]))
    header = probe(image)
    return min(header[1:]) if header else None


def _mean_length(items: Sequence[bytes]) -> float:
    return statistics.fmean(map(len, items))


def _draw(source: StoredDataset, shards: list[StoredShard]) -> list[_Drawn]:
    """The first records and images of shards from all over the split."""
    shards = [shard for shard in shards if shard.num_bytes and shard.num_records != 0]
    # Opening a shard in a bucket takes a while, so fewer are used unless they are tiny.
    mean_bytes = statistics.fmean(shard.num_bytes for shard in shards)
    wanted = 2 if source.on_gcs else 8 if mean_bytes > 1_000_000 else _IMAGES
    chosen = shards[:: max(1, len(shards) // wanted)][:wanted]
    images: list[_Drawn] = []
    for shard in chosen:
        count = size = 0
        with closing(_images_in(shard, source.schema)) as stored:
            for image in stored:
                images.append(image)
                count, size = count + 1, size + len(image[0])
                if max(count / _IMAGES, size / _BYTES_READ) * len(chosen) >= 1:
                    break
    return images


def _images_in(shard: StoredShard, schema: RecordSchema) -> Generator[_Drawn, None, None]:
    with open_records(shard.path, shard.compression) as stream:
        for payload in read_records(stream, shard.path):
            with suppress(BadRecordError):
                yield payload, schema.image_in(features_in(payload))
