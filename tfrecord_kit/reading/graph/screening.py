"""Stops at an image that TensorFlow might misread, in records that nothing has checked.

The tests are cheap and err on the side of stopping. `tfrk adopt` makes exact ones, once.
"""

import tensorflow as tf

from tfrecord_kit.format.features import Image
from tfrecord_kit.images.jpeg.markers import END_OF_IMAGE
from tfrecord_kit.reading.graph.unpacking import checked

DOUBTFUL_IMAGE = (
    "holds an image that the graph engine might misread. Run `tfrk adopt`, which checks every "
    "image, or read with the native engine"
)

# TensorFlow's patterns take text as UTF-8, so they can name only ASCII bytes. \C is any byte.
_CHUNK = r"\x00[\x00-\x0f]\C\C"  # The length of a PNG's chunk, which its name follows.
_TURNED_OR_TINTED = (
    r"\x01\x12\x00(\x03\x00{3}\x01|\x04\x00{3}\x01\x00\x00)\x00[\x02-\x08]",  # EXIF, big-endian.
    r"\x12\x01[\x03\x04]\x00\x01\x00{3}[\x02-\x08]\x00",
    r"""tiff:Orientation\s*(=\s*["']|>)\s*[2-8]""",
    r"Raw profile type (exif|xmp|APP1)|zTXtXML:com\.adobe\.xmp|XML:com\.adobe\.xmp\x00\x01",
    _CHUNK + r"(iCCP|cICP)",
)
_PROFILE = r"ICC_PROFILE\x00"
_SRGB = (  # A profile's description, in ASCII or in UTF-16.
    r"desc\x00{7}\C(sRGB( built-in| IEC61966-2.1( black scaled)?)?|c2)\x00",
    r"mluc\x00{7}\x01\C{16}\x00s\x00R\x00G\x00B(\x00 \x00b|\x00\x00|[a-zA-Z])",
)
_PROGRESSIVE_FRAME = b"\xff\xc2\x00\x11\x08"
_LOOKAHEAD = bytes(8)  # What libjpeg reads beyond the last code.
_PNG_DEPTH, _PNG_COLOUR_TYPE, _HAS_ALPHA = 24, 25, 4


def screened(images: tf.Tensor, feature: Image) -> tf.Tensor:
    """A vector of image files, unchanged."""
    if feature.is_raw or (feature.all_plain and feature.all_whole):
        return images

    def screen(image: tf.Tensor) -> tf.Tensor:
        is_jpeg = tf.strings.substr(image, 0, 2) == b"\xff\xd8"
        if feature.all_plain:
            return tf.cond(is_jpeg, lambda: _is_whole_jpeg(image), lambda: tf.constant(True))
        return tf.cond(is_jpeg, lambda: _is_whole_jpeg(image), lambda: _is_opaque_png(image))

    is_sound = tf.map_fn(screen, images, fn_output_signature=tf.bool, parallel_iterations=1)
    if not feature.all_plain:
        is_srgb = _contain(images, *_SRGB) | ~_contain(images, _PROFILE)
        is_sound &= is_srgb & ~_contain(images, *_TURNED_OR_TINTED)
    return checked(images, is_sound, f"A record {DOUBTFUL_IMAGE}. data.explain(error) names it.")


def _contain(images: tf.Tensor, *patterns: str) -> tf.Tensor:
    return tf.strings.regex_full_match(images, rf"\C*({'|'.join(patterns)})\C*")


def _split(image: tf.Tensor, separator: bytes) -> tf.Tensor:
    return tf.raw_ops.StringSplitV2(input=[image], sep=separator).values


def _is_whole_jpeg(image: tf.Tensor) -> tf.Tensor:
    """libjpeg fills in what is missing before an end marker, but fails at the end of its input.

    So the foot of the picture is decoded with the marker left off. That can't be done for a
    progressive JPEG, or for the very last row, as libjpeg would go on to look for the marker.
    """

    def decode_foot() -> tf.Tensor:
        pieces = _split(image, END_OF_IMAGE)
        end = tf.strings.length(image) - tf.strings.length(pieces[-1]) - len(END_OF_IMAGE)
        unended = tf.strings.join([tf.strings.substr(image, 0, end), _LOOKAHEAD])
        row = tf.io.extract_jpeg_shape(image)[0] - 2
        is_testable = (row >= 0) & (tf.size(pieces) > 1)
        foot = tf.io.decode_and_crop_jpeg(
            tf.where(is_testable, unended, image), [tf.maximum(row, 0), 0, 1, 1], name="is_whole"
        )
        return tf.reduce_max(foot) >= 0

    is_baseline = tf.size(_split(image, _PROGRESSIVE_FRAME)) == 1
    return tf.cond(is_baseline, decode_foot, lambda: tf.constant(False))


def _is_opaque_png(image: tf.Tensor) -> tf.Tensor:
    """Of 8 bits or fewer."""
    header = tf.io.decode_raw(image, tf.uint8, fixed_length=_PNG_COLOUR_TYPE + 1)
    is_png = (tf.strings.substr(image, 0, 4) == b"\x89PNG") & (header[_PNG_DEPTH] <= 8)
    has_alpha = (header[_PNG_COLOUR_TYPE] >= _HAS_ALPHA) | _contain(image, _CHUNK + "tRNS")
    return tf.cond(
        is_png & has_alpha,
        lambda: tf.reduce_all(tf.io.decode_png(image, 4)[..., 3] == 255),
        lambda: is_png,
    )
