"""tf.data pipelines with planted faults. Each is written anew with the fixes that it is given."""

import functools
import time

import numpy as np
import tensorflow as tf

from benchmarks.planted import data
from benchmarks.planted.cases import BATCH

AUTOTUNE = tf.data.AUTOTUNE
FEATURES = {"image": tf.io.FixedLenFeature([], tf.string)}


def decode(record, ratio=1):
    jpeg = tf.io.parse_single_example(record, FEATURES)["image"]
    return tf.io.decode_jpeg(jpeg, 3, ratio=ratio)


def to_float(image):
    return tf.cast(image, tf.float32) / 255


def shrink(image):
    return tf.image.resize(image, (96, 96))


def jitter_colours(image):
    for _ in range(3):
        image = tf.image.random_hue(tf.image.random_saturation(image, 0.5, 2.0), 0.1)
    return image


def _records(side=96, count=1024):
    return tf.data.TFRecordDataset(data.record_files(side, files=4, records_each=count // 4))


def _slow_records(fixes, side, milliseconds):
    def read_slowly(path):
        records = tf.data.TFRecordDataset(path)
        slowed = tf.raw_ops.SleepDataset(
            input_dataset=tf.data.experimental.to_variant(records),
            sleep_microseconds=1000 * milliseconds,
            output_types=[tf.string],
            output_shapes=[[]],
        )
        return tf.data.experimental.from_variant(slowed, records.element_spec)

    paths = tf.data.Dataset.from_tensor_slices(data.record_files(side, files=32, records_each=32))
    return paths.interleave(read_slowly, **{"cycle_length": 1} | fixes.arguments("serial_read"))


def _filled_cache(dataset):
    """A cache's gain is promised for the epochs after the first."""
    cached = dataset.cache()
    cached.reduce(0, lambda count, _: count + 1)
    return cached


def _mapped(fixes, dataset, *functions, serial=None, shuffle=512):
    """Repeated, shuffled and mapped in parallel, but for `serial`. A cache precedes the repeat."""
    steps = {function.__name__: function for function in functions}
    if "decode" in steps and (scale := fixes.arguments("decode_smaller")):
        steps["decode"] = functools.partial(decode, ratio=scale["ratio"])
    names = fixes.reordered(steps, shrinks="shrink", casts="to_float")

    def mapped(dataset, names):
        for name in names:
            calls = {"num_parallel_calls": None if steps[name] is serial else AUTOTUNE}
            calls |= fixes.arguments("serial_map", function=name)
            dataset = dataset.map(steps[name], **calls)
        return dataset

    for cache in fixes.of("cache")[-1:]:
        count = max((n + 1 for n, name in enumerate(names) if name in cache.functions), default=0)
        dataset, names = _filled_cache(mapped(dataset, names[:count])), names[count:]
    dataset = dataset.repeat()
    return mapped(dataset.shuffle(shuffle) if shuffle else dataset, names)


def _batches(fixes, images, size=BATCH):
    return images.batch(size, **fixes.batch_arguments()).prefetch(AUTOTUNE)


def slow_storage(fixes):
    """Each record takes 1 ms to arrive."""
    return _batches(fixes, _mapped(fixes, _slow_records(fixes, 96, 1), decode))


def tiny_files(fixes):
    """2,048 files of one 16 px record each."""

    def parse(records):
        return tf.io.parse_example(records, FEATURES)

    files = 1 if fixes.of("tiny_files") else 2048
    paths = data.record_files(16, files=files, records_each=2048 // files)
    records = tf.data.TFRecordDataset(paths, **fixes.arguments("serial_read"))
    return _mapped(fixes, records).batch(BATCH * 8).map(parse, AUTOTUNE).prefetch(AUTOTUNE)


def large_jpegs(fixes):
    """768 px, to be shrunk to 96."""
    return _batches(fixes, _mapped(fixes, _records(768, 256), decode, shrink, shuffle=0))


def serial_map(fixes):
    """Three rounds of colour jitter, with no num_parallel_calls."""
    return _batches(
        fixes, _mapped(fixes, _records(), decode, jitter_colours, serial=jitter_colours)
    )


def costly_augmentation(fixes):
    """The same in parallel, so that the cores run out."""
    return _batches(fixes, _mapped(fixes, _records(), decode, jitter_colours))


def _through_python(function, image):
    return tf.ensure_shape(tf.numpy_function(function, [image], tf.uint8), image.shape)


def python_function(fixes):
    """A Python loop of 50,000 additions for each image."""

    def count(image):
        sum(range(50_000))
        return image

    def in_python(image):
        return _through_python(count, image)

    return _batches(fixes, _mapped(fixes, _records(), decode, in_python))


def remote_lookup(fixes):
    """A call that waits 4 ms for each image."""

    def wait(image):
        time.sleep(0.004)
        return image

    def look_up(image):
        return _through_python(wait, image)

    return _batches(fixes, _mapped(fixes, _records(), decode, look_up, serial=look_up))


def slow_generator(fixes):
    """One side of a zip, at 2 ms a label."""

    def labels():
        while True:
            time.sleep(0.002)
            yield 0

    slow = tf.data.Dataset.from_generator(labels, output_signature=tf.TensorSpec([], tf.int32))
    return _batches(fixes, tf.data.Dataset.zip(_mapped(fixes, _records(), decode), slow))


def cheap_map(fixes):
    """Scaling 28 px images one at a time, before batching."""

    def scale(image):
        return (tf.cast(image, tf.float32) / 255 - 0.5) * 2

    images = tf.data.Dataset.from_tensor_slices(np.zeros((8192, 28, 28), np.uint8))
    if fixes.of("map_before_batch"):
        batches = _mapped(fixes, images, shuffle=100).batch(BATCH * 8)
        return batches.map(scale, AUTOTUNE).prefetch(AUTOTUNE)
    return _batches(fixes, _mapped(fixes, images, scale, serial=scale, shuffle=100), BATCH * 8)


def late_resize(fixes):
    """Colours are changed at 384 px, and the images are then shrunk to 96."""
    return _batches(fixes, _mapped(fixes, _records(384), decode, to_float, jitter_colours, shrink))


def three_faults(fixes):
    """One slow file at a time, a serial map, and a late resize from 256 px."""
    records, steps = _slow_records(fixes, 256, 1), (decode, to_float, jitter_colours, shrink)
    return _batches(fixes, _mapped(fixes, records, *steps, serial=jitter_colours))


def nothing_to_gain(fixes):
    """Cached after decoding, then augmented on every core."""
    images = _filled_cache(_records().map(decode, AUTOTUNE)).repeat().shuffle(512)
    return _batches(fixes, images.map(jitter_colours, AUTOTUNE))
