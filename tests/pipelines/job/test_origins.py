import pytest

from tfrecord_kit.format.manifest import Shard
from tfrecord_kit.format.origins import decode_line


@pytest.mark.parametrize("text", [b"[" * 100_000, b"[]", b"{}"], ids=["nested", "list", "empty"])
def test_a_line_of_another_shape_is_refused(text):
    shard = Shard(name="a", num_bytes=1, crc32c=1, split="train", num_records=1)

    with pytest.raises(ValueError, match="the line for a lacks a value"):
        decode_line(text, shard)
