"""A PyTorch DataLoader, as a subject for the profiler."""

import dataclasses
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from torch.utils.data import DataLoader

from tfrecord_kit.profiling.advice.candidates import Candidate, Evidence, Proposals
from tfrecord_kit.profiling.advice.loader_fixes import WORKERS_STAGE, LoaderFixes
from tfrecord_kit.profiling.loaders.clocks import StageTime
from tfrecord_kit.profiling.loaders.data_loader import DataLoaderCopy, LoaderSettings, reads_ahead
from tfrecord_kit.profiling.loaders.samples import random_state_kept
from tfrecord_kit.profiling.measuring.budget import Budget
from tfrecord_kit.profiling.measuring.diagnosis import Diagnosis
from tfrecord_kit.profiling.results import Cause, StageFigures
from tfrecord_kit.profiling.subjects.any_iterable import AnyIterable


class TorchLoader(AnyIterable):
    """A DataLoader as one cut, whose workers clock the stages: one pass gives both."""

    def __init__(self, loader: DataLoader, name: str, copy: DataLoaderCopy | None = None) -> None:
        settings = LoaderSettings(
            num_workers=loader.num_workers, persistent_workers=loader.persistent_workers
        )
        self._loader, self._copy = loader, copy or DataLoaderCopy(loader, settings)
        super().__init__(self._copy, name, type(loader).__name__)
        if not (loader.num_workers or reads_ahead(loader)):
            self.notes.append(
                "With no workers, loading can't overlap with the training step, so the accelerator "
                "waits for every batch, whatever the rate."
            )

    @contextmanager
    def in_use(self) -> Iterator[None]:
        with random_state_kept(), warnings.catch_warnings():
            # More workers than cores are tried where they wait, and PyTorch warns at each epoch.
            warnings.filterwarnings("ignore", message="This DataLoader will create")
            yield

    def with_inner_stages(self, diagnosis: Diagnosis) -> Diagnosis:
        times, copy = self._times_per_image(diagnosis), self._copy
        if not times:
            return diagnosis
        is_cpu = diagnosis.cause == "cpu"
        weights = {
            name: took.cpu_seconds if is_cpu else took.seconds for name, took in times.items()
        }
        bottleneck = max(weights, key=weights.__getitem__)
        slowest = times[bottleneck]
        cause: Cause = "cpu" if is_cpu else "not_parallel"
        # On a full machine, a worker also waits for its turn on a core.
        is_full = diagnosis.cores_in_use + diagnosis.cores_used_by_others > 0.8 * diagnosis.cores
        slack = 2 if not is_full else 8 if bottleneck == copy.loading else math.inf
        if not is_cpu and slowest.seconds / slack > slowest.cpu_seconds:
            cause = "storage" if bottleneck == copy.loading else "waiting"

        stages, seconds, cpu_seconds = [], 0.0, 0.0
        for name, took in times.items():
            seconds, cpu_seconds = seconds + took.seconds, cpu_seconds + took.cpu_seconds
            stages.append(
                StageFigures(
                    name=name,
                    images_per_s=copy.burst / seconds,
                    spread=diagnosis.stages[-1].spread,
                    cpu_ms_per_image=took.cpu_seconds * 1e3,
                    cores_in_use=cpu_seconds * copy.burst / seconds,
                    share=weights[name] / (sum(weights.values()) or 1.0),
                    first_epoch_only=False,
                )
            )
        return dataclasses.replace(
            diagnosis, stages=tuple(stages), bottleneck=bottleneck, cause=cause
        )

    def _times_per_image(self, diagnosis: Diagnosis) -> dict[str, StageTime]:
        """Each stage's times, scaled to add up to the whole's, in a worker and on the CPU."""
        copy, times = self._copy, self._copy.stage_times()
        if not (times and copy.last_pass):  # A subclass that makes its batches in some other way.
            return {}
        whole = StageTime(copy.burst / diagnosis.images_per_s, diagnosis.cpu_seconds_per_image)
        clocked = StageTime(*map(sum, zip(*times.values(), strict=True)))
        most = 1 / copy.last_pass.images_per_element if copy.settings.num_workers else math.inf
        wall, cpu = (min(w / (c or 1.0), most) for w, c in zip(whole, clocked, strict=True))
        times = {
            name: StageTime(took.seconds * wall, took.cpu_seconds * cpu)
            for name, took in times.items()
        }
        if copy.settings.num_workers:
            times[WORKERS_STAGE] = StageTime(
                max(0.0, whole.seconds - clocked.seconds * wall),
                max(0.0, whole.cpu_seconds - clocked.cpu_seconds * cpu),
            )
        return times

    def proposals(self, evidence: Evidence, budget: Budget) -> Proposals:
        if self._copy.stage_times():
            yield from LoaderFixes(self._loader, self._copy, evidence).propose()

    def after(self, change: Candidate) -> "TorchLoader":
        return TorchLoader(self._loader, self.name, change.recipe)
