"""A private copy of the user's DataLoader, with clocks in it and perhaps other settings."""

import copy
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from torch.utils.data import DataLoader

from tfrecord_kit.profiling.loaders.clocks import (
    ClockedCollate,
    ClockedDataset,
    ClockedTransform,
    StageClock,
    StageTime,
)
from tfrecord_kit.profiling.loaders.copying import Copier, Orders, Transform, name_of
from tfrecord_kit.profiling.loaders.source import BatchSource


@dataclass(frozen=True, kw_only=True)
class LoaderSettings:
    num_workers: int
    persistent_workers: bool
    orders: Orders = field(default_factory=dict)


def reads_ahead(loader: DataLoader) -> bool:
    """Whether its dataset is `to_torch`'s or `torch_loader`'s, whose threads need no workers."""
    return getattr(loader.dataset, "reads_ahead", False) is True


class DataLoaderCopy(BatchSource):
    owns_workers = True

    def __init__(self, loader: DataLoader, settings: LoaderSettings) -> None:
        self.settings, self._clock = settings, StageClock()
        self._numbers: dict[str, int] = {}
        copier = Copier(settings.orders, self._clocked)
        parts = {
            name: copier.copied(getattr(loader, name), name)
            for name in ("dataset", "sampler", "batch_sampler", "generator", "collate_fn")
        }
        wrappers = "torch.utils."  # Subset, ConcatDataset and the like.
        theirs = (each for each in copier.datasets if not each.__module__.startswith(wrappers))
        self.loading = f"load({type(next(theirs, loader.dataset)).__name__})"
        self._names = [self.loading, *self._numbers, f"collate({name_of(loader.collate_fn)})"]
        self._clock.start(len(self._names), settings.num_workers)
        parts["dataset"] = ClockedDataset(parts["dataset"], self._clock)
        parts["collate_fn"] = ClockedCollate(parts["collate_fn"], self._clock, len(self._names) - 1)

        # A subclass may take other arguments, and DataLoader refuses to have these set.
        twin = copy.copy(loader)
        has_workers = settings.num_workers > 0
        vars(twin).update(
            parts,
            num_workers=settings.num_workers,
            persistent_workers=settings.persistent_workers and has_workers,
            prefetch_factor=(loader.prefetch_factor or 2) if has_workers else None,
            timeout=loader.timeout if has_workers else 0,
            _iterator=None,  # The user's persistent workers.
        )
        super().__init__(twin)
        self.batch_size = loader.batch_size or getattr(loader.batch_sampler, "batch_size", None)
        self.burst = max(settings.num_workers, 1)
        self.starts_each_epoch = has_workers and not settings.persistent_workers

    def _clocked(self, transform: Transform) -> Any:
        if transform.has_parts:
            return transform.call
        stage = self._numbers.setdefault(transform.name, len(self._numbers) + 1)
        return ClockedTransform(transform.call, self._clock, stage)

    def opened(self) -> Iterable[Any]:
        """A new copy for one pass, with which its persistent workers end."""
        return copy.copy(self._batches)

    def stage_times(self) -> dict[str, StageTime]:
        """The mean times of a batch, by stage, without the transforms that never ran."""
        times = zip(self._names, self._clock.per_batch(), strict=False)
        return {name: took for name, took in times if took.seconds}
