"""Any iterable of batches, as a subject for the profiler. It is timed as one stage."""

import math
import re
import sysconfig
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import tfrecord_kit
from tfrecord_kit.errors import DataError, TfrecordKitError
from tfrecord_kit.profiling.loaders.probe import ONE_SHOT_FIX, LoaderError, LoaderProbe, first_batch
from tfrecord_kit.profiling.loaders.source import BatchSource
from tfrecord_kit.profiling.measuring.budget import Budget
from tfrecord_kit.profiling.measuring.probe import leaves
from tfrecord_kit.profiling.measuring.timings import Pass, StageTraits
from tfrecord_kit.profiling.subjects.base import BatchShape, ColdStart, Cut, Subject

_START_WORTH_A_NOTE = 0.2  # Seconds.
_LIBRARIES = (
    "<",
    str(Path(tfrecord_kit.__file__).parent),
    *map(sysconfig.get_path, ("stdlib", "purelib", "platlib")),
)


class AnyIterable(Subject):
    failures = LoaderProbe.failures

    def __init__(self, source: BatchSource, name: str, stage: str) -> None:
        self.name, self.notes, self._source = name, [], source
        traits = StageTraits(name=stage, width=source.burst, may_wait=True)
        self._cut = Cut(traits=traits, probe=LoaderProbe(dataset=source))
        self._was_started = False

    @contextmanager
    def in_use(self) -> Iterator[None]:
        try:
            yield
        finally:
            with suppress(ValueError):  # A generator that hangs is still executing.
                self._source.finish()

    def batch_shape(self, budget: Budget) -> BatchShape:
        batch = first_batch(self._source, timeout=budget.left * 0.8)
        self._was_started = True
        return BatchShape.of(leaves(batch), self.name)

    def cuts(self) -> list[Cut]:
        return [self._cut]

    def as_written(self, passes: Mapping[str, Pass]) -> ColdStart | None:
        if self._was_started and self._source.is_one_shot:  # Its start is gone for good.
            return ColdStart(lambda: self._cut.probe, math.inf, 0)
        return None

    def how_it_was_counted(self, first_batch_s: float | None) -> list[str]:
        source = self._source
        notes = (
            [f"{source.count.words} Each of those is taken for an image."] if source.count else []
        )
        if source.ran_out:
            notes.append(f"The pipeline ran out of batches while it was timed. {ONE_SHOT_FIX}.")
        elif source.seen_epoch_batches:
            notes.append(
                "The rate is that of whole epochs, with the time that each takes to start."
            )
        elif not source.starts_each_epoch or source.is_one_shot:
            pass
        elif source.epoch_batches():
            notes.append("The rate includes the start of each epoch, spread over its length.")
        elif (first_batch_s or 0) > _START_WORTH_A_NOTE:
            notes.append(
                "No epoch ended while it was timed, so the rate leaves out the wait for the first "
                "batch of each."
            )
        return notes

    def explain(self, error: LoaderError, where: str, budget: Budget) -> TfrecordKitError:
        cause = error.__cause__
        if isinstance(cause, TfrecordKitError):
            return cause
        # As text, since a worker's traceback arrives inside the message.
        text = "".join(traceback.format_exception(cause)).strip()
        frames = re.findall(r'^ *File "(.+)", line (\d+)', text, re.MULTILINE)
        theirs = [f" at {path}:{line}" for path, line in frames if not path.startswith(_LIBRARIES)]
        return DataError(
            f"{self.name}: the pipeline failed{theirs[-1] if theirs else ''}: "
            f"{text.splitlines()[-1].strip()}\n--debug shows the whole error."
        )
