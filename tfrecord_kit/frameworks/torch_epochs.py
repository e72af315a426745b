"""What `torch_loader` returns."""

import os
import sys
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from itertools import islice, pairwise
from typing import Any, cast

import numpy as np
from torch.utils.data import DataLoader, get_worker_info

from tfrecord_kit.common.text import plural
from tfrecord_kit.common.threads import ThreadedIterator, owns_threads
from tfrecord_kit.errors import OptionError
from tfrecord_kit.frameworks.torch_batches import RankDataset, as_tensors, state_at, step_in
from tfrecord_kit.frameworks.torch_guards import check_schedulers
from tfrecord_kit.reading.fields import Batch, Layout, rows_of
from tfrecord_kit.reading.native.arrays import EvalArrays, TrainArrays


class EpochLoader(DataLoader):
    """A loader whose pass is an epoch. It has DataLoader's arguments, for Lightning to copy."""

    # Accelerate's `prepare` then leaves it as it is, and doesn't divide a rank's share again.
    _is_accelerate_prepared = True

    def __iter__(self) -> Iterator[Any]:
        return cast(Iterator[Any], self.dataset.one_pass())

    def set_epoch(self, epoch: int) -> None:
        """Every evaluation pass is the same."""


class TrainLoader(EpochLoader):
    """The loader for training. Lightning's and Accelerate's checkpoints hold its state."""

    use_stateful_dataloader = True  # For Accelerate's `save_state`.

    def __init__(self, dataset: "TrainEpoch", **options: Any) -> None:
        super().__init__(dataset, **options)
        self.sampler.set_epoch = dataset.catch_up  # Lightning tells its epoch only to the sampler.

    def set_epoch(self, epoch: int) -> None:
        """The next pass starts at step `epoch * len(self)`."""
        if epoch < 0:
            raise OptionError(f"epoch must be 0 or more, not {epoch}.")
        self.dataset.go_to(int(epoch) * len(self))

    def state_dict(self) -> dict[str, Any]:
        return cast(dict[str, Any], self.dataset.state())

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.dataset.restore(state)


class TrainEpoch(RankDataset):
    def __init__(self, arrays: Any) -> None:
        super().__init__(arrays)
        self._given = 0  # Batches of a pass that is unfinished.
        self._is_restored = self._has_caught_up = False
        # A whole pass's iterator, by its place. It has read ahead, so the next pass starts at once.
        self._kept: dict[object, ThreadedIterator[Batch]] = {}
        if not len(self):
            raise OptionError(
                f"An epoch has no whole batch, since the split has only "
                f"{plural(arrays.num_examples(), 'example')}. Lower batch_size."
            )

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_kept": {}}

    def __len__(self) -> int:
        return self._train_arrays().steps_per_epoch()

    def __iter__(self) -> Iterator[Any]:
        """For Accelerate's `skip_first_batches`, which counts from the start of the saved pass."""
        _check_is_no_worker()
        if self._is_restored:
            self.go_to(self._train_arrays().position.current() - self._given)
        return self.one_pass()

    @owns_threads
    def one_pass(self) -> Generator[Any, None, None]:
        check_schedulers()
        arrays, self._given, self._is_restored = self._train_arrays(), 0, False
        length, batches = len(self), self._kept.pop(self._place(), None)
        self._kept.clear()
        batches = batches or arrays.iterator(arrays.steps, has_replicas=self.has_replicas)
        with ExitStack() as unfinished:
            unfinished.callback(batches.close)
            for given, batch in enumerate(islice(batches, length), 1):
                self._given = given % length
                if not self._given:
                    arrays.position.handed_out = 0  # A whole pass is no peek, however short.
                    self._kept = {self._place(): batches}
                    unfinished.pop_all()
                yield _delivered(batch, arrays.plan.layout)

    def _place(self) -> object:
        arrays = self._train_arrays()
        return os.getpid(), arrays, arrays.position.current()

    def go_to(self, step: int) -> None:
        self._train_arrays().position.go_to(step)
        self._given, self._is_restored = 0, False

    def catch_up(self, epoch: int) -> None:
        """Goes to the epoch that a run begins with, unless the batches are past its start.

        Lightning restores no state from the end of an epoch. Later calls are ignored, since
        Fabric counts a peek as an epoch.
        """
        position, start = self._train_arrays().position, epoch * len(self)
        peeked_at = position.handed_out == 1
        if not self._has_caught_up and position.current() - peeked_at <= start:
            self.go_to(start)
        self._has_caught_up = True

    def state(self) -> dict[str, Any]:
        arrays = self._train_arrays()
        return state_at(arrays.position.current(), arrays.plan) | {"given": self._given}

    def restore(self, state: dict[str, Any]) -> None:
        self.go_to(step_in(state, self._train_arrays().plan))
        self._given, self._is_restored = state["given"], True

    def _train_arrays(self) -> TrainArrays:
        return cast(TrainArrays, self.own_arrays())


class EvalEpoch(RankDataset):
    """A rank's evaluation. All have as many batches, none empty: each may end in a collective."""

    def __len__(self) -> int:
        arrays = cast(EvalArrays, self.own_arrays())
        examples, ranks = arrays.num_examples(), arrays.plan.share.count
        if 0 < examples < ranks:
            raise OptionError(
                f"{ranks} ranks can't share {plural(examples, 'example')} without padding. "
                "Use to_torch, which pads, or evaluate on fewer ranks."
            )
        return min(len(arrays), examples // ranks)

    def __iter__(self) -> Iterator[Any]:
        _check_is_no_worker()
        return self.one_pass()

    @owns_threads
    def one_pass(self) -> Generator[Any, None, None]:
        arrays = cast(EvalArrays, self.own_arrays())
        step_size, whole = arrays.plan.share.step_size, max(len(arrays) - 2, 0)
        with closing(arrays.steps()) as batches:
            for batch in islice(batches, whole):
                del batch["weight"]
                yield _delivered(batch, arrays.plan.layout)
            if not (rest := list(batches)):
                return
        # A rank's last batch may be all padding, so the last two are divided anew.
        last = {name: np.concatenate([batch[name] for batch in rest]) for name in rest[0]}
        rows = int(np.count_nonzero(last.pop("weight")))
        cuts = [0, min(step_size, rows - 1), rows] if len(self) - whole == 2 else [0, rows]
        for begin, end in pairwise(cuts):
            yield _delivered(rows_of(last, slice(begin, end)), arrays.plan.layout)


def _delivered(batch: Batch, layout: Layout) -> Any:
    """A batch as tensors, and under Accelerate on its device, as a prepared loader's are."""
    tensors, accelerate = as_tensors(batch, layout), sys.modules.get("accelerate")
    if accelerate and accelerate.state.is_initialized():
        return accelerate.utils.send_to_device(tensors, accelerate.PartialState().device)
    return tensors


def _check_is_no_worker() -> None:
    if get_worker_info():
        raise OptionError(
            "Each worker would give the whole epoch. Use torch_loader as it is, since its threads "
            "use every core, or give your own DataLoader to_torch(arrays)."
        )
