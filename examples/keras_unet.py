"""Trains a small U-Net in Keras, and compares it with always guessing the commonest class.

    python examples/keras_unet.py out/streets

Make that dataset first, from a folder of images and their masks:

    tfrk shard masks streets out/streets --val-fraction 0.2
"""

import sys

import keras
import numpy as np
from keras import layers

from tfrecord_kit import open_dataset
from tfrecord_kit.augment import ScaleJitter

SIDE, BATCH_SIZE, EPOCHS, IGNORED = 64, 8, 6, 255

if len(sys.argv) != 2:
    sys.exit(__doc__)

data = open_dataset(sys.argv[1])
options = {"batch_size": BATCH_SIZE, "image_size": SIDE}
validation = data.eval_batches(**options)


def block(x, width):
    x = layers.Conv2D(width, 3, padding="same", use_bias=False)(x)
    return layers.ReLU()(layers.BatchNormalization(momentum=0.8)(x))


keras.utils.set_random_seed(0)
inputs = keras.Input((SIDE, SIDE, data.channels), dtype="uint8")
x, skips = layers.Rescaling(1 / 255)(inputs), []
for width in (16, 32, 64):
    skips.append(x := block(x, width))
    x = layers.MaxPooling2D()(x)
x = block(x, 64)
for skip in reversed(skips):
    x = block(layers.Concatenate()([layers.UpSampling2D()(x), skip]), skip.shape[-1])
model = keras.Model(inputs, layers.Conv2D(len(data.classes), 1)(x))

loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=IGNORED)
model.compile(keras.optimizers.Adam(0.003), loss)
model.fit(
    data.train_batches(augment=[ScaleJitter(scale=(0.8, 1.3)), "flip"], **options),
    steps_per_epoch=data.steps_per_epoch(batch_size=BATCH_SIZE),
    validation_data=validation,
    epochs=EPOCHS,
    shuffle=False,  # The batches are shuffled already.
    verbose=2,
)

masks = np.concatenate([masks for _, masks, _ in validation])
guesses, counts = model.predict(validation, verbose=0).argmax(-1), masks != IGNORED
print(f"pixel accuracy: {(guesses == masks)[counts].mean():.0%}")
print(f"commonest class: {np.bincount(masks[counts]).max() / counts.sum():.0%}")
