"""Stored images to uint8 pixels of one size, decoding no more of each than is kept."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import tensorflow as tf

from tfrecord_kit.augment.graph import array_ops
from tfrecord_kit.images.geometry import JPEG_SCALES
from tfrecord_kit.reading.cropping import Cropping

_EXACT_DCT = "INTEGER_ACCURATE"  # The same pixels as Pillow and photo viewers give.
# libjpeg-turbo leaves its fast Huffman decoder when under 3 kB of input remain. These are fill
# bytes, which it can't mistake for the missing end of an image that was cut off.
_JPEG_PADDING = b"\xff" * 3072


@dataclass(frozen=True, kw_only=True)
class GraphDecoder:
    encoding: str
    channels: int
    cropping: Cropping
    unpack: Callable[[tf.Tensor], tf.Tensor] | None = None  # From what is stored to raw pixels.

    def __call__(self, stored: tf.Tensor, indices: tf.Tensor | None = None) -> tf.Tensor:
        shape = (*self.cropping.size, self.channels)
        if self.cropping.resizes:
            images = self._each_box(stored, indices, self._resize, tf.uint8)
        elif self.encoding == "raw" and not self.unpack:
            images = tf.reshape(tf.io.decode_raw(stored, tf.uint8), (tf.size(stored), *shape))
        elif self.encoding == "jpeg" and stored.shape[0]:
            # Spelled out, since a loop's bookkeeping shows beside one small JPEG.
            padded = tf.unstack(tf.strings.join([stored, _JPEG_PADDING]))
            images = tf.stack([self._whole(image) for image in padded])
        else:
            images = _each(self._whole, stored, tf.uint8)
        return tf.ensure_shape(images, (stored.shape[0], *shape))

    def without_resizing(self, stored: tf.Tensor, indices: tf.Tensor | None = None) -> tf.Tensor:
        """Does only the decoding, so that it can be timed apart, and gives the shapes."""
        return self._each_box(stored, indices, lambda pixels, _: tf.shape(pixels), tf.int32)

    def _each_box(
        self,
        stored: tf.Tensor,
        indices: tf.Tensor | None,
        finish: Callable[[tf.Tensor, tf.Tensor], tf.Tensor],
        dtype: tf.DType,
    ) -> tf.Tensor:
        if self.cropping.stored_size:
            sizes = tf.tile([self.cropping.stored_size], [tf.size(stored), 1])
        else:
            sizes = tf.ensure_shape(_each(self._size_of, stored, tf.int32), (None, 2))
        boxes, scales, _ = self.cropping.crops(array_ops, sizes, indices)
        is_jpeg = tf.strings.substr(stored, 0, 2) == b"\xff\xd8"
        scales *= tf.cast(is_jpeg & (self.encoding in ("jpeg", "mixed")), tf.int32)
        ratios = tf.gather(tf.constant(JPEG_SCALES, tf.float64), scales)[:, None]
        corners, sides = boxes[:, :2] / ratios, boxes[:, 2:] / ratios
        zooms = self.cropping.size / sides
        # Only the window that the filter reaches is decoded.
        reach = tf.maximum(1 / zooms, 1) - 0.5 / zooms
        limits = tf.math.ceil(tf.cast(sizes, tf.float64) / ratios)
        begins = tf.maximum(tf.floor(corners - reach + 0.5), 0)
        ends = tf.minimum(tf.math.ceil(corners + sides + reach - 0.5), limits)
        windows = tf.cast(tf.concat([begins, ends - begins], axis=1), tf.int32)
        warps = tf.cast(tf.stack([zooms, (begins - corners) * zooms], axis=1), tf.float32)
        rows = stored, windows, scales, warps
        return _each(lambda row: finish(self._window_of(*row[:3]), row[3]), rows, dtype)

    def _by_format(
        self, image: tf.Tensor, jpeg: Callable[[], tf.Tensor], other: Callable[[], tf.Tensor]
    ) -> tf.Tensor:
        if self.encoding == "mixed":
            return tf.cond(tf.strings.substr(image, 0, 2) == b"\xff\xd8", jpeg, other)
        return jpeg() if self.encoding == "jpeg" else other()

    def _whole(self, image: tf.Tensor) -> tf.Tensor:
        jpeg = partial(tf.io.decode_jpeg, image, self.channels, dct_method=_EXACT_DCT)
        return self._by_format(image, jpeg, partial(self._not_jpeg, image))

    def _not_jpeg(self, image: tf.Tensor) -> tf.Tensor:
        if self.unpack:
            return self.unpack(image)
        if self.encoding == "raw" and self.cropping.stored_size:
            shape = (*self.cropping.stored_size, self.channels)
            return tf.reshape(tf.io.decode_raw(image, tf.uint8), shape)
        return tf.io.decode_image(image, self.channels, expand_animations=False)

    def _size_of(self, image: tf.Tensor) -> tf.Tensor:
        def from_png_header() -> tf.Tensor:
            header = tf.strings.substr(image, 16, 8)
            return tf.io.decode_raw(header, tf.int32, little_endian=False)[::-1]

        def not_jpeg() -> tf.Tensor:
            is_png = tf.strings.substr(image, 0, 4) == b"\x89PNG"
            return tf.cond(is_png, from_png_header, lambda: tf.shape(self._not_jpeg(image))[:2])

        return self._by_format(image, lambda: tf.io.extract_jpeg_shape(image)[:2], not_jpeg)

    def _window_of(self, image: tf.Tensor, window: tf.Tensor, scale: tf.Tensor) -> tf.Tensor:
        def jpeg() -> tf.Tensor:
            crop = partial(
                tf.io.decode_and_crop_jpeg, image, window, self.channels, dct_method=_EXACT_DCT
            )
            return tf.switch_case(scale, [partial(crop, ratio=ratio) for ratio in JPEG_SCALES])

        def other() -> tf.Tensor:
            top, left, height, width = tf.unstack(window, 4)
            return self._not_jpeg(image)[top : top + height, left : left + width]

        pixels = self._by_format(image, jpeg, other)
        pixels.set_shape((None, None, self.channels))
        return pixels

    def _resize(self, pixels: tf.Tensor, warp: tf.Tensor) -> tf.Tensor:
        """`warp` has the zooms, and then the shifts."""
        size = self.cropping.size

        def resized() -> tf.Tensor:
            floats = tf.raw_ops.ScaleAndTranslate(
                images=pixels[None],
                size=size,
                scale=warp[0],
                translation=warp[1],
                kernel_type="triangle",
            )
            return tf.cast(floats[0] + 0.5, tf.uint8)

        is_ready = tf.reduce_all(warp == [[1.0, 1.0], [0.0, 0.0]])
        return tf.ensure_shape(tf.cond(is_ready, lambda: pixels, resized), (*size, self.channels))


def _each(function: Callable[..., tf.Tensor], rows: object, dtype: tf.DType) -> tf.Tensor:
    # One at a time: the parallelism is across chunks, and a second level only adds hand-overs.
    return tf.map_fn(function, rows, fn_output_signature=dtype, parallel_iterations=1)
