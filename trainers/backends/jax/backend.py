"""JAX's side of `trainers.backends.interface.Backend`."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import jax
import jax.numpy as jnp
import keras
import numpy as np

from tfrecord_kit import ImageDataset
from tfrecord_kit.dataset.model import StoredDataset
from tfrecord_kit.errors import OptionError, option
from tfrecord_kit.frameworks import to_jax
from tfrecord_kit.reading.options import Engine
from trainers.backends.interface import (
    Array,
    Batches,
    Devices,
    Execution,
    Inputs,
    Keywords,
    RunSteps,
    Segments,
)
from trainers.backends.jax.feed import QueuedFeed
from trainers.backends.jax.learner import StatelessLearner
from trainers.backends.jax.mesh import by_rows, from_every_replica, replicated
from trainers.backends.jax.predictor import MeshPredictor
from trainers.errors import first_line, out_of_memory, worker_went_away
from trainers.losses import Objective
from trainers.options import TrainOptions

# A call's batches, and the next call's, wait in the devices' memory.
_ACCELERATOR_STEPS_PER_EXECUTION = 16


@dataclass
class JaxBackend:
    devices: Devices

    name = "jax"
    augments_on_device = False
    needs_scope = False

    def scope(self) -> AbstractContextManager[None]:
        return nullcontext()

    def device_names(self) -> list[str]:
        return [f"{each.platform.upper()}:{each.id}" for each in self.devices.strategy.devices]

    def input_pipelines(self) -> int:
        return len({each.process_index for each in self.devices.strategy.devices})

    def from_every_worker(self, number: int) -> list[int]:
        if self.devices.name != "multi-worker":
            return [number]
        return from_every_replica(number, self.devices)

    def product(self, left: Array, right: Array) -> Array:
        with jax.default_device(self.devices.strategy.local_devices[0]):
            return np.asarray(jnp.matmul(left, right))

    def products(self, left: Array, right: Array) -> Array:
        def product(numbers: jax.Array) -> jax.Array:
            return jnp.matmul(left, right) + numbers[:, None, None]

        numbers = np.arange(self.devices.replicas, dtype=np.float32)
        own = jax.make_array_from_callback(
            numbers.shape, by_rows(self.devices), numbers.__getitem__
        )
        return np.asarray(jax.jit(product, out_shardings=replicated(self.devices))(own))

    def engine(self, asked: Engine | None, augment: Sequence[Any]) -> tuple[Engine, None]:
        if asked == "graph":
            raise OptionError(
                "The graph engine is TensorFlow's, and can't feed JAX. Leave "
                f"{option('engine', 'graph')} out, or use {option('backend', 'tensorflow')}."
            )
        return "native", None

    def feed(
        self, data: StoredDataset, keywords: Keywords, engine: Engine, steps_per_call: int
    ) -> QueuedFeed:
        arrays = ImageDataset(data).train_arrays(**keywords)
        return QueuedFeed(to_jax(arrays, by_rows(self.devices)), steps_per_call)

    def eval_batches(self, data: StoredDataset, keywords: Keywords, engine: Engine) -> Batches:
        return to_jax(
            ImageDataset(data, own_loop=True).eval_arrays(**keywords), by_rows(self.devices)
        )

    def repeated(self, inputs: Inputs, labels: Array) -> Batches:
        replicas = self.devices.replicas
        whole = jax.tree.map(lambda part: np.concatenate([part] * replicas), (inputs, labels))
        return repeat(jax.device_put(whole, by_rows(self.devices)))

    def execution(self, options: TrainOptions) -> Execution:
        if options.xla is False:
            raise OptionError(f"JAX runs nothing but XLA. Leave {option('xla', False)} out.")
        usual = 1 if self.devices.kind == "CPU" else _ACCELERATOR_STEPS_PER_EXECUTION
        remark = (
            "Using the custom loop: JAX has no other here." if options.loop == "keras" else None
        )
        steps = options.steps_per_execution or usual
        return Execution(loop="custom", steps_per_execution=steps, xla=True, remark=remark)

    def learner(
        self,
        model: keras.Model,
        *,
        optimizer: keras.Optimizer,
        objective: Objective,
        precision: str,
        **_augmentation: Any,
    ) -> StatelessLearner:
        return StatelessLearner(
            model, self.devices, optimizer=optimizer, objective=objective, precision=precision
        )

    def train(
        self, learner: StatelessLearner, feed: Any, segments: Segments, execution: Execution
    ) -> None:
        steps_per_call = execution.steps_per_execution
        with closing(iter(feed.batches)) as batches:
            segments.run(learner.step_runner(steps_per_call), batches, steps_per_call)

    def modes(self, learner: StatelessLearner, execution: Execution) -> dict[str, RunSteps]:
        many = learner.step_runner(execution.steps_per_execution)
        return {"xla": learner.step_runner(1), "multi_step": many}

    def predictor(self, model: keras.Model, *, xla: bool = False) -> MeshPredictor:
        return MeshPredictor(model, self.devices)

    @contextmanager
    def faults_explained(self, data: StoredDataset | None) -> Iterator[None]:
        """The reader's errors already name their shard and record."""
        try:
            yield
        except (jax.errors.JaxRuntimeError, ValueError) as error:  # JAX raises either.
            if first_line(error).startswith("RESOURCE_EXHAUSTED"):
                raise out_of_memory() from error
            if self.devices.name == "multi-worker" and isinstance(error, RuntimeError):
                raise worker_went_away(error) from error
            raise
