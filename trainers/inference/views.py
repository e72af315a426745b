"""Test-time augmentation: further views of an image, drawn with the run's own steps."""

import warnings
from collections.abc import Iterator

import numpy as np

from tfrecord_kit.augment.draws import draws_at, key_for
from tfrecord_kit.augment.plan import is_per_example, plan_augmentation
from tfrecord_kit.errors import DataWarning, option
from tfrecord_kit.format.records import crc32c
from trainers.backends.interface import Array
from trainers.run.run_state import Settings


class Views:
    """`count` views of each image. The draws follow from its pixels, not its place or path."""

    def __init__(self, settings: Settings, count: int) -> None:
        items = {n: stored.rebuilt() for n, stored in enumerate(settings.augment) if count > 1}
        steps = {n: next(iter(plan_augmentation(item).steps), None) for n, item in items.items()}
        self._steps = {n: step for n, step in steps.items() if step and is_per_example(step)}
        self._seed, self.count = settings.seed, count if self._steps else 1
        self.left_out = [str(settings.augment[n]) for n in steps if n not in self._steps]
        if self.count < count:
            warnings.warn(
                f"{option('tta')} changes nothing: the run has no augmentation of single images "
                "to draw from.",
                DataWarning,
                stacklevel=2,
            )

    def of(self, images: Array) -> Iterator[Array]:
        yield images
        for view in range(1, self.count):
            yield self._drawn(images, view)

    def _drawn(self, images: Array, view: int) -> Array:
        from tfrecord_kit.augment.native.canvas import Canvas  # Late: it loads Numba.

        checksums = np.array([crc32c(image.tobytes()) for image in images], np.int64)
        canvas = Canvas(images.shape)
        for number, step in self._steps.items():
            key = key_for(self._seed, f"augment {number} in view {view}")
            step.on_canvas(canvas, draws_at(np, key, checksums, step.num_draws))
        canvas.finish(changed := images.copy())
        return changed
