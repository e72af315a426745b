"""Trains an encoder on two views of each image, with SimCLR's loss and no labels.

    python examples/torch_two_views.py out/flowers

Make that dataset first, from a folder of photos:

    tfrk shard images flowers out/flowers --resize 192
"""

import sys

import torch
from torch import nn

from tfrecord_kit import View, open_dataset
from tfrecord_kit.augment import ColorJitter, RandomApply, RandomResizedCrop
from tfrecord_kit.frameworks import torch_loader

BATCH_SIZE, SIDE, EPOCHS, TEMPERATURE = 32, 32, 5, 0.2

if len(sys.argv) != 2:
    sys.exit(__doc__)

data = open_dataset(sys.argv[1])
steps = [RandomResizedCrop(area=(0.5, 1)), "flip", RandomApply(ColorJitter(), 0.8)]
views = {"pair": View(SIDE, [*steps, RandomApply("grayscale", 0.2)], count=2)}
train = torch_loader(data.train_arrays(batch_size=BATCH_SIZE, views=views, dtype="float32"))

torch.manual_seed(0)
encoder = nn.Sequential(
    nn.Conv2d(data.channels, 16, kernel_size=3, stride=2),
    nn.InstanceNorm2d(16),
    nn.ReLU(),
    nn.AdaptiveAvgPool2d(4),
    nn.Flatten(),
    nn.Linear(16 * 4 * 4, 32),
)
optimizer = torch.optim.Adam(encoder.parameters(), lr=0.01)
partners = torch.arange(2 * BATCH_SIZE) ^ 1  # An image's two views lie side by side.

for epoch in range(1, EPOCHS + 1):
    total = 0.0
    for batch in train:
        codes = nn.functional.normalize(encoder(batch["pair"].flatten(0, 1)))
        similarities = (codes @ codes.T / TEMPERATURE).fill_diagonal_(-torch.inf)
        loss = nn.functional.cross_entropy(similarities, partners)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total += loss.item()
    print(f"epoch {epoch}: loss {total / len(train):.2f}")
