"""What a user chooses: how to train, and on what. None leaves the choice to the recipe."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from tfrecord_kit.common.checks import check_choice, check_number, check_whole
from tfrecord_kit.errors import OptionError, option

if TYPE_CHECKING:
    import keras

    from tfrecord_kit import Shuffle

BACKENDS = ("tensorflow", "jax")
LOCAL_TPU = "local"

_MAX_CPU_REPLICAS = 64
_MAX_INT32 = 2**31 - 1


@dataclass(frozen=True, kw_only=True)
class Hardware:
    """The devices to run on, and the framework that drives them."""

    backend: str | None = None
    strategy: str = "auto"
    tpu: str | None = None
    zone: str | None = None
    project: str | None = None
    tpu_timeout: float = 60.0
    cpu_replicas: int | None = None

    def __post_init__(self) -> None:
        check_choice(self, "backend", BACKENDS)
        check_choice(self, "strategy", ("auto", "tpu", "mirrored", "multi-worker", "single"))
        check_number(self, "tpu_timeout", "above 0", lambda value: 0 < value < math.inf)
        check_whole(self, "cpu_replicas", most=_MAX_CPU_REPLICAS)
        if self.names_a_tpu and self.strategy not in ("auto", "tpu"):
            raise OptionError(
                f"{option('tpu')}, {option('zone')} and {option('project')} don't go with "
                f"{option('strategy', self.strategy)}. Leave one side out."
            )
        if self.cpu_replicas and (self.names_a_tpu or self.strategy not in ("auto", "mirrored")):
            raise OptionError(
                f"{option('cpu_replicas')} goes only with {option('strategy', 'auto')} or mirrored."
            )

    @property
    def names_a_tpu(self) -> bool:
        return bool(self.tpu or self.zone or self.project)

    @property
    def names_a_remote_tpu(self) -> bool:
        return self.names_a_tpu and self.tpu != LOCAL_TPU


@dataclass(frozen=True, kw_only=True)
class TrainOptions:
    """How to train. docs/training.md has each field, most under the flag of that name."""

    epochs: int | None = None
    steps_per_epoch: int | None = None
    batch_size: int | None = None
    image_size: int | tuple[int, int] | None = None
    lr: float | None = None
    augment: Sequence[Any] | None = None
    augment_on: str = "host"
    train_split: str | Sequence[str] | None = None
    val_split: str | Sequence[str] | None = None
    weights: str | None = None
    backbone: str | None = None
    seed: int = 0
    precision: str | None = None
    loop: str | None = None
    steps_per_execution: int | None = None
    xla: bool | None = None
    cache: Literal["encoded", "decoded"] | None = None
    engine: Literal["graph", "native"] | None = None
    shuffle: Shuffle | None = None
    checkpoint_seconds: float = 120.0
    columns: Sequence[str] = ()
    class_weights: Literal["balanced"] | None = None
    balance: float = 0.0
    label_smoothing: float = 0.0
    weight_decay: float = 0.0
    monitor: str | None = None
    patience: int | None = None
    optimizer: keras.Optimizer | None = None
    callbacks: Sequence[keras.callbacks.Callback] = ()

    def __post_init__(self) -> None:
        counts = "epochs", "steps_per_epoch", "batch_size", "steps_per_execution", "patience"
        check_whole(self, *counts, most=_MAX_INT32)
        check_whole(self, "seed", least=0, most=_MAX_INT32)
        for name in "lr", "checkpoint_seconds":
            check_number(self, name, "above 0", lambda value: 0 < value < math.inf)
        check_number(self, "balance", "from 0 to 1", lambda value: 0 <= value <= 1)
        check_number(self, "label_smoothing", "from 0 to below 1", lambda value: 0 <= value < 1)
        check_number(self, "weight_decay", "from 0 up", lambda value: 0 <= value < math.inf)
        check_choice(self, "class_weights", ("balanced",))
        check_choice(self, "precision", ("float32", "mixed_bfloat16", "mixed_float16"))
        check_choice(self, "augment_on", ("host", "device"))
        check_choice(self, "engine", ("graph", "native"))
        check_choice(self, "loop", ("keras", "custom"))
        columns = [self.columns] if isinstance(self.columns, str) else self.columns or ()
        object.__setattr__(self, "columns", tuple(dict.fromkeys(columns)))
        if self.backbone and self.weights and not os.fspath(self.weights).endswith(".zip"):
            raise OptionError(f"A backbone brings its own weights. Leave {option('weights')} out.")
        for name in "weights", "backbone":
            if isinstance(path := getattr(self, name), os.PathLike):
                object.__setattr__(self, name, os.fspath(path))
