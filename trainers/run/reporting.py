"""What a run tells the user on the way, and its figures at the end."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from tfrecord_kit.common.progress import Progress, say
from tfrecord_kit.common.text import printable
from trainers.run.run_state import Epoch, RunState
from trainers.tasks import TASKS

# A reader that keeps up has each batch ready, and handing one over takes next to no time.
_INPUT_BOUND_SHARE = 0.1
FIGURES = {  # The title and the format of each.
    "loss": ("loss", ".4f"),
    "accuracy": ("accuracy", ".1%"),
    "balanced_accuracy": ("balanced accuracy", ".1%"),
    "auc": ("AUC", ".4f"),
    "f1": ("F1", ".4f"),
    "mae": ("MAE", ".5g"),
    "rmse": ("RMSE", ".5g"),
}


@dataclass(frozen=True)
class Reporter:
    """Writes to stderr or, as a library call should by default, nowhere."""

    enabled: bool

    def say(self, *lines: str | None) -> None:
        for line in filter(None, lines if self.enabled else ()):
            say(printable(line))

    def bar(self, title: str, total: int | None, unit: str = "images") -> Progress:
        return Progress(title, total=total, unit=unit, enabled=self.enabled)


def graph_remark(reason: str | None) -> str | None:
    return reason and f"Reading with the graph engine, because {reason}."


def describe_figures(figures: Mapping[str, Any], prefix: str = "") -> str:
    """The loss and the metrics in words: those that were measured, under keys with that prefix."""
    known = ((*FIGURES[name], figures.get(prefix + name)) for name in FIGURES)
    return ", ".join(f"{title} {value:{spec}}" for title, spec, value in known if value is not None)


def describe_epoch(epoch: Epoch, epochs: int) -> str:
    parts = [describe_figures(vars(epoch))]
    if epoch.val_loss is not None:
        parts.append(f"validation {describe_figures(vars(epoch), 'val_')}")
    parts.append(f"{epoch.images_per_s:,.1f} images/s" if epoch.images_per_s else "not timed")
    return f"Epoch {epoch.epoch}/{epochs}: " + "; ".join(parts)


def describe_early_stop(state: RunState) -> str | None:
    if state.is_out_of_patience and state.step < state.settings.steps:
        return f"Stopped early: {state.settings.monitor} was best in epoch {state.best_epoch}."
    return None


def figures_of(state: RunState) -> dict[str, Any]:
    """The part of metrics.json that comes from a finished run's history."""
    last = state.history[-1]
    seconds = sum(epoch.seconds for epoch in state.history)
    images = sum(epoch.timed_images for epoch in state.history)
    waited = sum(epoch.seconds_waited for epoch in state.history)
    pace: dict[str, Any] = dict.fromkeys(("images_per_s", "input_wait", "bottleneck"))
    if seconds:
        pace = {
            "images_per_s": images / seconds,
            "input_wait": min(waited / seconds, 1.0),
            "bottleneck": "input" if waited / seconds > _INPUT_BOUND_SHARE else "model",
        }
    figures = ("loss", "accuracy", *TASKS[state.settings.task].validation_keys)
    shown = ("epoch", *figures, "lr", "images_per_s")
    return {
        "steps": state.step,
        "epochs": last.epoch,
        **{key: getattr(last, key) for key in figures},
        "monitor": state.settings.monitor,
        "best_epoch": state.best_epoch,
        **pace,
        "history": [{key: asdict(epoch)[key] for key in shown} for epoch in state.history],
    }
