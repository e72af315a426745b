"""Works out which further features of other people's records can be delivered as columns."""

from collections import defaultdict

from tfrecord_kit.dataset.foreign.votes import commonest
from tfrecord_kit.dataset.schema import RecordSchema
from tfrecord_kit.format.example import StoredFeatures
from tfrecord_kit.format.features import Column, ColumnType
from tfrecord_kit.format.tfds_folder import tfds_classes

COLUMN_TYPES: dict[str, ColumnType] = {
    "int64_list": "int64",
    "float_list": "float32",
    "bytes_list": "text",
}
_MAX_COLUMNS = 1000  # Some people make up a key for each record.


def columns_in(
    examples: list[StoredFeatures], schema: RecordSchema, tfds_folder: str | None
) -> dict[str, Column]:
    """The features of one type and length, but for one odd record. A split may lack them."""
    forms: dict[str, list[tuple[str, int]]] = defaultdict(list)
    for features in examples:
        for key, feature in features.items():
            if kind := feature.WhichOneof("kind"):
                forms[key].append((kind, len(getattr(feature, kind).value)))
    columns = {}
    taken = {"image", schema.keys.image, *(schema.label.all_keys if schema.label else ())}
    for key in sorted(forms.keys() - taken):
        kind, length = usual = commonest(forms[key])
        if not length or len(forms[key]) - forms[key].count(usual) > 1:
            continue
        names = tfds_classes(tfds_folder, key) if tfds_folder and kind == "int64_list" else ()
        columns[key] = Column(
            key=key,
            dtype="category" if names else COLUMN_TYPES[kind],
            shape=(length,) if length > 1 else (),
            categories=names,
        )
        if len(columns) == _MAX_COLUMNS:
            break
    return columns
