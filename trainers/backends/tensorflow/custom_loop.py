"""The custom loop: `strategy.run` inside a graph loop, so that a call runs any number of steps."""

from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from trainers.backends.interface import Execution, Feed, Inputs, RunSteps, Segments
from trainers.backends.tensorflow.learner import TapeLearner

_Step = Callable[[Inputs, tf.Tensor], tuple[tf.Tensor, tf.Tensor]]


def train_with_custom_loop(
    learner: TapeLearner, feed: Feed, segments: Segments, execution: Execution
) -> None:
    run_steps = step_runner(learner, xla=execution.xla)
    segments.run(run_steps, iter(feed.batches), execution.steps_per_execution)


def step_runner(learner: TapeLearner, *, xla: bool, eager: bool = False) -> RunSteps:
    strategy, step = learner.devices.strategy, replica_step(learner, xla=xla)

    def means(batches: Iterator[Any], count: tf.Tensor) -> tf.Tensor:
        def one_more(done: tf.Tensor, totals: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            shares = strategy.run(step, args=next(batches))
            sums = [strategy.reduce("SUM", share, axis=None) for share in shares]
            return done + 1, totals + tf.stack(sums)

        _, totals = tf.while_loop(lambda done, _: done < count, one_more, (0, tf.zeros(2)))
        return totals / tf.cast(count, tf.float32)

    call = means if eager else tf.function(means)

    def run_steps(batches: Iterator[Any], count: int) -> tuple[float, float]:
        loss, accuracy = call(batches, tf.constant(count)).numpy()  # A tensor isn't traced again.
        return float(loss), float(accuracy)

    return run_steps


def replica_step(learner: TapeLearner, *, xla: bool) -> _Step:
    alone = learner.devices.name == "single"
    gradients_of = learner.gradients
    if xla and not alone:  # The exchange of gradients between replicas has to stay outside XLA.
        gradients_of = tf.function(gradients_of, jit_compile=True)

    def step(inputs: Inputs, labels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        gradients, loss, accuracy = gradients_of(learner.augmented(inputs), labels)
        learner.apply(gradients)
        return loss, accuracy

    compiled: _Step = tf.function(step, jit_compile=True) if xla and alone else step
    return compiled
