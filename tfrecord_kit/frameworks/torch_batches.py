"""What `to_torch` returns."""

import inspect
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import IterableDataset, default_convert, get_worker_info

from tfrecord_kit.augment.plan import is_bare_function
from tfrecord_kit.augment.steps.base import PythonStep
from tfrecord_kit.common.text import plural
from tfrecord_kit.common.threads import ThreadedIterator
from tfrecord_kit.errors import OptionError
from tfrecord_kit.frameworks.torch_guards import batches_before_resuming
from tfrecord_kit.frameworks.torch_handover import Handover
from tfrecord_kit.frameworks.torch_ranks import own_rank
from tfrecord_kit.frameworks.torch_workers import WorkerSteps
from tfrecord_kit.reading.faults import as_plain_errors
from tfrecord_kit.reading.fields import Batch, Layout
from tfrecord_kit.reading.native.arrays import BatchArrays, EvalArrays, TrainArrays
from tfrecord_kit.reading.options import Host
from tfrecord_kit.reading.plans import ReadPlan, TrainPlan


class RankDataset(IterableDataset):
    """A dataset that reads its rank's share, unless the arrays were given a host."""

    reads_ahead = True  # On its own threads, which the profiler can't see.

    def __init__(self, arrays: BatchArrays) -> None:
        self._arrays = arrays
        self._rank: Host | None = None
        self.own_arrays()

    def __getstate__(self) -> dict[str, Any]:
        self.own_arrays()  # A spawned worker belongs to no process group.
        return self.__dict__

    def own_arrays(self) -> BatchArrays:
        """This rank's arrays. The process group may be made after the dataset, so ask late."""
        if self._rank is None and (rank := own_rank()):
            if self._arrays.plan.options.host is None:
                self._arrays = self._arrays.with_options(host=rank)
            self._rank = rank
        return self._arrays

    @property
    def has_replicas(self) -> bool:
        """Whether other ranks read the same rows, as under tensor parallelism."""
        shares = self.own_arrays().plan.share.count
        return self._rank is not None and shares < self._rank.count

    def set_epoch(self, epoch: int) -> None:
        """Accelerate calls this before it divides the batches. They go on without it."""
        caller = inspect.stack(0)[1].frame.f_globals["__name__"]
        if caller.startswith("accelerate.") and self.own_arrays().plan.share.count > 1:
            raise OptionError(
                "These batches are one rank's share already, and Accelerate would divide them "
                "again and skip the other ranks' examples. Give `prepare` a torch_loader(arrays) "
                "in place of a DataLoader of your own."
            )


