"""The files that a node of anyone's pipeline reads: how many, how large, and a merged sample."""

import os
import statistics
from dataclasses import dataclass

import tensorflow as tf

from tfrecord_kit.format.records import HEADER, payload_length
from tfrecord_kit.profiling.tf_data.nodes import Node

_FILES_MEASURED = 8
_FILES_MERGED = 1000
_SAMPLE_BYTES = 64_000_000


@dataclass(frozen=True, kw_only=True)
class FileSurvey:
    count: int
    mean_bytes: float
    paths: tuple[str, ...]  # The first of them.
    are_plain_records: bool  # TFRecords, uncompressed.

    @property
    def total_bytes(self) -> float:
        return self.count * self.mean_bytes


def survey_files(reader: Node) -> FileSurvey | None:
    """The files that a node reads, or None unless their names are known in advance."""
    listing = next(reader.upstream())
    specs = tf.nest.flatten(listing.dataset.element_spec)
    count = int(listing.dataset.cardinality())
    if listing.operation != "from_tensor_slices" or tf.TensorSpec([], tf.string) not in specs:
        return None
    column = specs.index(tf.TensorSpec([], tf.string))
    rows = next(iter(listing.dataset.batch(_FILES_MERGED)), None)
    if rows is None:
        return None
    paths = tuple(os.fsdecode(name) for name in tf.nest.flatten(rows)[column].numpy())
    try:
        spaced = paths[:: max(1, len(paths) // _FILES_MEASURED)]
        mean_bytes = statistics.fmean(tf.io.gfile.stat(path).length for path in spaced)
        is_local = "://" not in paths[0]
        are_plain_records = _starts_with_record(paths[0]) if is_local else reader.streams_files
    except (tf.errors.OpError, OSError, TypeError, ValueError):  # Those strings weren't paths.
        return None
    return FileSurvey(
        count=count, mean_bytes=mean_bytes, paths=paths, are_plain_records=are_plain_records
    )


def merge_sample(files: FileSurvey, path: str) -> bool:
    """Joins the first files at `path`. Not from a bucket: a local copy would prove nothing."""
    if not files.are_plain_records or "://" in files.paths[0]:
        return False
    try:
        with open(path, "wb") as merged:
            for name in files.paths:
                if merged.tell() < _SAMPLE_BYTES:
                    with open(name, "rb") as part:
                        merged.write(part.read())
    except OSError:
        return False
    return True


def _starts_with_record(path: str) -> bool:
    with open(path, "rb") as stream:
        return payload_length(stream.read(HEADER.size)) is not None
