import pytest

from tests.pipelines.quick_beam import spare_repeated_work
from tests.support.datasets import encoded, pixels_of
from tfrecord_kit.errors import naming_flags

spare_repeated_work()


@pytest.fixture(autouse=True)
def errors_name_flags():
    """So that a test expects one spelling, whether it calls a function or the command."""
    with naming_flags():
        yield


@pytest.fixture
def photos(gcs):
    """60 images of 3 classes and a broken one, in a bucket of their own. Example n is `n.jpg`."""
    source = gcs.server.bucket(f"{gcs.name}-source")
    for n in range(60):
        source.put(f"photos/class{n % 3}/{n}.jpg", encoded(pixels_of(n, n % 3), "jpeg"))
    source.put("photos/class0/broken.jpg", b"<html>Not found</html>")
    return source
