"""The batch decoder and the encoder, with their bounds checked, against libjpeg-turbo.

Atheris sees only the Python around it, so here the mutations are mostly blind. Each input is
therefore also spliced with new files, so that the corpus needn't hold every kind.
"""

import random
from pathlib import Path

from fuzz.targets import Checks
from tests.support.bulk import assert_same_either_way, with_any_metadata
from tests.support.jpegs import (
    any_jpeg,
    checked_together,
    compare_encoding,
    decoded_in_any_way,
    mutated,
)
from tfrecord_kit.images import ImageOptions

WORDS = [b"\xff\x00", b"\xff\xc4", b"\xff\xd1", b"\xff\xdd\x00\x04", b"\xff\xee", b"ICC_PROFILE\0"]
_OPTIONS = ImageOptions(), ImageOptions(resize=(9, 20), fit="pad"), ImageOptions(quality=80)


def _jpeg_batch(data: bytes, _folder: Path) -> None:
    rng = random.Random(data)
    other = any_jpeg(rng, 60)
    at = rng.randrange(len(other))
    files = [data, other, other[:at] + data[at : at + rng.choice([1, 4, 5_000])] + other[at + 4 :]]
    files += [mutated(other, rng) for _ in range(9)]
    rng.shuffle(files)
    assert decoded_in_any_way(files, rng)[files.index(other)]
    assert checked_together(files)[files.index(other)]
    compare_encoding(rng)
    tagged = with_any_metadata(other, rng)
    assert_same_either_way([tagged, mutated(tagged, rng), files[0]], rng.choice(_OPTIONS))


CHECKS: Checks = {_jpeg_batch: [any_jpeg(random.Random(seed), 40) for seed in range(12)]}
