"""Which work is moved in real pipelines, given a made-up diagnosis, and which must stay."""

import functools
import io

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from tests.profiling.support import evidence_for
from tfrecord_kit.format.example import encode_example
from tfrecord_kit.profiling.advice import moves
from tfrecord_kit.profiling.subjects.any_pipeline import AnyPipeline
from tfrecord_kit.profiling.tf_data.internals import walk
from tfrecord_kit.profiling.tf_data.workbench import Workbench


@functools.cache
def record(number, side):
    coarse = np.random.default_rng(number).integers(20, 235, (4, 4, 3), dtype=np.uint8)
    stream = io.BytesIO()
    Image.fromarray(coarse).resize((side + 8 * number, side), Image.BILINEAR).save(stream, "jpeg")
    return encode_example(image=stream.getvalue(), label=0, id="", height=0, width=0)


def pipeline(*functions, side=48):
    dataset = tf.data.Dataset.from_tensor_slices([record(number, side) for number in range(4)])
    for function in functions:
        dataset = dataset.map(function, tf.data.AUTOTUNE)
    return dataset.batch(2)


def decode(data):
    features = {"image": tf.io.FixedLenFeature([], tf.string)}
    return tf.io.decode_jpeg(tf.io.parse_single_example(data, features)["image"], 3)


def to_float(image):
    return tf.cast(image, tf.float32) / 255


def jitter(image):
    return tf.image.random_brightness(tf.image.random_flip_left_right(image), 0.3)


def shrink(image):
    return tf.image.resize(image, (32, 32))


def crop(image):
    return tf.image.random_crop(image, (24, 24, 3))


@pytest.fixture
def moves_of(tmp_path):
    def find(dataset):
        subject = AnyPipeline(dataset, "test", str(tmp_path))
        diagnosis = evidence_for(subject, "all").diagnosis
        found = moves.propose(Workbench(walk(dataset), str(tmp_path)), diagnosis)
        return {candidate.kind: candidate for candidate in found}

    return find


def maps_in(candidate):
    return [node for node in walk(candidate.probe.dataset).upstream() if node.operation == "map"]


def live_operations(node):
    """By type, the shapes of the results that the function's own depend on."""
    found, waiting = {}, [tensor.op for tensor in node.graph.outputs]
    while waiting:
        if (operation := waiting.pop()) not in found:
            found[operation] = [tensor.shape for tensor in operation.outputs]
            waiting += [*(tensor.op for tensor in operation.inputs), *operation.control_inputs]
    return {operation.type: shapes for operation, shapes in found.items()}


def test_a_resizing_map_goes_ahead_of_colours_which_still_get_bytes(moves_of):
    dataset = pipeline(decode, jitter, shrink)

    move = moves_of(dataset)["resize_first"]

    assert move.change == "Move map(shrink) ahead of map(jitter)"
    assert move.functions == ("shrink", "jitter")
    assert "cast back to uint8" in move.how
    assert "measured in pixels" in move.cost
    _, shrunk, jittered = maps_in(move)
    assert (shrunk.label, jittered.label) == ("map(shrink)", "map(jitter)")
    assert shrunk.dataset.element_spec == tf.TensorSpec([32, 32, 3], tf.uint8)
    assert move.probe.dataset.element_spec == dataset.element_spec


def test_inside_one_function_the_resize_moves_and_a_smaller_decode_stacks_on_it(moves_of):
    @tf.function
    def load(data):
        image = tf.image.random_hue(to_float(decode(data)), 0.1)
        return {"image": shrink(image) * 2 - 1, "size": tf.strings.length(data)}

    move = moves_of(pipeline(load, side=128))["resize_first"]
    stacked = moves_of(move.probe.dataset)

    assert move.how.startswith("in map(load), resize to 32x32 right after DecodeJpeg")
    assert list(stacked) == ["decode_smaller"]
    assert "ratio=4" in stacked["decode_smaller"].how
    (node,) = maps_in(stacked["decode_smaller"])
    assert live_operations(node)["AdjustHue"] == [(32, 32, 3)]
    assert [op.get_attr("ratio") for op in node.graph.operations if op.type == "DecodeJpeg"][
        -1
    ] == 4


def test_a_resize_leaves_its_scaling_behind(moves_of):
    def finish(image):
        return shrink(image) / 255

    move = moves_of(pipeline(decode, jitter, finish))["resize_first"]

    assert move.change == "Do the resize of map(finish) first, in map(jitter)"
    assert 0.5 < next(iter(move.probe.dataset)).numpy().max() <= 1


