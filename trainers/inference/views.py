"""Test-time augmentation: further views of an image, drawn with the run's own steps."""

import ast
import warnings
from collections.abc import Iterator

import numpy as np

from tfrecord_kit import augment
from tfrecord_kit.augment.draws import draws_at, key_for
from tfrecord_kit.augment.plan import Step, is_per_example, plan_augmentation
from tfrecord_kit.errors import DataWarning
from tfrecord_kit.format.records import crc32c
from trainers.backends.interface import Array
from trainers.run.run_state import Settings


class Views:
    """An image's draws follow from its pixels, and so from no order, batch size or path."""

    def __init__(self, settings: Settings, count: int) -> None:
        steps = {n: _step_named(name) for n, name in enumerate(settings.augment) if count > 1}
        self._steps = {n: step for n, step in steps.items() if is_per_example(step)}
        self._seed, self.count = settings.seed, count if self._steps else 1
        self.left_out = [settings.augment[n] for n in steps if n not in self._steps]
        if self.count < count:
            warnings.warn(
                "--tta changes nothing: the run has no augmentation of single images to draw from.",
                DataWarning,
                stacklevel=2,
            )

    def of(self, images: Array) -> Iterator[Array]:
        yield images
        for view in range(1, self.count):
            yield self._drawn(images, view)

    def _drawn(self, images: Array, view: int) -> Array:
        from tfrecord_kit.augment.native.canvas import Canvas  # Late: it loads Numba.

        slots = np.array([crc32c(image.tobytes()) for image in images], np.int64)
        canvas = Canvas(images.shape)
        for number, step in self._steps.items():
            key = key_for(self._seed, f"augment {number} in view {view}")
            step.on_canvas(canvas, draws_at(np, key, slots, step.num_draws))
        canvas.finish(changed := images.copy())
        return changed


def _step_named(name: str) -> Step:
    """A run records a built-in step by its name or its repr. None for a user's own."""
    kind, has_settings, _ = name.partition("(")
    try:
        if not has_settings:
            return next(iter(plan_augmentation([name]).steps), None)
        call = ast.parse(name, mode="eval").body
        if kind not in augment.__all__ or not isinstance(call, ast.Call) or call.args:
            return None
        settings = {str(each.arg): ast.literal_eval(each.value) for each in call.keywords}
        return getattr(augment, kind)(**settings)
    except (ValueError, SyntaxError, TypeError):
        return None
