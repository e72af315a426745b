"""Trains a Keras model of your own on a dataset, with Keras's `fit`.

    python examples/own_keras_model.py out/flowers

Make that dataset first, from a folder that has a sub-folder of photos for each class:

    tfrk shard images flowers out/flowers --resize 192 --val-fraction 0.19
"""

import sys

import keras

from tfrecord_kit import open_dataset

SIDE, BATCH_SIZE = 48, 32

if len(sys.argv) != 2:
    sys.exit(__doc__)

data = open_dataset(sys.argv[1])
model = keras.Sequential(
    [
        keras.Input((SIDE, SIDE, data.channels), dtype="uint8"),
        keras.layers.Rescaling(1 / 255),  # In the model, so that only bytes cross to the device.
        keras.layers.Conv2D(16, 3, strides=2, activation="relu"),
        keras.layers.Conv2D(32, 3, strides=2, activation="relu"),
        keras.layers.GlobalAveragePooling2D(),
        keras.layers.Dense(len(data.classes), activation="softmax"),
    ]
)
model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
model.fit(
    data.train_batches(batch_size=BATCH_SIZE, image_size=SIDE, augment=["flip"]),
    steps_per_epoch=data.steps_per_epoch(batch_size=BATCH_SIZE),
    validation_data=data.eval_batches(batch_size=BATCH_SIZE, image_size=SIDE),
    epochs=3,
    shuffle=False,  # The batches are shuffled already.
    verbose=2,
)
