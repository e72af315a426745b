"""The feature of kind `text`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tfrecord_kit.format.example import (
    StoredFeatures,
    bytes_entry_head,
    feature_entry,
    feature_named,
    values_under,
)
from tfrecord_kit.format.features import tfds_json
from tfrecord_kit.format.features.base import Checked, FixedLength, GraphParser, RecordBatch


@dataclass(frozen=True, kw_only=True)
class Text(FixedLength):
    """Text in UTF-8, which is empty if it is missing. A batch holds it as bytes.

    With `several`, a record has any number of texts, such as an image's captions. Training draws
    one of them, and evaluation gives the first.
    """

    kind = "text"
    padding = b""

    several: bool = False

    @property
    def list_kind(self) -> str:
        return "bytes_list"

    @property
    def batch_dtype(self) -> DTypeLike:
        return object

    @property
    def is_drawn(self) -> bool:
        return self.several

    def validate(self) -> None:
        super().validate()
        if self.several and self.shape:
            raise ValueError("it has a shape, and any number of texts too")

    def encode(self, value: str | Sequence[str] | None) -> bytes:
        if value and not isinstance(value, str):
            return feature_entry(self.key, self.list_kind, [text.encode() for text in value])
        data = value.encode() if isinstance(value, str) else b""
        return bytes_entry_head(self.key, len(data)) + data

    def read(self, stored: StoredFeatures, *, optional: bool = False) -> tuple[Any, ...]:
        if not self.several:
            return super().read(stored)
        feature_named(stored, self.key)
        return tuple(values_under(stored, self.key, self.list_kind)) or (b"",)

    def parse(self, records: RecordBatch, *, optional: bool = False) -> NDArray[Any]:
        if self.several:
            return self.draw(records, np.zeros(len(records), np.float32))
        return super().parse(records) if self.shape else records.strings(self.key)

    def draw(self, records: RecordBatch, draws: NDArray[np.float32]) -> NDArray[Any]:
        pairs = zip(records.each(self.read), draws.tolist(), strict=True)
        return np.array([texts[int(draw * len(texts))] for texts, draw in pairs], object)

    def graph_parser(self, tf: Any, checked: Checked, *, optional: bool = False) -> GraphParser:
        if not self.several:
            return super().graph_parser(tf, checked, optional=optional)
        spec = {self.key: tf.io.RaggedFeature(tf.string)}
        return GraphParser(spec, lambda rows, _: rows[self.key].to_tensor(shape=(None, 1))[:, 0])

    def to_tfds(self) -> dict[str, Any]:
        text = tfds_json.feature("text_feature.Text", text={})
        if self.several:
            sequence = {"feature": text, "length": "-1"}
            return {self.key: tfds_json.feature("sequence_feature.Sequence", sequence=sequence)}
        return {self.key: text}
