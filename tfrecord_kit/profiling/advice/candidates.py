"""What advice is drawn from, and a change before it has been tried."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, fields
from typing import Any

from tfrecord_kit.profiling.measuring.diagnosis import Diagnosis
from tfrecord_kit.profiling.measuring.probe import Probe
from tfrecord_kit.profiling.measuring.timings import Pass
from tfrecord_kit.profiling.results import Change, Hint, ReaderComparison


@dataclass(frozen=True, kw_only=True)
class Evidence:
    diagnosis: Diagnosis
    passes: Mapping[str, Pass]  # One for each stage that was timed.
    first_batch_s: float | None
    target_rate: float | None


@dataclass(frozen=True, kw_only=True)
class Candidate(Change):
    """A change that is ready to be tried."""

    probe: Probe  # The whole pipeline, with the change.
    recipe: Any = None  # What `Subject.after` needs to know of it.
    control: Probe | None = None  # What it is compared with, if not the pipeline as it stands.
    ceiling: float = math.inf  # The speed-up that a limit outside the sample would allow.
    share: float = 1.0  # Of the time, that it could save. Those with the most are tried first.
    adds_threads: bool = False  # It may gain only once another stage has more too.
    goes_after: str = ""  # A kind of change that the plan makes first, if both gain.

    def described(self) -> Change:
        return Change(**{field.name: getattr(self, field.name) for field in fields(Change)})

    def untried(self, reason: str) -> Hint:
        text = f"{self.change}: {self.how}. Its gain is unknown: {reason}. Cost: {self.cost}."
        return Hint(kind=self.kind, text=text)


Proposals = Iterator[Candidate | Hint]
ReaderBuilder = Callable[[str], tuple[ReaderComparison, Probe]]
"""Sets our reader up on a pipeline's files, with the given engine. The rate is yet to be timed."""
