"""The figures' names and their arithmetic. One that the labels leave undefined is NaN."""

from collections.abc import Iterable

import numpy as np

from trainers.backends.interface import Array

LOWER_IS_BETTER = ("val_loss", "val_mae", "val_rmse")


def auc(is_positive: Array, scores: Array) -> float:
    """The share of pairs of a positive and a negative that are ranked rightly. A tie is half."""
    positives, negatives = scores[is_positive], np.sort(scores[~is_positive])
    if not len(positives) or not len(negatives):
        return np.nan
    below = np.searchsorted(negatives, positives, "left").sum()
    not_above = np.searchsorted(negatives, positives, "right").sum()
    return float((below + not_above) / (2 * len(positives) * len(negatives)))


def ratio(counts: Array, totals: Array) -> Array:
    return np.divide(counts, totals, out=np.full(counts.shape, np.nan), where=totals > 0)  # type: ignore[no-any-return]


def macro_average(figures: Iterable[float]) -> float | None:
    """The mean of the figures that are defined."""
    defined = [figure for figure in figures if not np.isnan(figure)]
    return float(np.mean(defined)) if defined else None


def log_softmax(logits: Array) -> Array:
    logits = logits.astype(np.float64)
    return np.asarray(logits - log_sum_exp(logits, axis=-1)[..., None])


def log_sum_exp(values: Array, *, axis: int) -> Array:
    highest = values.max(axis=axis, keepdims=True)
    with np.errstate(invalid="ignore"):  # A model that has diverged is reported by its caller.
        return np.asarray(highest.squeeze(axis) + np.log(np.exp(values - highest).sum(axis=axis)))


def log_sigmoid(logits: Array) -> Array:
    with np.errstate(invalid="ignore"):
        return np.asarray(-np.logaddexp(0, -logits.astype(np.float64)))
