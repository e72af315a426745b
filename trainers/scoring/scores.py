"""Each task's scores and predictions.

The devices give only logits. They are scored here, on the CPU, so that each example counts once.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from trainers.backends.interface import Array, ScoredBatch
from trainers.scoring.metrics import (
    auc,
    log_sigmoid,
    log_softmax,
    log_sum_exp,
    macro_average,
    ratio,
)
from trainers.scoring.prediction import Prediction

Figures = dict[str, float | None]

MOST_RANKED = 250_000_000  # Examples × classes. AUC needs them all in memory, at 5 bytes each.
_SAMPLE_SIZE = 24


@dataclass(frozen=True)
class GridImage:
    """An image for the grid of predictions."""

    image: Array
    predicted: str
    label: str | None = None  # Where there is one, and it differs.
    is_wrong: bool = False  # A number is only more or less near.


class Score(ABC):
    """The running totals of a task's metrics. An unlabelled example counts for nothing."""

    metrics: ClassVar[tuple[str, ...]]  # The keys of `figures`.
    missing: ClassVar[float] = -1  # What fills an unlabelled example's label.

    def __init__(self, names: Sequence[str]) -> None:
        self.names, self.examples = names, 0
        self.sample: list[GridImage] = []
        self._loss_sum = 0.0

    @property
    def loss(self) -> float:
        return self._loss_sum / self.examples

    def add(self, labels: Array, logits: Array) -> None:
        known = self.is_labelled(labels)
        if known.any():
            self.examples += int(known.sum())
            self._loss_sum += float(self._add(labels[known], logits[known]).sum())

    def show(self, images: Array, labels: Array, logits: Array) -> None:
        """Keeps the first images for the grid of predictions."""
        rows = slice(_SAMPLE_SIZE - len(self.sample))
        guesses, truths = self.texts(self.predicted(logits[rows])), self.texts(labels[rows])
        for image, guess, truth in zip(images[rows], guesses, truths, strict=True):
            label = None if truth == guess else truth
            is_wrong = label is not None and "accuracy" in self.metrics
            self.sample.append(GridImage(image, guess or "", label, is_wrong))

    def texts(self, labels: Array) -> list[str | None]:
        known = self.is_labelled(labels)
        return [self._text(row) if ok else None for row, ok in zip(labels, known, strict=True)]

    @staticmethod
    def is_labelled(labels: Array) -> Array:
        return (labels if labels.ndim == 1 else labels[:, 0]) >= 0

    @abstractmethod
    def prediction(self, image_id: str, logits: Array) -> Prediction:
        """What one image's logits say."""

    @abstractmethod
    def predicted(self, logits: Array) -> Array:
        """The predictions for a batch, in the form of labels."""

    @abstractmethod
    def averaged(self, views: Array) -> Array:
        """The logits of the mean prediction, from those of several views of a batch."""

    @abstractmethod
    def figures(self) -> Figures:
        """The value of each of `metrics`."""

    @abstractmethod
    def by_name(self) -> dict[str, dict[str, Any]]:
        """Figures for each class, tag or target."""

    @abstractmethod
    def _add(self, labels: Array, logits: Array) -> Array:
        """Counts labelled examples, and returns their losses."""

    @abstractmethod
    def _text(self, label: Array) -> str: ...


class _DecisionScore(Score):
    """The totals of each class or tag against the rest."""

    metrics = ("accuracy", "balanced_accuracy", "auc", "f1")

    def __init__(self, names: Sequence[str]) -> None:
        super().__init__(names)
        self.positives, self.predicted_positives, self.true_positives = np.zeros(
            (3, len(names)), np.int64
        )
        self._ranked: list[tuple[Array, Array, Array]] = []

    @property
    def recalls(self) -> Array:
        return ratio(self.true_positives, self.positives)

    @property
    def f1s(self) -> Array:
        return ratio(2 * self.true_positives, self.positives + self.predicted_positives)

    def aucs(self) -> Array:
        if not self._ranked:
            return np.full(len(self.names), np.nan)
        truth, logits, offsets = map(np.concatenate, zip(*self._ranked, strict=True))
        self._ranked = [(truth, logits, offsets)]
        columns = range(len(self.names))
        return np.array([auc(truth[:, n], logits[:, n] - offsets) for n in columns])

    def _count(self, truth: Array, predicted: Array, logits: Array, offsets: Array) -> None:
        """Counts a batch. A logit less its example's offset ranks as its probability does."""
        self.positives += truth.sum(axis=0)
        self.predicted_positives += predicted.sum(axis=0)
        self.true_positives += (truth & predicted).sum(axis=0)
        self._ranked.append((truth, logits, offsets))
        if self.examples * len(self.names) > MOST_RANKED:
            self._ranked.clear()


