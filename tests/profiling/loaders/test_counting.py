import dataclasses

import numpy as np
import pytest
from PIL import Image

from tfrecord_kit.profiling.loaders.counting import how_to_count


def pixels(*shape):
    return np.zeros(shape, np.uint8)


@dataclasses.dataclass
class Batch:
    labels: np.ndarray
    images: np.ndarray


@pytest.mark.parametrize(
    ("batch", "batch_size", "images"),
    [
        (pixels(6, 8, 8, 3), None, 6),
        ((np.arange(2), pixels(6, 3, 8, 8)), None, 6),
        ({"step": 7, "inputs": {"image": pixels(6, 8, 8, 3)}}, None, 6),
        (Batch(np.arange(2), pixels(6, 8, 8, 3)), None, 6),
        (pixels(2, 6, 8, 8, 3), None, 12),  # For two devices.
        (pixels(2, 6, 3, 8, 8), 2, 2),  # Six crops of each.
        ([pixels(6, 3, 8, 8), pixels(6, 3, 8, 8)], 6, 6),  # Two views of each.
        (pixels(6, 28, 28), None, 6),
        (pixels(3, 28, 28), 3, 3),
        (pixels(6, 784), None, 6),
        ((pixels(8, 8, 3), 1), None, 1),
        (([pixels(3, 8, 9), pixels(3, 7, 7)], [{"boxes": np.zeros((5, 4))}] * 2), 2, 2),
        ([(pixels(3, 8, 8), 0)] * 3, 3, 3),
        ([(Image.new("L", (8, 8)), 0)] * 5, None, 5),
        ({"label": [1, 2], "jpeg": [b"a", b"b"], "source": "x"}, None, 2),
    ],
)
def test_images_are_counted_in_batches_of_any_make(batch, batch_size, images):
    count = how_to_count(batch, batch_size)

    assert count(batch) == images
    assert f"counted as {images}:" in count.words


def test_a_short_last_batch_is_counted_as_the_first_was():
    assert how_to_count(pixels(6, 28, 28))(pixels(3, 28, 28)) == 3
