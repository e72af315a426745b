"""What the profiler needs from the thing that it profiles: our reader, or anyone's pipeline."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from tfrecord_kit.errors import OptionError, TfrecordKitError
from tfrecord_kit.profiling.advice.candidates import Candidate, Evidence, Proposals, ReaderBuilder
from tfrecord_kit.profiling.loaders.counting import CHANNELS, images_among, shape_of
from tfrecord_kit.profiling.measuring.budget import Budget
from tfrecord_kit.profiling.measuring.diagnosis import Diagnosis
from tfrecord_kit.profiling.measuring.probe import Probe
from tfrecord_kit.profiling.measuring.timings import Pass, StageTraits
from tfrecord_kit.profiling.results import Hint

_CLASSES_IF_UNKNOWN = 10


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


@dataclass(frozen=True)
class BatchShape:
    batch_size: int
    image_size: tuple[int, int]
    channels: int
    num_classes: int

    @classmethod
    def of(cls, members: list[Any], source: str) -> "BatchShape":
        """The shape of a batch with these leaves, whose channels may come first or last."""
        shapes, position = [*map(shape_of, members)], images_among(members)
        shape = () if position is None else shapes[position]
        if len(shape) != 4:
            raise OptionError(
                f"{source}: --model needs batches of images, with 4 axes, and the largest that "
                f"this pipeline yields is {list(shape)}. Batch it, or use --target-rate."
            )
        is_channels_first = shape[1] in CHANNELS and shape[3] not in CHANNELS
        height, width, channels = (*shape[2:], shape[1]) if is_channels_first else shape[1:]
        classes = (shape[1] for shape in shapes if len(shape) == 2 and shape[1] > 1)
        return cls(shape[0], (height, width), channels, next(classes, _CLASSES_IF_UNKNOWN))


class Subject(ABC):
    """What is profiled. With a change applied it is a subject again, so changes can stack."""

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
        """A cut for each stage: inputs before their consumers, and the whole pipeline last."""

    def scales(self, budget: Budget) -> dict[str, float]:
        """By stage, the images delivered for each that it yields. Stages left out aren't timed."""
        return {cut.traits.name: 1.0 for cut in self.cuts()}

    def with_inner_stages(self, diagnosis: Diagnosis) -> Diagnosis:
        """The diagnosis, with any stages that were clocked inside a cut while it was timed."""
        return diagnosis

    @abstractmethod
    def as_written(self, passes: Mapping[str, Pass]) -> ColdStart | None:
        """The pipeline with its real buffers, or None if the last cut has them."""

    def stored_bytes_per_image(self, passes: Mapping[str, Pass]) -> Mapping[str, float]:
        """By stage that reads files, the bytes that it reads for each image that it yields."""
        return {}

    def mistakes(self, evidence: Evidence) -> list[Hint]:
        """The mistakes that show without an experiment."""
        return []

    def proposals(self, evidence: Evidence, budget: Budget) -> Proposals:
        """Changes to try, the most promising first. Making one may take a moment."""
        return iter(())

    def after(self, change: Candidate) -> "Subject | None":
        """The subject with one of its proposals applied. None ends the plan."""
        return None

    def our_reader(self, evidence: Evidence) -> ReaderBuilder | None:
        return None

    @abstractmethod
    def explain(self, error: Any, where: str, budget: Budget) -> TfrecordKitError:
        """The error for the user. `where` is a sentence on the stage that failed, or empty."""