class ClassScore(_DecisionScore):
    def __init__(self, names: Sequence[str]) -> None:
        super().__init__(names)
        self.confusion: Counter[tuple[int, int]] = Counter()  # By (label, predicted).

    def prediction(self, image_id: str, logits: Array) -> Prediction:
        shares = np.exp(log_softmax(logits)).astype(np.float32)
        likeliest = self.names[int(logits.argmax())]
        return Prediction(id=image_id, class_name=likeliest, probabilities=shares)

    def predicted(self, logits: Array) -> Array:
        return np.asarray(logits.argmax(axis=1))

    def averaged(self, views: Array) -> Array:
        return log_sum_exp(log_softmax(views), axis=0)

    def figures(self) -> Figures:
        scored = slice(1 if len(self.names) == 2 else 0, None)
        return {
            "accuracy": float(self.true_positives.sum() / self.examples),
            "balanced_accuracy": macro_average(self.recalls),
            "auc": macro_average(self.aucs()[scored]),
            "f1": macro_average(self.f1s[scored]),
        }

    def by_name(self) -> dict[str, dict[str, Any]]:
        rows = zip(self.names, self.positives.tolist(), self.recalls.tolist(), strict=True)
        return {name: {"examples": n, "accuracy": recall} for name, n, recall in rows if n}

    def _add(self, labels: Array, logits: Array) -> Array:
        classes, predicted = np.arange(len(self.names)), self.predicted(logits)
        self.confusion.update(zip(labels.tolist(), predicted.tolist(), strict=True))
        truth, totals = labels[:, None] == classes, log_sum_exp(logits.astype(np.float64), axis=1)
        # Near 1 probabilities round to ties. With two classes, the other's logit avoids that.
        offsets = logits[:, 0].astype(np.float64) if len(classes) == 2 else totals
        self._count(truth, predicted[:, None] == classes, logits, offsets)
        return np.asarray(totals - logits[truth])

    def _text(self, label: Array) -> str:
        return self.names[int(label)]


class TagScore(_DecisionScore):
    def prediction(self, image_id: str, logits: Array) -> Prediction:
        shares = np.exp(log_sigmoid(logits)).astype(np.float32)
        return Prediction(
            id=image_id, tags=self._tags(self.predicted(logits)), probabilities=shares
        )

    def predicted(self, logits: Array) -> Array:
        return logits > 0

    def averaged(self, views: Array) -> Array:
        present, absent = (log_sum_exp(log_sigmoid(each), axis=0) for each in (views, -views))
        return np.asarray(present - absent)

    def figures(self) -> Figures:
        specificities = ratio(self._true_negatives, self.examples - self.positives)
        balanced = np.nanmean([self.recalls, specificities], axis=0)
        return {
            "accuracy": float(self._accuracies.mean()),
            "balanced_accuracy": float(balanced.mean()),
            "auc": macro_average(self.aucs()),
            "f1": macro_average(self.f1s),
        }

    def by_name(self) -> dict[str, dict[str, Any]]:
        aucs, f1s, accuracies = self.aucs(), self.f1s, self._accuracies
        return {
            name: {
                "examples": int(self.positives[n]),
                "accuracy": float(accuracies[n]),
                "auc": macro_average([aucs[n]]),
                "f1": float(f1s[n]),
            }
            for n, name in enumerate(self.names)
            if self.positives[n]
        }

    def _tags(self, label: Array) -> tuple[str, ...]:
        return tuple(self.names[n] for n in np.flatnonzero(label).tolist())

    @property
    def _true_negatives(self) -> Array:
        return np.asarray(
            self.examples - self.positives - self.predicted_positives + self.true_positives
        )

    @property
    def _accuracies(self) -> Array:
        return np.asarray((self.true_positives + self._true_negatives) / self.examples)

    def _add(self, labels: Array, logits: Array) -> Array:
        truth = labels > 0
        self._count(truth, self.predicted(logits), logits, np.zeros(len(logits)))
        return np.asarray(-log_sigmoid(np.where(truth, logits, -logits)).mean(axis=1))

    def _text(self, label: Array) -> str:
        return "|".join(self._tags(label))


class NumberScore(Score):
    metrics = ("mae", "rmse")
    missing = np.nan

    def __init__(self, names: Sequence[str]) -> None:
        super().__init__(names)
        self._pairs: list[Array] = []

    def pairs(self) -> Array:
        """[2, examples, targets]: the labels, and the predictions."""
        return np.concatenate(self._pairs, axis=1, dtype=np.float64)

    @staticmethod
    def is_labelled(labels: Array) -> Array:
        return np.asarray(~np.isnan(labels[:, 0]))

    def prediction(self, image_id: str, logits: Array) -> Prediction:
        return Prediction(id=image_id, values=logits.astype(np.float32))

    def predicted(self, logits: Array) -> Array:
        return logits

    def averaged(self, views: Array) -> Array:
        return np.asarray(views.mean(axis=0, dtype=np.float64))

    def figures(self) -> Figures:
        return {name: float(errors.mean()) for name, errors in self._errors().items()}

    def by_name(self) -> dict[str, dict[str, Any]]:
        errors = self._errors().items()
        return {
            target: {name: float(each[n]) for name, each in errors}
            for n, target in enumerate(self.names)
        }

    def _errors(self) -> dict[str, Array]:
        misses = np.subtract(*self.pairs())
        return {"mae": abs(misses).mean(axis=0), "rmse": np.sqrt((misses**2).mean(axis=0))}

    def _add(self, labels: Array, logits: Array) -> Array:
        self._pairs.append(np.stack([labels, logits]))
        return np.asarray(((logits.astype(np.float64) - labels) ** 2).mean(axis=1))

    def _text(self, label: Array) -> str:
        return " ".join(map(str, label.astype(np.float32)))


def validation_figures(score: Score | None) -> dict[str, Any]:
    figures = {"loss": score.loss, **score.figures()} if score else {}
    return {f"val_{name}": value for name, value in figures.items()}


def add_batches(
    score: Score, batches: Iterable[ScoredBatch], on_batch: Callable[[int], None]
) -> Score:
    for batch in batches:
        score.add(batch.labels, batch.logits)
        on_batch(len(batch.labels))
        if len(score.sample) < _SAMPLE_SIZE:
            score.show(*batch.local())
    return score
