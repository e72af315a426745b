"""The feature of kind `text`."""

from dataclasses import dataclass
from typing import Any

from numpy.typing import DTypeLike, NDArray

from tfrecord_kit.format.example import bytes_entry_head
from tfrecord_kit.format.features import tfds_json
from tfrecord_kit.format.features.base import FixedLength, RecordBatch


@dataclass(frozen=True, kw_only=True)
class Text(FixedLength):
    """Text in UTF-8, which is empty if it is missing. A batch holds it as bytes."""

    kind = "text"
    padding = b""

    @property
    def list_kind(self) -> str:
        return "bytes_list"

    @property
    def batch_dtype(self) -> DTypeLike:
        return object

    def encode(self, value: str | None) -> bytes:
        data = (value or "").encode()
        return bytes_entry_head(self.key, len(data)) + data

    def parse(self, records: RecordBatch, *, optional: bool = False) -> NDArray[Any]:
        return super().parse(records) if self.shape else records.strings(self.key)

    def to_tfds(self) -> dict[str, Any]:
        return {self.key: tfds_json.feature("text_feature.Text", text={})}
