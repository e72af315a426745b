"""Feeds NumPy batches to another framework. Here it is NumPy itself, finding each class's colour.

    python examples/numpy_batches.py out/flowers

`tfrk shard images` makes that dataset. For PyTorch or JAX, pass the arrays to `torch.tensor` or
`jax.device_put`. Images are uint8 [batch, height, width, channels].
"""

import sys

import numpy as np
import tensorflow as tf

from tfrecord_kit import open_dataset

if len(sys.argv) != 2:
    sys.exit(__doc__)

tf.config.set_visible_devices([], "GPU")  # Leaves the GPU's memory to the other framework.

data = open_dataset(sys.argv[1])
batches = data.train_batches(batch_size=32, image_size=64, augment=["flip"])
sums, counts = np.zeros((len(data.classes), data.channels)), np.zeros(len(data.classes))

for images, labels in batches.take(data.steps_per_epoch(batch_size=32)).as_numpy_iterator():
    np.add.at(sums, labels, images.mean(axis=(1, 2)))
    np.add.at(counts, labels, 1)

for name, total, count in zip(data.classes, sums, counts, strict=True):
    print(f"{name}: {(total / max(count, 1)).round()}")
