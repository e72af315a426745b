"""Profiles a tf.data pipeline of your own. This one has a few classic mistakes in it.

    python examples/profile_own_pipeline.py PHOTOS
    tfrk profile --pipeline examples/profile_own_pipeline.py:make_dataset --arg photos=PHOTOS

PHOTOS is a folder with a sub-folder of .jpg files for each class.
"""

import sys

import tensorflow as tf

import tfrecord_kit


def load(path):
    image = tf.io.decode_jpeg(tf.io.read_file(path), channels=3)
    return tf.image.resize(image, (192, 192)) / 255


def augment(image):
    image = tf.image.random_flip_left_right(image)
    return tf.image.random_hue(tf.image.random_saturation(image, 0.5, 2.0), 0.1)


def make_dataset(photos: str, batch_size: int = 32):
    paths = tf.data.Dataset.list_files(f"{photos}/*/*.jpg")
    images = paths.map(load, num_parallel_calls=tf.data.AUTOTUNE)
    return images.map(augment).shuffle(1000).batch(batch_size)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    result = tfrecord_kit.profile(make_dataset(sys.argv[1]), seconds=30)
    print(result)
