"""Reads image-text pairs from a mixture: four fifths from one dataset, and a fifth from another.

    python examples/image_text_mixture.py out/web out/clean

Make each dataset first, from images and a table that has the header `image,caption`:

    tfrk shard images web out/web --labels web.csv
"""

import sys
from itertools import islice

import numpy as np

from tfrecord_kit import open_dataset
from tfrecord_kit.augment import ExampleStep

if len(sys.argv) != 3:
    sys.exit(__doc__)


def tokenise(example, seed):
    """Stands in for a real tokeniser. It runs in the reader's threads."""
    padded = example["caption"].encode()[:32].ljust(32, b"\0")
    return example | {"tokens": np.frombuffer(padded, np.uint8)}


data = open_dataset({sys.argv[1]: 0.8, sys.argv[2]: 0.2})
batches = data.train_arrays(
    batch_size=10,
    image_size=64,
    features=["image", "caption"],
    augment=["random_resized_crop", ExampleStep(tokenise)],
)

for batch in islice(batches, 3):
    print(f"images {batch['image'].shape}, tokens {batch['tokens'].shape}")
    print(*(caption.decode() for caption in batch["caption"]), sep="\n")
