"""A model with its optimiser, and the one program that trains it for several steps."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import keras
import numpy as np

from trainers.backends.interface import Batches, Devices, Inputs, RunSteps
from trainers.backends.jax.mesh import by_rows, replicated, replicated_values
from trainers.losses import Objective
from trainers.networks.normalisation import Normalisation
from trainers.networks.precision import set_precision

_Values: TypeAlias = list[jax.Array]
_State: TypeAlias = tuple[_Values, _Values, _Values]  # As `StatelessLearner.variables`.
_Batch: TypeAlias = tuple[Inputs, jax.Array]


class StatelessLearner:
    """Trains with one program for the whole batch, which XLA divides among any devices.

    It has a loop of its own: with several steps in a call, Keras's `fit` runs too many.
    """

    def __init__(
        self,
        model: keras.Model,
        devices: Devices,
        *,
        optimizer: keras.Optimizer,
        objective: Objective,
        precision: str,
    ) -> None:
        self.model, self.objective, self.devices = model, objective, devices
        set_precision(model, precision)
        self.optimizer = optimizer
        if precision == "mixed_float16":  # Small gradients would round to zero.
            self.optimizer = keras.optimizers.LossScaleOptimizer(self.optimizer)
        self.optimizer.build(model.trainable_variables)
        self.variables = (
            list(model.trainable_variables),
            list(model.non_trainable_variables),
            list(self.optimizer.variables),
        )
        self.normalisation = Normalisation(model)
        self._measure = jax.jit(self._statistics_of, out_shardings=replicated(devices))

    def average_statistics(self) -> None:
        """Batch normalisation sees the whole batch, so the replicas never differ."""

    def measure_statistics(self, batches: Batches) -> None:
        values = replicated_values(self.variables[:2], self.devices)
        self.normalisation.measure(lambda batch: self._measure(values, batch[0]), batches)

    def _statistics_of(self, values: tuple[_Values, _Values], inputs: Inputs) -> _Values:
        _, updated = self.model.stateless_call(*values, inputs, training=True)
        by_variable = dict(zip(map(id, self.variables[1]), updated, strict=True))
        return [by_variable[id(each)] for each in self.normalisation.statistics]

    def program(self) -> Any:
        """The jitted (state, batches, how many to use) -> (next state, mean loss and accuracy)."""
        everywhere = replicated(self.devices)
        return jax.jit(
            self._steps,
            in_shardings=(everywhere, by_rows(self.devices), everywhere),
            out_shardings=everywhere,
            donate_argnums=0,
        )

    def step_runner(self, steps_per_call: int) -> RunSteps:
        program, variables = self.program(), jax.tree.leaves(self.variables)

        def run_steps(batches: Iterator[Any], count: int) -> tuple[float, float]:
            taken = list(islice(batches, count))
            taken += taken[-1:] * (steps_per_call - count)  # Unused, but one shape compiles once.
            state = replicated_values(self.variables, self.devices)
            state, figures = program(state, taken, np.int32(count))
            for variable, value in zip(variables, jax.tree.leaves(state), strict=True):
                variable.assign(value)
            loss, accuracy = np.asarray(figures).tolist()
            return loss, accuracy

        return run_steps

    def _steps(
        self, state: _State, batches: Sequence[_Batch], count: jax.Array
    ) -> tuple[_State, jax.Array]:
        if len(batches) == 1:
            return self._step(state, *batches[0])
        stacked = jax.tree.map(lambda *members: jnp.stack(members), *batches)

        def one_more(done: jax.Array, so_far: tuple[_State, jax.Array]) -> tuple[_State, jax.Array]:
            batch = jax.tree.map(lambda member: member[done], stacked)
            state, figures = self._step(so_far[0], *batch)
            return state, so_far[1] + figures

        state, totals = jax.lax.fori_loop(0, count, one_more, (state, jnp.zeros(2)))
        return state, totals / count

    def _step(self, state: _State, inputs: Inputs, labels: jax.Array) -> tuple[_State, jax.Array]:
        weights, statistics, moments = state

        def scaled_loss(weights: _Values) -> tuple[jax.Array, tuple[_Values, jax.Array]]:
            logits, updated, penalties = self.model.stateless_call(
                weights, statistics, inputs, training=True, return_losses=True
            )
            loss = self.objective.losses(labels, logits).mean() + sum(penalties)
            figures = jnp.stack([loss, self.objective.hits(labels, logits).mean()])
            with keras.StatelessScope(list(zip(self.optimizer.variables, moments, strict=True))):
                return self.optimizer.scale_loss(loss), (updated, figures)

        gradients, (updated, figures) = jax.grad(scaled_loss, has_aux=True)(weights)
        weights, moments = self.optimizer.stateless_apply(moments, gradients, weights)
        return (weights, updated, moments), figures
