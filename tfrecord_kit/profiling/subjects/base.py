"""What the profiler needs from the thing that it profiles: our reader, or anyone's pipeline."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from tfrecord_kit.errors import TfrecordKitError
from tfrecord_kit.profiling.advice.candidates import Candidate, Evidence, Proposals, Rival
from tfrecord_kit.profiling.measuring.budget import Budget
from tfrecord_kit.profiling.measuring.diagnosis import Diagnosis
from tfrecord_kit.profiling.measuring.probe import Probe
from tfrecord_kit.profiling.measuring.timings import Pass, StageTraits
from tfrecord_kit.profiling.results import Hint


@dataclass(frozen=True, kw_only=True)
class Cut:
    """The pipeline up to and including one stage."""

    traits: StageTraits
    probe: Probe
    leaves_out: str = ""  # An earlier stage that the probe does without, by using a sample.
    is_minor: bool = False  # Seldom the limit, so it is timed last, and may go unnamed.
    buffer_bytes: float = math.inf  # If it fills a buffer, the most that this holds.


class ColdStart(NamedTuple):
    """The pipeline with its real buffers, and what filling them should take."""

    build: Callable[[], Probe]
    seconds: float
    memory: float


@dataclass(frozen=True, kw_only=True)
class BatchShape:
    batch_size: int
    image_size: tuple[int, int]
    channels: int
    num_classes: int


class Subject(ABC):
    name: str
    engine: str | None = None
    notes: list[str]
    failures: tuple[type[Exception], ...]  # What its probes raise that needs `explain`.

    @abstractmethod
    def batch_shape(self, budget: Budget) -> BatchShape:
        """What a model would be fed."""

    def prepare(self, budget: Budget) -> None:  # noqa: B027
        """Fills caches, before anything is timed."""

    @abstractmethod
    def cuts(self) -> list[Cut]:
        """Inputs come before their consumers, and the whole pipeline is last."""

    def scales(self, budget: Budget) -> dict[str, float]:
        """By stage, the images delivered for each that it yields. Stages left out aren't timed."""
        return {cut.traits.name: 1.0 for cut in self.cuts()}

    def itemised(self, diagnosis: Diagnosis) -> Diagnosis:
        """With the stages that were clocked inside its cuts, while those were timed."""
        return diagnosis

    @abstractmethod
    def as_written(self, passes: Mapping[str, Pass]) -> ColdStart | None:
        """None if the last cut starts just as the real thing does."""

    @abstractmethod
    def stored_bytes_per_image(self, passes: Mapping[str, Pass]) -> Mapping[str, float]:
        """By stage that reads files, the bytes that it reads for each image that it yields."""

    def mistakes(self, evidence: Evidence) -> list[Hint]:
        """What can be said at once."""
        return []

    @abstractmethod
    def proposals(self, evidence: Evidence, budget: Budget) -> Proposals:
        """The most promising first. Making one may take a moment."""

    def after(self, change: Candidate) -> "Subject | None":
        """Itself with one of its proposals applied, for more to stack on. None ends the plan."""
        return None

    def rival(self, evidence: Evidence) -> Rival | None:
        return None

    @abstractmethod
    def explain(self, error: Any, where: str, budget: Budget) -> TfrecordKitError:
        """`where` is a sentence on the stage that failed, or empty."""