class TorchBatches(RankDataset):
    """A rank's batches. A DataLoader's first worker gives them all, so each record is read once.

    Its threads use every core. Only users' Python needs more processes, so where workers run any,
    worker n of N gives n, n + N… and the DataLoader takes them in turn.
    """

    def __init__(self, arrays: BatchArrays) -> None:
        super().__init__(arrays)
        self._divided: BatchArrays | None = None
        self._trained_on = 0  # As a spawned worker was told.
        if isinstance(arrays, TrainArrays) and arrays.position.workers is None:
            arrays.position.workers = WorkerSteps(arrays.position.step)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_trained_on": batches_before_resuming()}

    def __iter__(self) -> "WorkerBatches":
        # A worker's fetcher is the caller, unless another dataset wraps this one.
        caller = inspect.stack(0)[1].frame.f_locals.get("self")
        is_untouched = getattr(caller, "collate_fn", None) is default_convert and (
            getattr(caller, "dataset", None) is self
        )
        trained_on = self._trained_on or batches_before_resuming()
        return WorkerBatches(self, trained_on, is_untouched=is_untouched)

    def divided_among(self, workers: int) -> BatchArrays:
        """The arrays with one worker's share of the threads. A persistent one keeps its cache."""
        if self._divided is None:
            arrays = self.own_arrays()
            self._divided = arrays.with_options(parallelism=-(-arrays.plan.threads // workers))
        return self._divided


class SizedTorchBatches(TorchBatches):
    _arrays: EvalArrays

    def __len__(self) -> int:
        return len(self._arrays)


class WorkerBatches:
    """One pass, in a worker or with none. `StatefulDataLoader` saves and restores its state."""

    def __init__(self, dataset: TorchBatches, trained_on: int, *, is_untouched: bool) -> None:
        """`is_untouched` says that no code of the user's gets the batches in this process."""
        arrays, worker = dataset.own_arrays(), get_worker_info()
        self._dataset, self._plan, self._worker = dataset, arrays.plan, worker
        self._handover = Handover() if worker and is_untouched else None
        steps = arrays.plan.augment.steps
        runs_python = any(is_bare_function(s) or isinstance(s, PythonStep) for s in steps)
        self._every = worker.num_workers if worker and (runs_python or not is_untouched) else 1
        self._position, self._start_step, self._step = None, 0, 0
        if isinstance(arrays, TrainArrays):
            self._position, self._start_step = arrays.position, arrays.plan.options.start_step
            self._step = arrays.position.current()
        self._refusal: str | None = None  # Of that step, unless a state gives another.
        if worker and self._position:
            self._step = self._position.workers.join(worker)
            if dataset.has_replicas and self._step > self._position.step:
                self._refusal = (
                    "Several ranks must read the same rows, but each one's workers dropped another "
                    "number of batches with the last iterator. Use torch_loader(arrays), or "
                    "num_workers=0."
                )
        if self._position and not self._start_step and self._step < trained_on:
            self._refusal = (
                f"Lightning is resuming after {plural(trained_on, 'batch', 'batches')}, but has no "
                "state for this DataLoader, which would give them again. Give it "
                f"torch_loader(arrays), or give train_arrays start_step={trained_on}."
            )
        self._step += worker.id if worker else 0
        self._batches = self._opened()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if self._refusal:
            raise OptionError(self._refusal)
        with as_plain_errors():
            batch = next(self._batches)
        if self._worker and self._position:
            self._position.workers.note(self._worker, self._step + 1)
        self._step += self._every
        if self._position and not self._worker:
            self._step = self._position.step  # A batch that was peeked at may have come again.
        return as_tensors(batch, self._plan.layout, self._handover)

    def state_dict(self) -> dict[str, Any]:
        return state_at(self._step, self._plan) | {"every": self._every}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._step, self._refusal = step_in(state, self._plan), None
        if self._worker:  # Each one's step holds only for the turns that they took then.
            self._every = state.get("every", self._worker.num_workers)
        self._batches.close()
        if self._position and not self._worker:
            self._position.go_to(self._step)
        self._batches = self._opened()

    def _opened(self) -> ThreadedIterator[Batch]:
        dataset, every = self._dataset, self._every
        arrays = dataset.divided_among(every) if every > 1 else dataset.own_arrays()
        if self._position and not self._worker:
            return arrays.iterator(arrays.steps, has_replicas=dataset.has_replicas)
        batches = ThreadedIterator(arrays.steps(self._step - self._start_step, every))
        if self._worker and self._worker.id >= every:
            batches.close()  # The DataLoader goes on without a worker that has no batches.
        return batches


def as_tensors(batch: Batch, layout: Layout, handover: Handover | None = None) -> Any:
    tensors = {name: _tensor(values) for name, values in batch.items()}
    if "label" in batch and batch["label"].dtype == np.uint8:  # A mask's classes.
        tensors["label"] = torch.from_numpy(batch["label"].astype(np.int64))
    tensors |= {name: tensors[name].movedim(-1, -3) for name in layout.pixel_names}
    if handover:
        tensors = {name: handover.lend(tensors[name]) for name in layout.array_names}
    return layout.arrange(tensors)


def state_at(step: int, plan: ReadPlan) -> dict[str, Any]:
    return {"step": step, "order": _order_of(plan)}


def step_in(state: dict[str, Any], plan: ReadPlan) -> int:
    if state["order"] != (order := _order_of(plan)):
        raise OptionError(
            f"The loader's state was saved with {state['order']}, and these batches have "
            f"{order}, so it would repeat some examples and miss others. Use the same "
            "settings, or leave the state out."
        )
    return int(state["step"])


def _order_of(plan: ReadPlan) -> str:
    """The settings that say which examples a step has."""
    options = plan.options
    common = f"build {plan.stored.build}, split={options.split!r}, batch_size={options.batch_size}"
    if not isinstance(plan, TrainPlan):
        return f"{common}, hosts={plan.share.count}"
    shuffle = replace(plan.options.shuffle, streams=plan.streams)
    if plan.blocks:  # Only then has it a block_bytes, whose default differs on GCS.
        shuffle = plan.blocks.resolve(shuffle, plan.share.count)
    balance = f", balance={plan.options.balance:g}" if plan.options.balance else ""
    return f"{common}, seed={plan.options.seed}, {shuffle}{balance}"


def _tensor(member: NDArray[Any]) -> Any:
    """An array as a tensor, unless it is text. Pixels aren't copied."""
    if member.dtype == object:
        return member
    if member.dtype.name == "bfloat16":
        return torch.from_numpy(member.view(np.int16)).view(torch.bfloat16)
    # PyTorch's losses take classes as int64 only.
    return torch.from_numpy(member.astype(np.int64) if member.dtype == np.int32 else member)
