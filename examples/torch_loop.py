"""Trains a small network in PyTorch, and scores each validation image once.

    python examples/torch_loop.py out/flowers

Make that dataset first, from a folder that has a sub-folder of photos for each class:

    tfrk shard images flowers out/flowers --resize 192 --val-fraction 0.19
"""

import sys

import torch
from torch import nn

from tfrecord_kit import open_dataset
from tfrecord_kit.frameworks import torch_loader

BATCH_SIZE, SIDE, EPOCHS = 32, 32, 3

if len(sys.argv) != 2:
    sys.exit(__doc__)

data = open_dataset(sys.argv[1])
options = {"batch_size": BATCH_SIZE, "image_size": SIDE, "dtype": "float32"}
train = torch_loader(data.train_arrays(augment=["flip"], **options))
validation = torch_loader(data.eval_arrays(**options))

torch.manual_seed(0)
model = nn.Sequential(
    nn.Conv2d(data.channels, 16, kernel_size=3),
    nn.ReLU(),
    nn.AdaptiveAvgPool2d(4),
    nn.Flatten(),
    nn.Linear(16 * 4 * 4, len(data.classes)),
)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

for epoch in range(1, EPOCHS + 1):
    for images, labels in train:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
    right = 0
    with torch.no_grad():
        for images, labels in validation:
            right += (model(images).argmax(1) == labels).sum()
    print(f"epoch {epoch}: accuracy {right / data.num_examples('validation'):.0%}")
