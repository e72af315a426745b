"""`format/packing.py`, in TensorFlow's ops."""

import tensorflow as tf

from tfrecord_kit.format.packing import BASE64_FILLER, OVERSHOOT, Packing

BAD_VALUE = "a record holds a value that is unlike the others"


def unpack_files(strings: tf.Tensor, packing: Packing) -> tf.Tensor:
    if packing.container == "tensor":
        files = tf.map_fn(lambda one: tf.reshape(tf.io.parse_tensor(one, tf.string), []), strings)
    else:
        files = _unwrapped(strings, packing)
    return tf.ensure_shape(files, strings.shape)


def unpack_pixels(record: tf.Tensor, *, key: str, packing: Packing) -> tf.Tensor:
    """One record's, as uint8 of height × width × (1 or 3)."""
    dtype, is_list = tf.as_dtype(packing.dtype), packing.container == "list"
    spec = {name: _list_of(tf.int64) for name in packing.size_keys}
    spec[key] = _list_of(dtype) if is_list else tf.io.FixedLenFeature([], tf.string)
    features = tf.io.parse_single_example(record, spec)
    values = features[key]
    if packing.container == "tensor":
        values = tf.io.parse_tensor(values, dtype)
    elif not is_list:
        values = tf.io.decode_raw(_unwrapped(values, packing), dtype)
    stated = [features[name] for name in packing.size_keys]
    height, width = packing.size or _sides(
        tf.concat(stated, 0) if stated else tf.shape(values), packing
    )
    if packing.channels_first:
        pixels = tf.transpose(tf.reshape(values, (packing.depth, height, width)), (1, 2, 0))
    else:
        pixels = tf.reshape(values, (height, width, packing.depth))
    pixels = pixels[..., :3] if packing.depth > 3 else pixels
    return _scaled(tf.cast(pixels, tf.float32), packing) if packing.is_scaled else pixels


def _list_of(dtype: tf.DType) -> tf.io.FixedLenSequenceFeature:
    return tf.io.FixedLenSequenceFeature([], dtype, allow_missing=True)


def _unwrapped(strings: tf.Tensor, packing: Packing) -> tf.Tensor:
    if packing.container == "zlib":
        return tf.io.decode_compressed(strings, "ZLIB")
    if packing.container != "base64":
        return strings
    # TensorFlow reads only the alphabet that is safe in URLs.
    for pattern, replacement in ((BASE64_FILLER, ""), (r"\+", "-"), ("/", "_")):
        strings = tf.strings.regex_replace(strings, pattern, replacement)
    return tf.io.decode_base64(strings)


def _sides(shape: tf.Tensor, packing: Packing) -> list[tf.Tensor]:
    shape = tf.cast(shape, tf.int32)
    start = tf.maximum(tf.size(shape) - (2 if packing.channels_first else 3), 0)
    sides = [shape[start], shape[start + 1]]
    return [checked(side, side > 0) for side in sides]


def _scaled(pixels: tf.Tensor, packing: Packing) -> tf.Tensor:
    black, white = packing.value_range
    slack = OVERSHOOT * (white - black)
    pixels = checked(pixels, (pixels >= black - slack) & (pixels <= white + slack))
    values = tf.round((pixels - black) * (255 / (white - black)))
    return tf.cast(tf.clip_by_value(values, 0, 255), tf.uint8)


def checked(values: tf.Tensor, fits: tf.Tensor, fault: str = BAD_VALUE) -> tf.Tensor:
    with tf.control_dependencies([tf.Assert(tf.reduce_all(fits), [fault])]):
        return tf.identity(values)
