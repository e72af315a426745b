"""Reads batches as NumPy arrays, with no framework, and prints each class's mean colour.

    python examples/numpy_batches.py out/flowers

Make that dataset first, from a folder that has a sub-folder of photos for each class:

    tfrk shard images flowers out/flowers --resize 192 --val-fraction 0.19
"""

import sys
from itertools import islice

import numpy as np

from tfrecord_kit import open_dataset

if len(sys.argv) != 2:
    sys.exit(__doc__)

data = open_dataset(sys.argv[1])
batches = data.train_arrays(batch_size=32, image_size=64, augment=["flip"])
sums, counts = np.zeros((len(data.classes), data.channels)), np.zeros(len(data.classes))

# The batches never end, so take one epoch of them. Images are [batch, height, width, channels].
for images, labels in islice(batches, data.steps_per_epoch(batch_size=32)):
    np.add.at(sums, labels, images.mean(axis=(1, 2)))
    np.add.at(counts, labels, 1)

for name, total, count in zip(data.classes, sums, counts, strict=True):
    print(f"{name}: {(total / max(count, 1)).round()}")
