"""Trains a linear classifier on all of JAX's devices, and scores each validation image once.

    python examples/jax_loop.py out/flowers

Make that dataset first, from a folder that has a sub-folder of photos for each class:

    tfrk shard images flowers out/flowers --resize 192 --val-fraction 0.19
"""

import sys
from itertools import islice

import jax
import jax.numpy as jnp

from tfrecord_kit import open_dataset
from tfrecord_kit.frameworks import to_jax

BATCH_SIZE, SIDE, EPOCHS = 32, 16, 3


def logits_of(matrix, images):
    return (images / 255 - 0.5).reshape(len(images), -1) @ matrix


def loss_of(matrix, images, labels):
    log_probabilities = jax.nn.log_softmax(logits_of(matrix, images))
    return -jnp.take_along_axis(log_probabilities, labels[:, None], axis=1).mean()


@jax.jit
def train_step(matrix, images, labels):
    return matrix - 0.05 * jax.grad(loss_of)(matrix, images, labels)


@jax.jit
def count_right(matrix, images, labels, weights):
    return ((logits_of(matrix, images).argmax(1) == labels) * weights).sum()  # Padding weighs 0.


if len(sys.argv) != 2:
    sys.exit(__doc__)

data = open_dataset(sys.argv[1])
# Training batches never end, so one iterator serves every epoch.
train = iter(to_jax(data.train_arrays(batch_size=BATCH_SIZE, image_size=SIDE, augment=["flip"])))
validation = to_jax(data.eval_arrays(batch_size=BATCH_SIZE, image_size=SIDE))
matrix = jnp.zeros((SIDE * SIDE * data.channels, len(data.classes)))

for epoch in range(1, EPOCHS + 1):
    for images, labels in islice(train, data.steps_per_epoch(batch_size=BATCH_SIZE)):
        matrix = train_step(matrix, images, labels).block_until_ready()
    right = sum(float(count_right(matrix, *batch)) for batch in validation)
    print(f"epoch {epoch}: accuracy {right / data.num_examples('validation'):.0%}")
