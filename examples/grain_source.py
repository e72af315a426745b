"""Reads a dataset through Grain, and resumes a second iterator where the first one stopped.

    python examples/grain_source.py out/flowers

Make that dataset first, from a folder that has a sub-folder of photos for each class:

    tfrk shard images flowers out/flowers --resize 192 --val-fraction 0.19
"""

import sys

import cv2
import grain

from tfrecord_kit import open_dataset


def resized(example):
    return {"image": cv2.resize(example["image"], (64, 64)), "id": example["id"]}


if len(sys.argv) != 2:
    sys.exit(__doc__)

source = open_dataset(sys.argv[1]).examples("train")
batches = grain.MapDataset.source(source).shuffle(seed=0).map(resized).batch(8).to_iter_dataset()

first, second = iter(batches), iter(batches)
print("images:", next(first)["image"].shape)
second.set_state(first.get_state())
# Both iterators are now at the same place, so these two lines print the same ids.
print("next:", *next(first)["id"])
print("resumed:", *next(second)["id"])
