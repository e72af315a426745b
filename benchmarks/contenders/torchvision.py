"""torchvision's ImageFolder behind a DataLoader. Runs in the peers' environment."""

import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

from torch.utils.data import DataLoader, RandomSampler
from torchvision.datasets import ImageFolder
from torchvision.io import decode_image
from torchvision.transforms import v2


def batches(
    photos: str,
    *,
    batch_size: int,
    workers: int,
    rand_augment: bool = False,
    evaluation: bool = False,
    saturation: bool = False,
) -> Iterator[tuple[Any, Any]]:
    steps = [v2.RandomResizedCrop(224, antialias=False), v2.RandomHorizontalFlip()]
    if evaluation:
        steps = [v2.Resize(256), v2.CenterCrop(224)]
    if saturation:  # The photos have their size already.
        steps = [v2.RandomHorizontalFlip(), v2.ColorJitter(saturation=(0, 2))]
    if rand_augment:
        steps.append(v2.RandAugment(num_ops=2, magnitude=10))
    folder = ImageFolder(photos, v2.Compose(steps), loader=partial(decode_image, mode="RGB"))
    # One shuffled epoch after another, so that the workers never run dry at an epoch's end.
    endless = RandomSampler(folder, num_samples=sys.maxsize)
    loader = DataLoader(
        folder, batch_size, sampler=endless, num_workers=workers, persistent_workers=True
    )
    for images, labels in loader:
        yield images.permute(0, 2, 3, 1), labels  # A view, for the harness's checks.
