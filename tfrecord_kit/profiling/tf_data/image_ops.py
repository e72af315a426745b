"""Finds decoding, resizing, cropping and casting in a traced function, and rewrites them."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfrecord_kit.profiling.tf_data.nodes import is_image
from tfrecord_kit.profiling.tf_data.retracing import Rule, ancestors, at, is_inserted

WARPS = frozenset({"ImageProjectiveTransformV2", "ImageProjectiveTransformV3"})
_CROPS = ("Slice", "StridedSlice", "CropAndResize")
_METHODS = {
    "ResizeBilinear": "bilinear",
    "ResizeBicubic": "bicubic",
    "ResizeArea": "area",
    "ResizeNearestNeighbor": "nearest",
    "ScaleAndTranslate": "",  # It names its kernel.
}
_KERNELS = {"triangle": "bilinear", "keyscubic": "bicubic"}
_CHANGES_SIDES = (*_METHODS, "Slice", "CropAndResize", "Pad", "PadV2", "Reshape", "EnsureShape")
_JPEG_DECODERS = ("DecodeJpeg", "DecodeImage")
_NO_WORK = ("Identity", "ExpandDims", "Squeeze", "EnsureShape", "Reshape")
_ARITHMETIC = ("Mul", "RealDiv", "Sub", "AddV2")


def fixed_resize(graph: Any) -> tf.Operation | None:
    """The first resize to a size that is known in advance."""
    for operation in graph.get_operations():
        if operation.type in _METHODS and tf.get_static_value(operation.inputs[1]) is not None:
            return operation
    return None


def size_of(resize: tf.Operation) -> tuple[int, int]:
    height, width = tf.get_static_value(resize.inputs[1])
    return int(height), int(width)


def starts_of(image: tf.Tensor) -> list[tf.Operation]:
    """Where the image comes into its function or may take on its size, the earliest first."""
    starts: list[tf.Operation] = []
    for operation in ancestors(image, stop=lambda each: each.type in ("Shape", "Size")):
        if (
            len(operation.outputs) == 1
            and is_image(operation.outputs[0])
            and operation.type != "Const"
        ):
            is_first = not starts and operation.type not in ("RandomUniform", "Fill")
            if is_first or operation.type in _CHANGES_SIDES:
                starts.append(operation)
    return starts


def has_work_between(start: tf.Operation, image: tf.Tensor) -> bool:
    path = ancestors(image, stop=lambda each: each is start or each.type == "Shape")
    later = path[path.index(start) + 1 :]
    return any(
        each.type not in (*_NO_WORK, "Const") and any(map(is_image, each.outputs)) for each in later
    )


def resizing_at(start: tf.Operation, resize: tf.Operation) -> Rule:
    """The result keeps its type, which tells the steps that follow what its range is."""
    method, antialias = _METHODS[resize.type], False
    if not method:
        kernel = resize.get_attr("kernel_type").decode()
        method, antialias = _KERNELS.get(kernel, kernel), resize.get_attr("antialias")
    size = size_of(resize)
    return at(
        start,
        lambda image: cast_back(
            tf.image.resize(image, size, method, antialias=antialias), image.dtype
        ),
    )


def without(resize: tf.Operation) -> Rule:
    return at(resize, lambda resized: tf.cast(resized.op.inputs[0], resized.dtype))


def cast_back(image: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    rounds = dtype.is_integer and image.dtype.is_floating
    return tf.saturate_cast(tf.round(image), dtype) if rounds else tf.cast(image, dtype)


def jpeg_decoder(graph: Any) -> tf.Operation | None:
    return next(filter(_decodes_jpeg, graph.get_operations()), None)


def _decodes_jpeg(operation: tf.Operation) -> bool:
    if operation.type not in _JPEG_DECODERS or is_inserted(operation):
        return False
    is_whole = operation.type == "DecodeImage" or operation.get_attr("ratio") == 1
    image = operation.outputs[0]
    return bool(is_whole and image.dtype == tf.uint8 and image.shape.rank == 3)


def _decoding_options(decoder: tf.Operation) -> dict[str, Any]:
    names = ("channels", "fancy_upscaling", "dct_method")
    return {name: decoder.get_attr(name) for name in names if name in decoder.node_def.attr}


def decoding_smaller(decoder: tf.Operation, ratio: int) -> Rule:
    options = _decoding_options(decoder)
    return at(decoder, lambda image: tf.io.decode_jpeg(image.op.inputs[0], ratio=ratio, **options))


def is_cropped(image: tf.Tensor) -> bool:
    """Whether it was cut or padded on its way through its function."""
    return any(start.type not in ("Reshape", "EnsureShape") for start in starts_of(image)[1:])


def has_crop(graph: Any) -> bool:
    return any(each.type in _CROPS and is_image(each.outputs[0]) for each in graph.get_operations())


def _pixelwise_path(image: tf.Tensor) -> list[tf.Operation]:
    """The casts and sums with constants that end in it, after the operation that they start at."""
    path = [image.op]
    while path[0].type in ("Cast", "Identity", "ExpandDims") or (
        path[0].type in _ARITHMETIC and _constant(path[0]) is not None
    ):
        path.insert(0, path[0].inputs[0].op)
    return path


def _constant(operation: tf.Operation) -> Any:
    """Its second input, if that is the same for every pixel."""
    value = tf.get_static_value(operation.inputs[1])
    return value if value is not None and max(value.shape[:-1], default=1) == 1 else None


def _replayed(path: list[tf.Operation], image: tf.Tensor) -> tf.Tensor:
    for operation in path:
        if operation.type == "Cast":
            image = tf.cast(image, operation.outputs[0].dtype)
        elif operation.type == "ExpandDims":
            image = tf.expand_dims(image, _constant(operation))
        elif operation.type in _ARITHMETIC:
            image = getattr(tf.raw_ops, operation.type)(x=image, y=_constant(operation))
    return image


def decoding_the_crop(operation: tf.Operation, tensor: tf.Tensor) -> tf.Tensor:
    """A rule. The whole image is then never decoded, unless something else needs its pixels."""
    if operation.type not in ("Shape", "Slice"):
        return tensor
    decoder, *path = _pixelwise_path(operation.inputs[0])
    if not _decodes_jpeg(decoder):
        return tensor
    jpeg, options = decoder.inputs[0], _decoding_options(decoder)
    if operation.type == "Shape":
        stored = tf.image.extract_jpeg_shape(jpeg, tensor.dtype)
        leading = [1] * (operation.inputs[0].shape.rank - 3)
        return tf.stack([*leading, stored[0], stored[1], options["channels"] or stored[2]])
    window = tf.concat([operation.inputs[1][-3:-1], operation.inputs[2][-3:-1]], axis=0)
    crop = _replayed(path, tf.io.decode_and_crop_jpeg(jpeg, tf.cast(window, tf.int32), **options))
    crop.set_shape(tensor.shape)
    return crop


def crops_first(image_source: tf.Operation) -> bool:
    """Whether a crop takes that operation's image, with only casts and scaling between."""
    slices = (each for each in image_source.graph.get_operations() if each.type == "Slice")
    return any(_pixelwise_path(each.inputs[0])[0] is image_source for each in slices)


def final_cast(image: tf.Tensor) -> tuple[Rule, Callable[[tf.Tensor], tf.Tensor]] | None:
    """For a result made from bytes by a cast and scaling: a rule that undoes those, and them."""
    while image.op.type == "Identity":
        image = image.op.inputs[0]
    source, *path = _pixelwise_path(image)
    is_cast = image.dtype.is_floating and source.outputs[0].dtype == tf.uint8
    if not is_cast or any(is_inserted(each) or each.type == "ExpandDims" for each in path):
        return None
    undo = at(image.op, lambda floats: _pixelwise_path(floats)[0].outputs[0])
    return undo, functools.partial(_replayed, path)
