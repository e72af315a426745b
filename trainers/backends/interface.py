"""What the rest of the trainers ask of a back end. Batches are opaque to them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import numpy.typing as npt

from tfrecord_kit.common.text import plural
from tfrecord_kit.dataset.model import StoredDataset
from tfrecord_kit.reading.options import Engine
from trainers.options import TrainOptions

if TYPE_CHECKING:
    import keras

    from trainers.losses import Objective
    from trainers.networks.normalisation import Normalisation

Array = npt.NDArray[Any]
Inputs = Any  # Images or, with columns, a dict that holds them too.
Batches = Iterable[Any]
Keywords = Mapping[str, Any]  # The reader's, but for the host, which the back end knows.
RunSteps = Callable[[Iterator[Any], int], tuple[float, float]]  # To the mean loss and accuracy.


@dataclass(frozen=True, kw_only=True)
class Devices:
    strategy: Any  # The framework's own: a tf.distribute strategy, or a JAX mesh.
    name: str  # As --strategy spells it.
    kind: str  # CPU, GPU or TPU.
    replicas: int
    reason: str
    is_chief: bool = True
    is_remote: bool = False  # Other machines run the reader, as on a pod.

    def describe(self) -> str:
        replicas = plural(self.replicas, f"{self.kind} replica")
        return f"{self.name} on {replicas}, because {self.reason}"


@dataclass(frozen=True, kw_only=True)
class Execution:
    """How the steps are run. It changes their speed, and their results only by rounding."""

    loop: str
    steps_per_execution: int
    xla: bool
    remark: str | None = None


@dataclass(frozen=True)
class Segments:
    """Spans of steps that no call may straddle, and a callback for (steps, loss, accuracy)."""

    lengths: list[int]
    after_call: Callable[[int, float, float], None]

    def run(self, run_steps: RunSteps, batches: Iterator[Any], steps_per_call: int) -> None:
        for length in self.lengths:
            for done in range(0, length, steps_per_call):
                count = min(steps_per_call, length - done)
                self.after_call(count, *run_steps(batches, count))


@dataclass(frozen=True)
class ScoredBatch:
    """A validation batch, unpadded. `local` fetches this process's images, labels and logits."""

    labels: Array
    logits: Array
    local: Callable[[], list[Array]]


class Feed(Protocol):
    @property
    def batches(self) -> Batches: ...

    def seconds_waited(self) -> float:
        """For how long, so far, the reader has had no batch ready."""


class Learner(Protocol):
    model: keras.Model
    optimizer: keras.Optimizer
    devices: Devices
    normalisation: Normalisation

    def average_statistics(self) -> None:
        """Gives all replicas the same moving averages."""

    def measure_statistics(self, batches: Batches) -> None:
        """Sets `normalisation`'s statistics to those of these training batches."""


class Predictor(Protocol):
    def logits(self, inputs: Inputs) -> Array:
        """The logits of a batch on the host, of a size that the replicas divide."""

    def over(self, batches: Batches) -> Iterator[ScoredBatch]:
        """The labels and logits of each batch that `eval_batches` gave."""


class Backend(Protocol):
    name: str  # As --backend spells it.
    devices: Devices
    augments_on_device: bool

    @property
    def needs_scope(self) -> bool:
        """Whether weights that were made outside `scope` can't be trained."""

    def scope(self) -> AbstractContextManager[Any]:
        """The context in which to build or load a model."""

    def device_names(self) -> list[str]: ...

    def input_pipelines(self) -> int:
        """The number of input pipelines: one for each host."""

    def from_every_worker(self, number: int) -> list[int]:
        """Waits for all of the job's processes, and collects a number from each."""

    def product(self, left: Array, right: Array) -> Array:
        """The product of two matrices, on the first device."""

    def products(self, left: Array, right: Array) -> Array:
        """Each replica's product plus its number, so that none can answer for another."""

    def engine(self, asked: Engine | None, augment: Sequence[Any]) -> tuple[Engine, str | None]:
        """The engine that will feed the devices, and why it isn't the native one, if unasked."""

    def feed(
        self, data: StoredDataset, keywords: Keywords, engine: Engine, steps_per_call: int
    ) -> Feed: ...

    def eval_batches(self, data: StoredDataset, keywords: Keywords, engine: Engine) -> Batches: ...

    def repeated(self, inputs: Inputs, labels: Array) -> Batches:
        """One replica's batch, on every replica, for ever."""

    def execution(self, options: TrainOptions) -> Execution: ...

    def learner(
        self,
        model: keras.Model,
        *,
        optimizer: keras.Optimizer,
        objective: Objective,
        precision: str,
        augment: Sequence[Any] = (),
        seed: int = 0,
    ) -> Learner:
        """A learner, from an unbuilt optimiser made in `scope`. `augment` runs in its step."""

    def train(self, learner: Any, feed: Feed, segments: Segments, execution: Execution) -> None: ...

    def modes(self, learner: Any, execution: Execution) -> dict[str, RunSteps]:
        """The ways to run steps that `tfrk bench` times. `multi_step` is how training runs them."""

    def predictor(self, model: keras.Model, *, xla: bool = False) -> Predictor: ...

    def faults_explained(self, data: StoredDataset | None) -> AbstractContextManager[None]:
        """Turns the framework's errors into ones that name a cause and a fix."""
