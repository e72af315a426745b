"""What both engines say of a shard or a record that can't be read."""

from collections.abc import Iterator
from contextlib import contextmanager

from google.protobuf.message import DecodeError

from tfrecord_kit.errors import DataError
from tfrecord_kit.format.compression import DamagedStreamError
from tfrecord_kit.format.example import BadRecordError, Record, StoredFeatures, features_by_key
from tfrecord_kit.format.records import DamagedRecordError

SHORT_SHARD = "the shard ends before its last record"
NO_EXAMPLE = "is no tf.train.Example"
UNUSABLE_LABEL = (
    "has no label, or one that is negative or out of range. Name only the labelled files. "
    "`tfrk adopt` counts the examples that have none"
)


def shard_is_gone(path: str) -> DataError:
    return DataError(
        f"{path}: the shard is gone. If the dataset was written again, open it again; "
        "otherwise restore the file."
    )


def record_is_missing(path: str, record: int, offset: int) -> DamagedRecordError:
    return DamagedRecordError(path, record, offset, f"is missing: {SHORT_SHARD}")


def features_in(payload: bytes) -> StoredFeatures:
    try:
        return features_by_key(Record.FromString(payload))
    except DecodeError:
        raise BadRecordError(NO_EXAMPLE) from None


def lacks_value(key: str | None, kind: type) -> str:
    return f"has no single {kind.__name__} value under {key!r}"


@contextmanager
def as_plain_errors() -> Iterator[None]:
    """Raises damage as a DataError, which PyTorch can make again from a worker's text alone."""
    try:
        yield
    except (DamagedRecordError, DamagedStreamError) as error:
        raise DataError(str(error)) from error


def wrong_raw_length(length: int, expected: int) -> str:
    return f"has {length} bytes of pixels, not {expected}"
