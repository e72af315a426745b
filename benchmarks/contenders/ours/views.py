"""DINOv2's 2 + 8 crops, by tfrecord-kit's reader."""

from collections.abc import Iterator
from typing import Any

from tfrecord_kit import View, open_dataset
from tfrecord_kit.augment import Blur, ColorJitter, RandomApply, RandomResizedCrop


def _view(size: int, area: tuple[float, float], blur: float, solarize: float, count: int) -> View:
    steps: list[Any] = [
        RandomResizedCrop(area=area),
        "flip",
        RandomApply(ColorJitter(saturation=0.2), 0.8),
        RandomApply("grayscale", 0.2),
        RandomApply(Blur(kernel_size=9), blur),
        RandomApply("solarize", solarize),
    ]
    return View(size, steps, count)


def batches(dataset: str, *, batch_size: int) -> Iterator[tuple[Any, Any]]:
    views = {
        "first": _view(224, (0.32, 1), 1, 0, 1),
        "second": _view(224, (0.32, 1), 0.1, 0.2, 1),
        "local": _view(96, (0.05, 0.32), 0.5, 0, 8),
    }
    for batch in open_dataset(dataset).train_arrays(
        batch_size=batch_size, views=views, features="label", interpolation="bicubic"
    ):
        yield batch["first"][:, 0], batch["label"]
