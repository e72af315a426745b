"""The host's figures are scikit-learn's, however the examples come in batches."""

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn import metrics

from trainers.scoring import scores
from trainers.tasks import TASKS

ROWS = 300
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:sklearn")


def scored(task, labels, logits):
    score = TASKS[task].score(list("abcde"[: logits.shape[1]]))
    for rows in np.array_split(np.arange(len(labels)), 7):
        score.add(labels[rows], logits[rows].astype(np.float32))
    return {"loss": score.loss, **score.figures()}


def noisy(truth, seed):
    """In halves, so that there are ties."""
    return np.round(2 * (truth + np.random.default_rng(seed).normal(size=truth.shape))) / 2


@pytest.mark.parametrize("seed", range(3))
def test_two_classes_are_scored_by_class_1(seed):
    labels = (np.random.default_rng(seed).random(ROWS) < 0.05).astype(int)
    logits = noisy(np.eye(2)[labels], seed)
    predicted = logits.argmax(axis=1)

    assert scored("classification", labels, logits) == pytest.approx(
        {
            "loss": metrics.log_loss(labels, softmax(logits, axis=1)),
            "accuracy": metrics.accuracy_score(labels, predicted),
            "balanced_accuracy": metrics.balanced_accuracy_score(labels, predicted),
            "auc": metrics.roc_auc_score(labels, expit(logits[:, 1] - logits[:, 0])),
            "f1": metrics.f1_score(labels, predicted),
        },
        rel=1e-9,
    )


@pytest.mark.parametrize("present", [5, 3])
def test_more_classes_are_macro_averages_over_those_that_have_a_figure(present):
    random = np.random.default_rng(0)
    labels = np.minimum(random.geometric(0.5, ROWS), present) - 1
    logits = (np.eye(5)[labels] + random.normal(size=(ROWS, 5))).astype(np.float32)
    shares, predicted = softmax(logits.astype(float), axis=1), logits.argmax(axis=1)

    assert scored("classification", labels, logits) == pytest.approx(
        {
            "loss": metrics.log_loss(labels, shares, labels=range(5)),
            "accuracy": metrics.accuracy_score(labels, predicted),
            "balanced_accuracy": metrics.balanced_accuracy_score(labels, predicted),
            "auc": metrics.roc_auc_score(np.eye(present)[labels], shares[:, :present]),
            "f1": metrics.f1_score(labels, predicted, average="macro"),
        },
        rel=1e-9,
    )


def test_tags_are_cut_at_a_half_and_averaged():
    labels = (np.random.default_rng(0).random((ROWS, 4)) < [0.03, 0.2, 0.5, 0.9]).astype(float)
    logits = noisy(2 * labels - 1, 1)
    predicted = expit(logits) > 0.5
    balanced = map(metrics.balanced_accuracy_score, labels.T, predicted.T)

    assert scored("multilabel", labels, logits) == pytest.approx(
        {
            "loss": metrics.log_loss(labels.ravel(), expit(logits).ravel()),
            "accuracy": 1 - metrics.hamming_loss(labels, predicted),
            "balanced_accuracy": np.mean(list(balanced)),
            "auc": metrics.roc_auc_score(labels, expit(logits)),
            "f1": metrics.f1_score(labels, predicted, average="macro"),
        },
        rel=1e-9,
    )


def test_numbers_have_their_errors_averaged_over_the_targets():
    labels = np.random.default_rng(0).integers(0, 99, (ROWS, 2)).astype(np.float32)
    logits = noisy(labels, 1) * [1, 2]

    assert scored("regression", labels, logits) == pytest.approx(
        {
            "loss": metrics.mean_squared_error(labels, logits),
            "mae": metrics.mean_absolute_error(labels, logits),
            "rmse": metrics.root_mean_squared_error(labels, logits),
        },
        rel=1e-9,
    )


def test_a_confident_model_is_still_ranked():
    logits = np.array([[0, 50.0], [0, 60], [0, 70]])

    assert scored("classification", np.array([0, 1, 1]), logits)["auc"] == 1


def test_a_figure_that_is_undefined_or_too_large_to_rank_is_none(monkeypatch):
    logits = np.array([[1.0, 0], [2, 0]])
    one_class = scored("classification", np.array([0, 0]), logits)
    monkeypatch.setattr(scores, "MOST_RANKED", 3)
    too_many = scored("classification", np.array([0, 1]), logits)

    assert (one_class["auc"], one_class["f1"], one_class["balanced_accuracy"]) == (None, None, 1)
    assert (too_many["auc"], too_many["accuracy"]) == (None, 0.5)


@pytest.mark.parametrize("task", ["classification", "multilabel", "regression"])
def test_views_average_their_probabilities_and_no_label_counts_for_nothing(task):
    score = TASKS[task].score("abc")
    views = np.random.default_rng(0).normal(0, 4, (3, 5, 3))

    def values(logits):
        found = (score.prediction("id", row) for row in logits)
        return [each.probabilities if each.values is None else each.values for each in found]

    averaged = score.averaged(views)
    score.add(np.full_like(score.predicted(averaged), score.missing, float), averaged)

    np.testing.assert_allclose(values(averaged), np.mean([*map(values, views)], axis=0), 1e-4)
    assert score.examples == 0
