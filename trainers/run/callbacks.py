"""Calls the user's Keras callbacks, in the same way on every back end and in every loop."""

from collections.abc import Sequence
from typing import Any

import keras

from trainers.run.run_state import Settings


class Callbacks:
    """The user's callbacks. Counts start at 0, and a batch's hooks enclose a whole call."""

    def __init__(
        self,
        callbacks: Sequence[keras.callbacks.Callback],
        model: keras.Model,
        optimizer: keras.Optimizer,
        settings: Settings,
    ) -> None:
        self._callbacks, self._model, self._optimizer = callbacks, model, optimizer
        model.stop_training = False
        params = {"epochs": settings.epochs, "steps": settings.steps_per_epoch, "verbose": 0}
        for callback in callbacks:
            callback.set_params(params)
            callback.set_model(model)

    @property
    def ask_to_stop(self) -> bool:
        return bool(self._model.stop_training)

    def call(self, hook: str, *arguments: Any, logs: dict[str, Any] | None = None) -> None:
        if not self._callbacks:
            return
        measured = {name: value for name, value in (logs or {}).items() if value is not None}
        # Only lent, or model.keras would hold the optimiser's state.
        before, self._model.optimizer = getattr(self._model, "optimizer", None), self._optimizer
        try:
            for callback in self._callbacks:
                getattr(callback, hook)(*arguments, measured)
        finally:
            self._model.optimizer = before
