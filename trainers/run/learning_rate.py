"""A recipe's schedule as a function of the step."""

import math
from typing import Any

import keras
from keras import ops

from trainers.run.run_state import Settings

_RAMP_FLOOR = 1e-5
_DECAY_PER_EPOCH = 0.8


class LearningRate(keras.optimizers.schedules.LearningRateSchedule):
    """The rate at a step. It is computed on the device, so it moves within a call too."""

    def __init__(self, settings: Settings) -> None:
        self._schedule, self._epochs = settings.lr, settings.epochs
        self._steps_per_epoch = settings.steps_per_epoch

    def __call__(self, step: Any) -> Any:
        peak = self._schedule.peak
        epoch = ops.cast(step, "float32") / self._steps_per_epoch
        if self._schedule.shape == "constant":
            return peak * ops.ones_like(epoch)
        if self._schedule.shape == "cosine":
            return peak * (1 + ops.cos(math.pi * epoch / self._epochs)) / 2
        floor, ramp = min(_RAMP_FLOOR, peak), self._schedule.ramp_epochs
        height = ops.where(epoch < ramp, epoch / ramp, _DECAY_PER_EPOCH ** (epoch - ramp))
        return floor + (peak - floor) * height