def with_box(image):
    return shrink(image), 10 / tf.shape(image)[1]


def to_unit_sum(image):
    return to_float(image) / tf.reduce_sum(to_float(image))


def blank_the_top(image):
    return image * tf.cast(tf.range(tf.shape(image)[0]) >= 24, tf.uint8)[:, None, None]


@pytest.mark.parametrize(
    "steps", [(jitter, with_box), (to_unit_sum, shrink), (blank_the_top, shrink)]
)
def test_nothing_moves_that_changes_a_label_or_the_meaning(moves_of, steps):
    assert moves_of(pipeline(decode, *steps, side=96)) == {}


def test_a_mask_is_not_resampled_with_its_image(moves_of):
    def pair(data):
        image = decode(data)
        return image, tf.cast(image[..., :1] > 128, tf.uint8)

    def shrink_both(image, mask):
        return shrink(image), tf.image.resize(mask, (32, 32), "nearest")

    assert moves_of(pipeline(pair, shrink_both, side=128)) == {}


@pytest.mark.parametrize("steps", [(decode, crop), (lambda data: crop(to_float(decode(data))),)])
def test_only_the_crop_is_decoded_and_never_a_smaller_image(moves_of, steps):
    found = moves_of(pipeline(*steps, lambda image: tf.image.resize(image, (8, 8)), side=96))

    operations = live_operations(maps_in(found["decode_crop"])[0])
    assert "DecodeAndCropJpeg" in operations
    assert "DecodeJpeg" not in operations
    assert "decode_smaller" not in found
    assert not {"decode_smaller", "decode_crop"} & set(moves_of(found["decode_crop"].probe.dataset))


def test_a_cast_goes_after_the_batch_unless_a_step_needs_floats(moves_of):
    def load(data):
        return to_float(crop(decode(data)))

    move = moves_of(pipeline(load, tf.image.random_flip_up_down))["cast_later"]

    assert move.change == "Cast to float after batch, not in map(load)"
    assert [node.dataset.element_spec.dtype for node in maps_in(move)] == ["uint8"] * 2 + [
        "float32"
    ]
    assert "cast_later" not in moves_of(pipeline(load, tf.image.per_image_standardization))


def test_a_function_that_branches_in_python_is_traced_again(moves_of):
    def sometimes(image):
        if tf.random.uniform([]) < 0.5:
            image = tf.image.random_hue(image, 0.1)
        return image

    found = moves_of(pipeline(decode, sometimes, shrink, side=96))

    assert found["resize_first"].change == "Move map(shrink) ahead of map(sometimes)"
    assert "ratio=2" in found["decode_smaller"].how


def test_lambdas_that_share_a_loop_variable_are_not_traced_again(moves_of):
    dataset = tf.data.Dataset.from_tensors(record(0, 96)).map(decode)
    for step in (jitter, shrink):
        dataset = dataset.map(lambda image: step(image))  # noqa: B023

    (hint,) = moves_of(dataset).values()

    assert "does other work when it is called again" in hint.text


def test_a_cast_stays_ahead_of_arithmetic_or_else_warns_of_it(moves_of):
    def load(data):
        return tf.image.convert_image_dtype(crop(decode(data)), tf.float32)

    def brighten(image):
        return tf.image.adjust_brightness(image, 0.01)

    def rarely_invert(image):
        return tf.cond(tf.random.uniform([]) < 1e-6, lambda: 1 - image, lambda: image)

    assert "cast_later" not in moves_of(pipeline(load, brighten))
    cost = moves_of(pipeline(load, rarely_invert))["cast_later"].cost
    assert cost.startswith("bytes for map(rarely_invert), so check")


def test_a_crop_stays_behind_a_warp_whose_corners_it_cuts_off(moves_of):
    def shear(image):
        return tf.raw_ops.ImageProjectiveTransformV3(
            images=image[None],
            transforms=[[1.0, 0.03, 0, 0, 1, 0, 0, 0]],
            output_shape=tf.shape(image)[:2],
            fill_value=0.0,
            interpolation="NEAREST",
        )[0]

    def corner(image):
        return image[:32, :32]

    assert "resize_first" not in moves_of(pipeline(decode, shear, corner))
    assert "resize_first" in moves_of(pipeline(decode, shear, shrink))
