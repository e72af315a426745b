import numpy as np
import pytest

from tfrecord_kit.images import ImageOptions, normalise


@pytest.fixture(scope="session")
def tf():
    import tensorflow

    tensorflow.io.decode_raw(b"\0", "uint8")  # The first operation logs about devices.
    return tensorflow


@pytest.fixture
def through_tensorflow(tf, capfd):
    """Stores a file and decodes the result as a reader would. libjpeg must print nothing."""

    def store_and_decode(data, **options):
        stored = normalise(data, ImageOptions(**options))
        capfd.readouterr()
        if stored.encoding == "raw":
            pixels = np.frombuffer(stored.data, np.uint8).reshape(stored.height, stored.width, 3)
        elif stored.encoding == "png":
            pixels = tf.io.decode_png(stored.data, 3).numpy()
        else:
            pixels = tf.io.decode_jpeg(stored.data, 3, dct_method="INTEGER_ACCURATE").numpy()
            tf.io.decode_jpeg(stored.data, 3, ratio=4)
            tf.io.decode_and_crop_jpeg(stored.data, [stored.height // 2, 0, 1, 1], 3)
        assert capfd.readouterr().err == ""
        assert pixels.shape == (stored.height, stored.width, 3)
        return stored, pixels

    return store_and_decode
