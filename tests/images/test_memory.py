import tracemalloc
from contextlib import contextmanager

import pytest

from tests.support.images import picture, saved
from tfrecord_kit.images import ImageOptions, normalise

PIXELS = 400 * 600


def asked_and_used(data, **options):
    """For each admission, the bytes asked for and the peak that Python and NumPy then reach."""
    steps = []

    @contextmanager
    def reserve(num_bytes):
        tracemalloc.start()
        try:
            yield
            steps.append((num_bytes, tracemalloc.get_traced_memory()[1]))
        finally:
            tracemalloc.stop()

    normalise(data, ImageOptions(**options))  # The first image imports its codec.
    normalise(data, ImageOptions(**options), reserve=reserve)
    return steps


@pytest.mark.parametrize("kind", ["png", "jpeg", "webp", "tiff"])
@pytest.mark.parametrize("options", [{"encoding": "raw"}, {"resize": (900, 900)}], ids=str)
def test_the_pixels_are_made_within_the_memory_that_was_asked_for(kind, options):
    ((asked, used),) = asked_and_used(saved(picture(400, 600), kind), **options)

    assert 3 * PIXELS <= used <= asked


def test_checking_a_png_asks_for_its_pixels():
    ((asked, _),) = asked_and_used(saved(picture(400, 600), "png"))

    assert asked >= 3 * PIXELS


@pytest.mark.parametrize("options", [{}, {"resize": (16, 16)}], ids=str)
def test_a_jpeg_that_is_copied_or_shrunk_asks_for_little_unless_it_is_progressive(options):
    ((plain, _),) = asked_and_used(saved(picture(400, 600), "jpeg"), **options)
    ((scans, _),) = asked_and_used(saved(picture(400, 600), "jpeg", progressive=True), **options)

    assert plain < PIXELS / 4
    assert scans >= 3 * PIXELS
