"""Trains a tiny detector in PyTorch, and takes its boxes back to the source images' pixels.

    python examples/torch_detector.py out/cells

Make that dataset first, from a COCO, VOC or YOLO folder:

    tfrk shard voc cells out/cells

The cell of the grid that holds a box's centre learns that box and its class.
"""

import sys

import torch
from torch import nn

from tfrecord_kit import open_dataset
from tfrecord_kit.augment import ScaleJitter
from tfrecord_kit.frameworks import torch_loader

BATCH_SIZE, SIDE, CELL, EPOCHS = 8, 96, 8, 8

if len(sys.argv) != 2:
    sys.exit(__doc__)

data = open_dataset(sys.argv[1])
options = {"batch_size": BATCH_SIZE, "image_size": SIDE, "dtype": "float32"}
steps = [ScaleJitter(scale=(0.7, 1.3)), "flip"]
train = torch_loader(data.train_arrays(augment=steps, box_format="center_xywh", **options))
validation = torch_loader(data.eval_arrays(features=["image", "transform", "id"], **options))

torch.manual_seed(0)
layers, inputs = [], data.channels
for width, stride in (16, 2), (32, 2), (64, 2), (64, 1), (64, 1):
    layers += [nn.Conv2d(inputs, width, 3, stride, 1), nn.BatchNorm2d(width), nn.ReLU()]
    inputs = width
model = nn.Sequential(*layers, nn.Conv2d(inputs, 4 + len(data.classes), 1))
optimizer = torch.optim.Adam(model.parameters(), lr=0.005)

for epoch in range(1, EPOCHS + 1):
    for images, targets in train:
        rows, slots = (targets["labels"] >= 0).nonzero().T  # The rest is padding.
        centres, sides = (targets["boxes"][rows, slots] / CELL).split(2, dim=1)
        x, y = centres.long().T
        outputs = model(images).permute(0, 2, 3, 1)
        classes = torch.zeros_like(outputs[..., 4:])
        classes[rows, y, x, targets["labels"][rows, slots]] = 1
        loss = nn.functional.binary_cross_entropy_with_logits(
            outputs[..., 4:], classes, reduction="sum"
        )
        loss += (outputs[rows, y, x, :4] - torch.cat([centres % 1, sides.log()], 1)).abs().sum()
        optimizer.zero_grad()
        (loss / max(len(rows), 1)).backward()
        optimizer.step()
    print(f"epoch {epoch}: loss {loss.item() / max(len(rows), 1):.2f}")

model.eval()
for batch in validation:
    grids = model(batch["image"]).detach().permute(0, 2, 3, 1)
    for grid, transform, name in zip(grids, batch["transform"], batch["id"], strict=True):
        y, x, label = torch.unravel_index(grid[..., 4:].argmax(), grid[..., 4:].shape)
        centre, half = grid[y, x, :2] + torch.stack([x, y]), grid[y, x, 2:4].exp() / 2
        corners = torch.stack([centre - half, centre + half]) * CELL
        source = nn.functional.pad(corners, (0, 1), value=1) @ transform.inverse().T
        print(name.decode(), data.classes[label], source[:, :2].flatten().round().int().tolist())
