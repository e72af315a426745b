"""Thin trainers of tfrecord-kit, on top of its reader. docs/api.md lists the public names."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from trainers.environment import prepare_environment

if TYPE_CHECKING:
    from trainers.inference import Prediction, evaluate, predict
    from trainers.options import Hardware, TrainOptions
    from trainers.speed import synthetic_rate
    from trainers.training import train

__all__ = [
    "Hardware",
    "Prediction",
    "TrainOptions",
    "evaluate",
    "predict",
    "synthetic_rate",
    "train",
]

# Loaded on first use, so that the environment can be set before TensorFlow reads it.
_HOMES = {
    "Hardware": "options",
    "Prediction": "inference",
    "TrainOptions": "options",
    "evaluate": "inference",
    "predict": "inference",
    "synthetic_rate": "speed",
    "train": "training",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if _HOMES[name] != "options":
        prepare_environment()
    return getattr(importlib.import_module(f"trainers.{_HOMES[name]}"), name)
