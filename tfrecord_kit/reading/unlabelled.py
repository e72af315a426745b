"""Keeps a model from being scored on examples that have no label."""

from collections.abc import Generator
from contextlib import closing, suppress
from itertools import islice

from tfrecord_kit.dataset.model import Splits, StoredDataset
from tfrecord_kit.errors import DataError, TfrecordKitError
from tfrecord_kit.format.compression import open_records
from tfrecord_kit.format.example import BadRecordError
from tfrecord_kit.format.records import read_records
from tfrecord_kit.reading.faults import features_in

_SAMPLED_RECORDS = 128


def lacks_labels(stored: StoredDataset, split: Splits) -> DataError:
    return DataError(
        f"{stored.root}: split {split!r} has examples with no label, which a score would count as "
        "wrong. Evaluate a split that is all labelled. To predict, or to leave those rows out "
        "yourself, give with_ids=True or features=. Keras's predict takes "
        "eval_batches(..., features=['image']).map(lambda batch: batch['image'])."
    )


def check_all_labelled(stored: StoredDataset, split: Splits) -> bool:
    """Refuses a split that lacks any label. False where only reading all of it can tell."""
    names = stored.split_names(split)
    is_counted = set(names) <= stored.split_counts.keys()
    if not stored.schema.label or any(map(stored.unlabelled, names)):
        raise lacks_labels(stored, split)
    if not is_counted:
        with closing(labels_given(stored, split)) as given:
            if not all(islice(given, _SAMPLED_RECORDS)):
                raise lacks_labels(stored, split)
    return is_counted


def labels_given(stored: StoredDataset, split: Splits) -> Generator[bool, None, None]:
    """Whether each record has a label. Damage is passed over, and left for the reader to name."""
    image, label = stored.schema.image, stored.schema.label
    for shard in stored.shards_of(split):
        with (
            suppress(TfrecordKitError, FileNotFoundError),
            open_records(shard.path, shard.compression) as stream,
        ):
            for record in read_records(stream, shard.path):
                with suppress(BadRecordError):
                    if image.key in (features := features_in(record)):
                        yield bool(label and label.is_given(label.read(features, optional=True)))
