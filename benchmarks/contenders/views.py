"""DINOv2's 2 + 8 crops, by torchvision or albumentations. Runs in the peers' environment."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torchvision.datasets import ImageFolder
from torchvision.io import decode_image
from torchvision.transforms import v2

from benchmarks.contenders.endless import endless_loader

# Size, area, the chances of blurring and of solarising, and how many.
_VIEWS = (224, (0.32, 1), 1, 0, 1), (224, (0.32, 1), 0.1, 0.2, 1), (96, (0.05, 0.32), 0.5, 0, 8)

Area = tuple[float, float]


def _torchvision(size: int, area: Area, blur: float, solarize: float) -> Callable[[Any], Any]:
    steps = [
        v2.RandomResizedCrop(size, area, interpolation=v2.InterpolationMode.BICUBIC),
        v2.RandomHorizontalFlip(),
        v2.RandomApply([v2.ColorJitter(0.4, 0.4, 0.2, 0.1)], 0.8),
        v2.RandomGrayscale(0.2),
        v2.RandomApply([v2.GaussianBlur(9, (0.1, 2))], blur),
        v2.RandomSolarize(128, solarize),
    ]
    compose = v2.Compose(steps)
    return lambda image: compose(image).permute(1, 2, 0)


def _albumentations(size: int, area: Area, blur: float, solarize: float) -> Callable[[Any], Any]:
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # Or importing it asks a server.
    import albumentations
    import cv2

    cv2.setNumThreads(0)
    steps = [
        albumentations.RandomResizedCrop((size, size), area, interpolation=cv2.INTER_CUBIC),
        albumentations.HorizontalFlip(),
        albumentations.ColorJitter(0.4, 0.4, 0.2, 0.1, p=0.8),
        albumentations.ToGray(p=0.2),
        albumentations.GaussianBlur((9, 9), (0.1, 2), p=blur),
        albumentations.Solarize(p=solarize),
    ]
    compose = albumentations.Compose(steps)
    return lambda image: torch.from_numpy(np.ascontiguousarray(compose(image=image)["image"]))


def _read_by_opencv(path: str) -> Any:
    import cv2

    return cv2.imread(path, cv2.IMREAD_COLOR_RGB)


def batches(photos: str, *, library: str, batch_size: int, workers: int) -> Iterator[Any]:
    make, load = {
        "torchvision": (_torchvision, partial(decode_image, mode="RGB")),
        "albumentations": (_albumentations, _read_by_opencv),
    }[library]
    makers = [maker for *view, count in _VIEWS for maker in [make(*view)] * count]
    folder = ImageFolder(photos, lambda image: [maker(image) for maker in makers], loader=load)
    for views, labels in endless_loader(folder, batch_size, workers):
        yield views[0], labels
