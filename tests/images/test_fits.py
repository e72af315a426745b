import numpy as np
import pytest
from PIL import Image

from tfrecord_kit.images.geometry import fitted_crop, padded, upright_matrices
from tfrecord_kit.images.mask_warps import warped_mask


@pytest.mark.parametrize(
    ("fit", "size", "corners"),
    [
        ("crop", (50, 50), [[-25, 0], [75, 50]]),
        ("pad", (25, 50), [[0, 0], [50, 25]]),
        ("stretch", (50, 50), [[0, 0], [50, 50]]),
    ],
)
def test_a_fit_says_what_it_fills_and_where_the_corners_go(fit, size, corners):
    crop = fitted_crop((100, 200), (50, 50), fit)

    assert crop.size == size
    assert ([[0, 0, 1], [200, 100, 1]] @ crop.matrix.T)[:, :2].tolist() == corners
    assert padded(np.ones((*size, 1)), (50, 50)).sum() == size[0] * size[1]


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_a_mask_takes_the_pixels_that_pillow_finds_nearest_and_255_in_the_gap(dtype):
    mask = np.random.default_rng(0).integers(0, 9, (37, 64)).astype(dtype)
    crop = fitted_crop(mask.shape, (128, 128), "pad")

    warped = warped_mask(mask, crop.matrix, (128, 128))

    expected = Image.fromarray(mask).resize(crop.size[::-1], Image.Resampling.NEAREST)
    assert (warped[:74] == expected).all()
    assert (warped[74:] == 255).all()


def test_what_leaves_the_frame_is_not_brought_back_by_a_later_move():
    mask = np.arange(12, dtype=np.uint8).reshape(3, 4)

    warped = warped_mask(mask, upright_matrices(1, [[0, 1], [0, -1]]), (3, 4))

    assert (warped[:, :3] == mask[:, :3]).all()
    assert (warped[:, 3] == 255).all()
