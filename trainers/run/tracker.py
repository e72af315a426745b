"""Follows a loop from call to call: counts, times, validates, reports and saves checkpoints."""

import math
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

import keras

from tfrecord_kit.common.progress import Progress
from tfrecord_kit.errors import TfrecordKitError, option
from trainers.backends.interface import Feed, Learner, Segments
from trainers.errors import RunError
from trainers.networks.files import save_keras_file
from trainers.run import run_folder
from trainers.run.callbacks import Callbacks
from trainers.run.checkpointer import Checkpointer
from trainers.run.interrupts import HeldSignals
from trainers.run.learning_rate import LearningRate
from trainers.run.reporting import Reporter, describe_epoch
from trainers.run.run_folder import RunFolder
from trainers.run.run_state import Epoch, EpochTotals, RunState
from trainers.scoring.scores import Score, validation_figures
from trainers.tasks import TASKS

_GAPS = "A column's gaps reach your model as NaN, or the category -1: does it fill them in?\n"


class _EarlyStopError(Exception):
    """Leaves the back end's loop."""


class Tracker:
    def __init__(
        self,
        state: RunState,
        learner: Learner,
        feed: Feed,
        folder: RunFolder,
        *,
        model: keras.Model,
        callbacks: Callbacks,
        validate: Callable[[], Score | None],
        reporter: Reporter,
        checkpoint_seconds: float,
        normalisation_sample: list[Any],
    ) -> None:
        self.score: Score | None = None
        self._state, self._settings = state, state.settings
        self._learner, self._feed, self._folder = learner, feed, folder
        self._model, self._callbacks = model, callbacks
        self._validate, self._reporter = validate, reporter
        self._normalisation_sample = normalisation_sample
        self._checkpointer = Checkpointer(state, learner, folder, checkpoint_seconds)
        self._signals = HeldSignals(self._rescue)
        self._bar = ExitStack()
        self._progress: Progress | None = None
        self._mark: tuple[float, float] | None = None  # The clocks, when the call under way began.

    def follow(self, loop: Callable[[Segments], None]) -> None:
        self._callbacks.call("on_train_begin")
        self._announce_call(begins_epoch=True)
        with self._signals, self._bar, suppress(_EarlyStopError):
            try:
                loop(Segments(self._lengths(), self._after_call))
            except (_EarlyStopError, RunError):
                raise
            except Exception:
                # Another worker may have been preempted first, or alone.
                if self._learner.devices.name == "multi-worker" and not self._signals.pending:
                    self._rescue()
                raise

    def keep_if_best(self) -> None:
        """Saves best.keras if this epoch is the best.

        Call it after the checkpoint: a run that is killed in between does it on resuming. In the
        other order, the file could hold an epoch that the checkpoint's history lacks.
        """
        state = self._state
        is_best = (
            state.best_epoch and state.step == state.best_epoch * state.settings.steps_per_epoch
        )
        if is_best and self._learner.devices.is_chief:
            save_keras_file(self._model, self._folder.file_to_write(run_folder.BEST))

    def _lengths(self) -> list[int]:
        """The segments left. The first step runs alone, so that compiling spoils no timing."""
        step, per_epoch = self._state.step + 1, self._settings.steps_per_epoch
        rest_of_epoch = -step % per_epoch
        whole_epochs = (self._settings.steps - step) // per_epoch
        return list(filter(None, [1, rest_of_epoch, *[per_epoch] * whole_epochs]))

    def _after_call(self, steps: int, loss: float, accuracy: float) -> None:
        state, totals = self._state, self._state.totals
        state.step += steps
        if not math.isfinite(loss):
            raise self._diverged(f"the loss is {'NaN' if math.isnan(loss) else 'infinite'}")
        totals.loss += loss * steps
        totals.accuracy += accuracy * steps
        if self._mark:
            now, waited = self._clocks()
            totals.timed_images += steps * self._settings.batch_size
            totals.seconds += now - self._mark[0]
            totals.seconds_waited += waited - self._mark[1]
        self._show_progress()
        in_epoch = (state.step - 1) % self._settings.steps_per_epoch + 1
        self._callbacks.call("on_train_batch_end", in_epoch - 1, logs=self._means(in_epoch))

        if ends_epoch := in_epoch == self._settings.steps_per_epoch:
            self._end_epoch()
        elif self._checkpointer.is_due or self._signals.pending:
            # Workers' clocks differ, so one can't count on the others to join in here.
            if self._learner.devices.name != "multi-worker":
                self._learner.average_statistics()
            self._save()
        else:
            self._checkpointer.refresh_snapshot()
        if self._signals.pending:
            self._bar.close()
            self._say_stopped()
            self._signals.deliver()
        if ends_epoch and (state.is_out_of_patience or self._callbacks.ask_to_stop):
            raise _EarlyStopError
        if state.step < self._settings.steps:
            self._announce_call(begins_epoch=ends_epoch)
        self._mark = self._clocks()

    def _announce_call(self, *, begins_epoch: bool) -> None:
        epoch, step = divmod(self._state.step, self._settings.steps_per_epoch)
        if begins_epoch:
            self._callbacks.call("on_epoch_begin", epoch)
        self._callbacks.call("on_train_batch_begin", step)

    def _means(self, steps: int) -> dict[str, Any]:
        totals, has_accuracy = self._state.totals, TASKS[self._settings.task].has_classes
        accuracy = totals.accuracy / steps if has_accuracy else None
        return {"loss": totals.loss / steps, "accuracy": accuracy}

    def _last_rate(self) -> float:
        if self._settings.lr.shape == "own":
            return float(keras.ops.convert_to_numpy(self._learner.optimizer.learning_rate))
        return float(LearningRate(self._settings)(self._state.step - 1))

    def _clocks(self) -> tuple[float, float]:
        return time.perf_counter(), self._feed.seconds_waited()

    def _show_progress(self) -> None:
        per_epoch = self._settings.steps_per_epoch
        if self._progress is None:
            title = f"Epoch {len(self._state.history) + 1}/{self._settings.epochs}"
            self._progress = self._bar.enter_context(self._reporter.bar(title, per_epoch, "steps"))
        self._progress.update((self._state.step - 1) % per_epoch + 1)

    def _end_epoch(self) -> None:
        self._bar.close()
        self._progress = None
        self._learner.average_statistics()
        if self._normalisation_sample:
            self._learner.measure_statistics(self._normalisation_sample)
        self.score = score = self._validate()
        if score and not math.isfinite(score.loss):
            raise self._diverged("the validation loss is NaN")
        state, totals = self._state, self._state.totals
        figures = self._means(self._settings.steps_per_epoch) | validation_figures(score)
        epoch = Epoch(
            epoch=len(state.history) + 1,
            **figures,
            lr=self._last_rate(),
            images_per_s=totals.timed_images / totals.seconds if totals.seconds else None,
            timed_images=totals.timed_images,
            seconds=totals.seconds,
            seconds_waited=totals.seconds_waited,
        )
        state.history, state.totals = (*state.history, epoch), EpochTotals()
        if self._learner.devices.is_chief:
            self._folder.log_for_tensorboard(epoch)
        self._reporter.say(describe_epoch(epoch, self._settings.epochs))
        self._callbacks.call("on_epoch_end", epoch.epoch - 1, logs=figures)
        self._save()
        self.keep_if_best()

    def _save(self) -> None:
        try:
            self._checkpointer.save()
        except FloatingPointError as error:
            raise self._diverged(f"the weights turned NaN ({error})") from None

    def _rescue(self) -> None:
        """Saves when the loop can't. It may run on another thread."""
        try:
            self._checkpointer.flush()
        except (TfrecordKitError, OSError, FloatingPointError) as error:
            self._reporter.say(f"The latest steps weren't saved: {error}")
        self._say_stopped()

    def _say_stopped(self) -> None:
        step = self._checkpointer.saved_step
        where = f" at step {step:,}" if self._learner.devices.is_chief else ""
        self._reporter.say(f"Stopped{where}. The same command resumes.")

    def _diverged(self, symptom: str) -> RunError:
        gaps = _GAPS if self._settings.architecture and self._settings.columns else ""
        return RunError(
            f"{self._folder.path}: stopped at step {self._state.step:,}, because {symptom}. "
            f"No checkpoint holds that step.\n{gaps}Try an {option('lr')} below "
            f"{self._settings.lr.peak:g}, with {option('overwrite', True)} or another "
            f"{option('out')}."
        )
