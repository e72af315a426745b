"""Divides a run's augmentation between the reader and the training step."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

from tfrecord_kit.augment.plan import (
    Step,
    is_per_example,
    listed,
    needs_native,
    plan_augmentation,
    title_of,
)
from trainers.run.stored_steps import StoredStep


@dataclass(frozen=True, kw_only=True)
class Augmentation:
    stored: tuple[StoredStep, ...]
    on_host: tuple[Any, ...]  # The reader's `augment`.
    on_device: tuple[Step, ...]
    crops: bool
    mixes_labels: bool
    remark: str | None

    @property
    def place(self) -> str:
        return "device" if self.on_device else "host"

    def all_on_host(self) -> "Augmentation":
        if not self.on_device:
            return self
        remark = "Augmenting on the host: only TensorFlow can do it in the training step."
        return replace(self, on_host=self.on_host + self.on_device, on_device=(), remark=remark)


def divide_augmentation(augment: Any, *, where: str) -> Augmentation:
    """Moves what steps it can to the device, if that is `where` they are wanted.

    Only built-in TensorFlow steps for single examples can move: MixUp and CutMix draw in float64,
    and a user's function needn't compile. To keep the order, what precedes those stays too.
    """
    items = listed(augment)
    plan = plan_augmentation(items)
    crop, steps = [plan.crop] if plan.crop else [], plan.steps
    moved, remark = 0, None
    if where == "device":
        moved = len(list(takewhile(_can_move, reversed(steps))))
        remark = _remark(crop, steps[: len(steps) - moved], moved)
    return Augmentation(
        stored=tuple(map(StoredStep.of, items)),
        on_host=(*crop, *steps[: len(steps) - moved]),
        on_device=tuple(steps[len(steps) - moved :]),
        crops=plan.crop is not None,
        mixes_labels=plan.mixes_labels,
        remark=remark,
    )


def _can_move(step: Step) -> bool:
    return is_per_example(step) and not needs_native(step)


def _remark(crop: Sequence[Any], staying: Sequence[Step], moved: int) -> str | None:
    if not crop and not staying:
        return None if moved else "There is no augmentation to run on the device."
    remark = f"Staying on the host: {', '.join(map(title_of, [*crop, *staying]))}."
    if any(map(_can_move, staying)):
        remark += f" Only steps that are listed after {title_of(staying[-1])} can move."
    return remark
