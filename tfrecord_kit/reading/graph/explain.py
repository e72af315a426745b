"""Finds the shard and the record behind one of TensorFlow's errors, which name neither."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice

import numpy as np
import tensorflow as tf

from tfrecord_kit.common.machine import usable_cores
from tfrecord_kit.common.threads import ordered_map
from tfrecord_kit.dataset.model import StoredDataset
from tfrecord_kit.errors import DataError, TfrecordKitError
from tfrecord_kit.format.compression import open_records
from tfrecord_kit.format.example import BadRecordError
from tfrecord_kit.format.features import Image
from tfrecord_kit.format.index import OFFSET, RECORDS, SHARD
from tfrecord_kit.format.records import FRAMING_BYTES, DamagedRecordError, read_records
from tfrecord_kit.images import RejectedImage, decode_pixels
from tfrecord_kit.reading.faults import (
    SHORT_SHARD,
    UNUSABLE_LABEL,
    features_in,
    record_is_missing,
    shard_is_gone,
    wrong_raw_length,
)
from tfrecord_kit.reading.graph.from_arrays import native_fault_in
from tfrecord_kit.reading.graph.screening import DOUBTFUL_IMAGE, screened
from tfrecord_kit.reading.graph.unpacking import BAD_VALUE
from tfrecord_kit.storage import storage_for

_AT_OFFSET = re.compile(r"record at (\d+)")
_IN_FRAMING = re.compile(f"record at \\d+|inflate\\(\\)|{SHORT_SHARD}")
_IN_CONTENTS = re.compile(
    f"Decode(Jpeg|AndCropJpeg|Image|Raw)|ExtractJpegShape|ParseExample|{BAD_VALUE}|is_whole"
    f"|{re.escape(UNUSABLE_LABEL)}|{re.escape(DOUBTFUL_IMAGE)}"
)


def explain(stored: StoredDataset, error: BaseException) -> TfrecordKitError:
    message = str(getattr(error, "message", error))
    if named := native_fault_in(message):
        return named
    for search in _searches(stored, message):
        if found := _first_fault(stored, search):
            return found
    return DataError(
        f"{stored.root}: no damaged record explains this error. `tfrk verify --decode` checks "
        f"every record.\n{type(error).__name__}: {message.strip()}"
    )


def _searches(stored: StoredDataset, message: str) -> Iterator[Callable[[int], None]]:
    """Checks of one shard, cheapest first, that raise at a fault."""
    yield partial(_check_if_named, stored, message)
    if (offset := _AT_OFFSET.search(message)) and stored.index is not None:
        yield partial(_check_block_at, stored, int(offset[1]))
    if _IN_FRAMING.search(message):
        yield partial(_check_shard, stored)
    elif (
        _IN_CONTENTS.search(message)
        or stored.schema.image.packing
        or (stored.schema.image.encoding == "raw" and "Input to reshape" in message)
    ):
        yield partial(_check_shard, stored, message=message)


def _first_fault(stored: StoredDataset, check: Callable[[int], None]) -> TfrecordKitError | None:
    threads = max(usable_cores(), 8 if stored.is_remote else 1)
    try:
        # A test split's records may lack labels, and be no fault of training's.
        numbers = sorted(range(len(stored.shards)), key=lambda n: stored.shards[n].split != "train")
        list(ordered_map(check, numbers, threads=threads, may_stall=True))
    except TfrecordKitError as fault:
        return fault
    return None


def _check_if_named(stored: StoredDataset, message: str, number: int) -> None:
    if stored.shards[number].path in message:
        _check_shard(stored, number)


def _check_block_at(stored: StoredDataset, offset: int, number: int) -> None:
    assert stored.index is not None
    rows = stored.index[slice(*np.searchsorted(stored.index[:, SHARD], [number, number + 1]))]
    shard = stored.shards[number]
    if not len(rows) or offset >= shard.num_bytes:
        return
    block = int(np.searchsorted(rows[:, OFFSET], offset, side="right")) - 1
    start, before = int(rows[block, OFFSET]), int(rows[:block, RECORDS].sum())
    _check_present(shard.path)
    with open_records(shard.path, None) as stream:
        stream.seek(start)
        records = read_records(stream, shard.path, record=before, offset=start)
        for _ in islice(records, int(rows[block, RECORDS])):
            pass


def _check_shard(stored: StoredDataset, number: int, message: str | None = None) -> None:
    """Checks the framing and, given the error's message, the contents too."""
    shard = stored.shards[number]
    _check_present(shard.path)
    record = offset = 0
    with open_records(shard.path, shard.compression) as stream:
        for payload in read_records(stream, shard.path):
            if message and (fault := _fault_in(stored, payload, message)):
                raise DamagedRecordError(shard.path, record, offset, fault)
            record, offset = record + 1, offset + len(payload) + FRAMING_BYTES
    if record < (shard.num_records or 0):
        raise record_is_missing(shard.path, record, offset)


def _check_present(path: str) -> None:
    if storage_for(path).stat(path) is None:
        raise shard_is_gone(path)


def _fault_in(stored: StoredDataset, payload: bytes, message: str) -> str | None:
    image, label = stored.schema.image, stored.schema.label
    try:
        features = features_in(payload)
        if label and UNUSABLE_LABEL in message:
            value = label.read(features, optional=True)
            with suppress(BadRecordError):
                label.check(value)
                if label.is_given(value):
                    return None
            return UNUSABLE_LABEL
        for feature in stored.schema.features.values():
            # An unlabelled record is at fault only where a label was required.
            is_named = re.search(rf"(Key|Feature): {re.escape(feature.key)}[ ,.]", message)
            if is_named or feature is label:
                feature.read(features, optional=f"Feature: {feature.key} " not in message)
        value = image.read(features)
    except BadRecordError as error:
        return str(error)
    return _fault_of_image(value, image) if isinstance(value, bytes) else None


def _fault_of_image(image: bytes, feature: Image) -> str | None:
    if feature.is_raw:
        expected = feature.channels * int(np.prod(feature.size or 0))
        return None if len(image) == expected else wrong_raw_length(len(image), expected)
    try:
        screened(tf.constant([image]), feature)
        tf.io.decode_image(image, feature.channels, expand_animations=False)
    except tf.errors.InvalidArgumentError:
        try:
            decode_pixels(image)
        except RejectedImage as rejection:
            return f"holds an image that we can't decode: {rejection.detail.rstrip('.')}"
        return DOUBTFUL_IMAGE
    return None
