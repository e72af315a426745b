import pytest

from tests.pipelines.quick_beam import spare_repeated_work
from tests.support.datasets import encoded, pixels_of

spare_repeated_work()


@pytest.fixture
def photos(gcs):
    """60 images of 3 classes and a broken one, in a bucket of their own. Example n is `n.jpg`."""
    source = gcs.server.bucket(f"{gcs.name}-source")
    for n in range(60):
        source.put(f"photos/class{n % 3}/{n}.jpg", encoded(pixels_of(n, n % 3), "jpeg"))
    source.put("photos/class0/broken.jpg", b"<html>Not found</html>")
    return source
