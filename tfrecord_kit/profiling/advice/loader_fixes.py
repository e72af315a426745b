"""Changes worth trying on a PyTorch DataLoader: its workers, and the order of its transforms."""

import dataclasses
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch.utils.data import DataLoader, IterableDataset

from tfrecord_kit.common.text import plural
from tfrecord_kit.profiling.advice.candidates import Candidate, Evidence, Proposals
from tfrecord_kit.profiling.loaders.copying import Names
from tfrecord_kit.profiling.loaders.data_loader import DataLoaderCopy, LoaderSettings, reads_ahead
from tfrecord_kit.profiling.loaders.probe import LoaderProbe
from tfrecord_kit.profiling.loaders.samples import Effect, LoaderSample
from tfrecord_kit.profiling.results import Hint

WORKERS_STAGE = "worker overhead"  # Starting them, and handing their batches over.
_WORTH_TRYING = 0.1  # Of the time.
_SHRUNK = 0.8  # Of the pixels.
_MOST_WORKERS_PER_CORE = 4
_WARPS = re.compile("rotat|affine|perspective|elastic|shear|translat|warp|augment|augmix", re.I)


class LoaderFixes:
    def __init__(self, loader: DataLoader, current: DataLoaderCopy, evidence: Evidence) -> None:
        self._loader, self._current, self._settings = loader, current, current.settings
        self._diagnosis = evidence.diagnosis
        self._offered: set[Names] = set()  # Two moves may come to the same order.

    def propose(self) -> Proposals:
        groups = [self._worker_counts(), self._moves()]
        if self._diagnosis.cause == "cpu":
            groups.reverse()
        groups.insert(0 if self._diagnosis.bottleneck == WORKERS_STAGE else 2, self._persistence())
        for group in groups:
            yield from group

    def _candidate(self, settings: LoaderSettings, **words: Any) -> Candidate:
        probe = LoaderProbe(dataset=DataLoaderCopy(self._loader, settings))
        return Candidate(probe=probe, recipe=probe.dataset, **words)

    def _worker_counts(self) -> Proposals:
        diagnosis, now = self._diagnosis, self._settings.num_workers
        counts = []
        if reads_ahead(self._loader):
            counts.append(0)
        elif diagnosis.cause in ("storage", "waiting"):
            to_fill_cores = round(max(now, 1) * diagnosis.cores / max(diagnosis.cores_in_use, 0.01))
            counts.append(
                min(to_fill_cores, max(_MOST_WORKERS_PER_CORE * diagnosis.cores, 2 * now))
            )
        elif not diagnosis.cores <= now <= 2 * diagnosis.cores:
            counts.append(diagnosis.cores)
        if diagnosis.bottleneck == WORKERS_STAGE and 0 not in counts:
            counts.insert(0, 0)
        for count in (count for count in counts if count != now):
            if isinstance(self._loader.dataset, IterableDataset) and now < 2 <= count:
                yield Hint(
                    kind="num_workers",
                    text=f"num_workers={count} wasn't tried: each worker would repeat every "
                    "example, unless the IterableDataset takes its share by get_worker_info(). "
                    "If it does, set that and profile again.",
                )
            else:
                yield self._workers(count)

    def _workers(self, count: int) -> Candidate:
        how = f"DataLoader(..., num_workers={count})"
        cost = "memory for each worker"
        if not count:
            cost = "loading can't overlap with training"
            if reads_ahead(self._loader):
                cost = "any collate_fn then runs between training steps"
            how += ", with no persistent_workers, prefetch_factor or multiprocessing_context"
        return self._candidate(
            dataclasses.replace(self._settings, num_workers=count),
            kind="num_workers",
            change=f"Use {plural(count, 'worker')} in place of {self._settings.num_workers}",
            how=how,
            cost=cost,
        )

    def _persistence(self) -> Proposals:
        if (
            self._current.starts_each_epoch
            and self._diagnosis.share(WORKERS_STAGE) >= _WORTH_TRYING
        ):
            yield self._candidate(
                dataclasses.replace(self._settings, persistent_workers=True),
                kind="persistent_workers",
                change="Keep the workers from one epoch to the next",
                how="DataLoader(..., persistent_workers=True)",
                cost="workers don't see what you change in the dataset between epochs",
            )

    def _moves(self) -> Proposals:
        if len(self._current.stage_times()) < 4:  # Loading, collating, and two transforms to swap.
            return
        if (sample := self._sample(self._settings)) is None:
            yield Hint(
                kind="resize_first",
                text="No other order of the transforms was tried, since the dataset can't be "
                "read outside its workers.",
            )
            return
        for written, effects in sample.effects.items():
            yield from self._shrink_first(sample, written, effects)
            yield from self._cast_later(sample, written, effects)

    def _shrink_first(
        self, sample: LoaderSample, written: Names, effects: Mapping[str, Sequence[Effect]]
    ) -> Proposals:
        names = tuple(effects)
        for position, name in enumerate(names):
            before, after = (sum(e[side].pixels for e in effects[name]) for side in (0, 1))
            if not after < _SHRUNK * before:
                continue
            barriers = _warps_in(sample) if "crop" in name.lower() else set()
            earliest = position
            for earlier in reversed(names[:position]):
                if earlier in barriers or not _keeps_shape(effects[earlier]):
                    break
                earliest -= 1
            yield from self._move(
                written,
                names,
                name,
                range(earliest, position),
                sample.has_the_form_of,
                kind="resize_first",
                cost="those then work on the smaller image, so check any that is measured in "
                "pixels, such as a blur, or that fills in borders",
            )

    def _cast_later(
        self, sample: LoaderSample, written: Names, effects: Mapping[str, Sequence[Effect]]
    ) -> Proposals:
        names = tuple(effects)
        for position, name in enumerate(names):
            casts = [not before.is_float and after.is_float for before, after in effects[name]]
            if any(casts) and _keeps_shape(effects[name]):
                places, is_alike = range(len(names) - 1, position, -1), sample.has_the_values_of
                cost = "those then round their results to whole grey levels"
                yield from self._move(
                    written, names, name, places, is_alike, kind="cast_later", cost=cost
                )

    def _move(
        self,
        written: Names,
        names: Names,
        moved: str,
        places: Sequence[int],
        is_alike: Callable[[LoaderSample], bool],
        **words: str,
    ) -> Proposals:
        """Moves a transform to the first of the places that gives like examples, if any does."""
        rest, start = [name for name in names if name != moved], names.index(moved)
        for place in places:
            order = (*rest[:place], moved, *rest[place:])
            settings = dataclasses.replace(
                self._settings, orders={**self._settings.orders, written: order}
            )
            if order in self._offered:
                return
            changed = self._sample(settings)
            if changed and is_alike(changed):
                self._offered.add(order)
                passed = rest[min(place, start) : max(place, start)]
                where = "ahead of" if place < start else "after"
                yield self._candidate(
                    settings,
                    change=f"Move {moved} {where} {', '.join(passed)}",
                    how=f"order the transforms as {', '.join(order)}",
                    functions=(moved, *passed),
                    **words,
                )
                return

    def _sample(self, settings: LoaderSettings) -> LoaderSample | None:
        try:
            return LoaderSample(self._loader, settings.orders)
        except Exception:  # A transform may refuse what it gets in another order, in any way.
            return None


def _warps_in(sample: LoaderSample) -> set[str]:
    """The warps, and the groups that may hold them. A crop after one cuts off filled borders."""
    warps = {name for names in sample.effects for name in names if _WARPS.search(name)}
    return warps and warps | sample.groups


def _keeps_shape(effects: Sequence[Effect]) -> bool:
    return bool(effects) and all(before.sides == after.sides != () for before, after in effects)
