"""Pictures of a run's history, as PNG bytes."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from trainers.run.learning_rate import LearningRate
from trainers.run.run_state import RunState
from trainers.scoring.pictures import as_png, new_panels
from trainers.tasks import TASKS


def draw_curves(state: RunState) -> bytes:
    metrics, history = ("loss", *TASKS[state.settings.task].score.metrics), state.history
    figure, panels = new_panels(len(metrics))
    epochs = [epoch.epoch for epoch in history]
    for axes, metric in zip(panels, metrics, strict=True):
        for label, key, colour in ("training", metric, "C0"), ("validation", f"val_{metric}", "C1"):
            values = np.array([getattr(epoch, key, None) for epoch in history], float)
            if not np.isnan(values).all():
                axes.plot(epochs, values, marker=".", label=label, color=colour)
        if not axes.lines:
            axes.remove()
            continue
        if state.best_epoch:
            axes.axvline(state.best_epoch, color="grey", linestyle=":", label="best epoch")
        axes.set(xlabel="epoch", title=metric)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.grid(alpha=0.3)
        axes.legend()
    return as_png(figure)


def draw_learning_rate(state: RunState) -> bytes:
    settings, figure = state.settings, Figure(figsize=(6, 4), layout="constrained")
    axes = figure.subplots()
    if settings.lr.shape == "own":  # Callbacks may have changed it, so only the history knows.
        axes.plot(*zip(*((each.epoch, each.lr) for each in state.history), strict=True), marker=".")
    else:
        steps = np.linspace(0, state.step, 1000)
        axes.plot(steps / settings.steps_per_epoch, LearningRate(settings)(steps))
    axes.set(xlabel="epoch", title="learning rate", ylim=(0, 1.05 * axes.dataLim.ymax or 1))
    axes.grid(alpha=0.3)
    return as_png(figure)
