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
from tfrecord_kit.format.example import BadRecordError, Record, features_by_key
from tfrecord_kit.format.features import Image, encoding_of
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
    record_bytes: float  # The mean.


class Sample:
    """A few images as a local dataset, repeated so that the start of an epoch hardly counts."""

    def __init__(
        self, source: StoredDataset, shards: list[StoredShard], pixel_bytes: int, folder: str
    ):
        self._source, self._folder, self._numbers = source, folder, itertools.count()
        self._payloads, self._images = zip(*_draw(source, shards), strict=True)
        largest = max(pixel_bytes, statistics.fmean(map(len, self._payloads)))
        copies = int(min(_BYTES_WRITTEN / largest, _MOST_RECORDS) // len(self._images))
        self._copies, self._feature = max(1, copies), source.schema.image
        self.unchanged = self._write(self._payloads, source.schema)

    @property
    def short_side(self) -> float:
        """The median of the images' shorter sides."""
        if self._feature.size:
            return min(self._feature.size)
        return statistics.median([*filter(None, map(_short_side, self._images))] or [0])

    def rewritten(self, options: ImageOptions) -> StoredSample:
        """The same records, with their images stored as `options` say."""
        convert = functools.partial(self._convert, options=options)
        images = list(ordered_map(convert, self._images, threads=usable_cores()))
        key, channels = self._feature.key, self._feature.channels
        encoding = encoding_of({image.encoding for image in images})
        feature = Image(
            key=key, encoding=encoding, channels=channels, size=options.resize, size_keys=None
        )
        records = [*map(Record.FromString, self._payloads)]
        for record, image in zip(records, images, strict=True):
            features_by_key(record)[key].bytes_list.value[:] = [image.data]
        payloads = [record.SerializeToString() for record in records]
        return self._write(payloads, self._source.schema.with_feature("image", feature))

    def _convert(self, image: bytes | Values, options: ImageOptions) -> StoredImage:
        feature = self._feature
        if isinstance(image, bytes) and feature.is_raw and feature.size:
            image = np.frombuffer(image, np.uint8).reshape(*feature.size, feature.channels)
        elif isinstance(image, bytes) and feature.channels == 1:
            image = decode_pixels(image)[..., :1]
        if isinstance(image, bytes):
            return normalise(image, options)
        return normalise_pixels(np.ascontiguousarray(image), options)

    def _write(self, payloads: Sequence[bytes], schema: RecordSchema) -> StoredSample:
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
        source = dataclasses.replace(
            self._source,
            root=self._folder,
            shards=(shard,),
            splits=("train",),
            schema=schema,
            manifest=None,
            mixture=(),
            index=np.array([(0, *block) for block in cutter.blocks], np.int64),
        )
        return StoredSample(source, statistics.fmean(map(len, payloads)))


def _short_side(image: bytes | Values) -> int | None:
    if not isinstance(image, bytes):
        return int(min(image.shape[:2]))
    header = probe(image)
    return min(header[1:]) if header else None


def _draw(source: StoredDataset, shards: list[StoredShard]) -> list[_Drawn]:
    """The first records and images of shards from all over the split."""
    shards = [shard for shard in shards if shard.num_bytes and shard.num_records != 0]
    # Opening a shard in a bucket takes a while, so fewer are used unless they are tiny.
    mean_bytes = statistics.fmean(shard.num_bytes for shard in shards)
    wanted = 2 if source.is_remote else 8 if mean_bytes > 1_000_000 else _IMAGES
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
                yield payload, schema.image.read(features_in(payload))
