"""What a profile holds. The fields are the keys of `tfrk profile --json`."""

from dataclasses import dataclass
from typing import Literal

Cause = Literal["cpu", "storage", "waiting", "not_parallel"]


@dataclass(frozen=True, kw_only=True)
class StageFigures:
    """One stage's figures. CPU time is its own; the rest are of the pipeline cut after it."""

    name: str
    images_per_s: float
    spread: float
    cpu_ms_per_image: float
    cores_in_use: float
    share: float
    first_epoch_only: bool


@dataclass(frozen=True, kw_only=True)
class TargetFigures:
    images_per_s: float
    source: str
    input_bound: bool
    wait_share: float
    cores_needed: float
    megabytes_per_s_needed: float | None


@dataclass(frozen=True, kw_only=True)
class Change:
    """A change to the pipeline, as it is told to the user."""

    kind: str
    change: str
    how: str
    cost: str
    functions: tuple[str, ...] = ()  # The user's that it touches. `change` names them too.


@dataclass(frozen=True, kw_only=True)
class Experiment(Change):
    """A change that was tried, in turns with the unchanged pipeline."""

    speedup: float
    speedup_range: tuple[float, float]


@dataclass(frozen=True, kw_only=True)
class Plan:
    """Changes to make in this order, and the speed-up that was measured for them together."""

    changes: tuple[Change, ...] = ()
    speedup: float = 1.0


@dataclass(frozen=True, kw_only=True)
class ReaderComparison:
    """Our reader on the files of a user's pipeline. It does other work, so this is no advice."""

    call: str
    images_per_s: float = 0.0
    leaves_out: tuple[str, ...]  # The pipeline's steps that it doesn't do.


@dataclass(frozen=True, kw_only=True)
class Hint:
    """Something that looks wrong, with no measured gain in rate to its name."""

    kind: str
    text: str
    measured: bool = False


@dataclass(frozen=True, kw_only=True)
class Findings:
    source: str
    engine: str | None  # Our reader's, and None for anyone's pipeline.
    images_per_s: float
    spread: float
    bottleneck: str
    cause: Cause
    verdict: str
    stages: tuple[StageFigures, ...]
    cores: int
    cores_in_use: float
    megabytes_per_s: float | None
    first_batch_s: float | None
    peak_memory_bytes: int
    target: TargetFigures | None
    plan: Plan = Plan()
    our_reader: ReaderComparison | None = None
    advice: tuple[Experiment, ...]
    no_gain: tuple[Experiment, ...]
    hints: tuple[Hint, ...]
    notes: tuple[str, ...]
    seconds: float
