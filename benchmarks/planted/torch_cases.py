"""PyTorch DataLoaders with planted faults. They need no torchvision."""

import random
import time

import numpy as np
import torch
from PIL import Image, ImageEnhance
from torch.utils.data import DataLoader, Dataset

from benchmarks.planted import data
from benchmarks.planted.cases import BATCH


class Compose:
    def __init__(self, transforms):
        self.transforms = transforms

    def __call__(self, image):
        for transform in self.transforms:
            image = transform(image)
        return image


class JitterColours:
    def __call__(self, image):
        for enhancer in (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color):
            image = enhancer(image).enhance(random.uniform(0.6, 1.4))
        return image.convert("HSV").convert("RGB")


def flip(image):
    return image.transpose(Image.FLIP_LEFT_RIGHT) if random.random() < 0.5 else image


def shrink(image):
    return image.resize((96, 96), Image.BILINEAR)


def to_tensor(image):
    return torch.from_numpy(np.asarray(image, np.float32).transpose(2, 0, 1) / 255)


class Photos(Dataset):
    def __init__(self, side, count, transform):
        self.paths, self.transform = sorted(data.image_folder(side, count).glob("*/*")), transform

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        with Image.open(self.paths[index]) as image:
            return self.transform(image.convert("RGB")), index % 4


class RemotePhotos(Photos):
    def __getitem__(self, index):
        time.sleep(0.004)
        return super().__getitem__(index)


def connect(_worker):
    time.sleep(0.2)


def _loader(fixes, dataset, **settings):
    settings |= fixes.arguments("num_workers", "persistent_workers")
    return DataLoader(dataset, BATCH, shuffle=True, **settings)


def torch_late_resize(fixes):
    """No workers, and colours changed at 384 px before a resize to 96."""
    steps = {"JitterColours": JitterColours(), "flip": flip, "shrink": shrink}
    names = fixes.reordered(steps, shrinks="shrink", casts="to_tensor")
    return _loader(fixes, Photos(384, 512, Compose([*map(steps.get, names), to_tensor])))


def torch_short_epochs(fixes):
    """Each file takes 4 ms to arrive, and two workers take 0.2 s to start, for each 256 images."""
    photos = RemotePhotos(96, 256, Compose([flip, to_tensor]))
    return _loader(fixes, photos, num_workers=2, worker_init_fn=connect)
