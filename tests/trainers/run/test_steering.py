"""The best epoch, early stopping, and the user's callbacks and optimiser."""

import keras
import numpy as np
import pytest

import trainers
from tests.support.cli import run, run_json
from tests.support.training import FLAGS, assert_same_weights, stored_arrays, train_tiny
from tfrecord_kit.errors import OptionError
from trainers.errors import RunError
from trainers.run import tracker
from trainers.scoring import scores

pytestmark = pytest.mark.usefixtures("no_pictures")


def small(shape, outputs):
    body = keras.layers.Rescaling(1 / 255), keras.layers.GlobalAveragePooling2D()
    return keras.Sequential([keras.Input(shape), *body, keras.layers.Dense(outputs)])


def spoiling_after(last_good):
    """Each later epoch is worse than the one before."""

    class Spoil(keras.callbacks.Callback):
        def on_epoch_begin(self, epoch, logs):
            if epoch >= last_good:
                self.model.layers[-1].bias.assign([5.0 * epoch, 0, 0])

    return {"model": small, "lr": 0.05, "callbacks": [Spoil()], "monitor": "val_loss"}


def test_the_best_epoch_and_the_patience_survive_a_resume(data, tmp_path):
    def train(**options):
        return train_tiny(data, tmp_path, **spoiling_after(2), **options)

    train(epochs=3, patience=2)
    metrics = train(epochs=9, patience=2)
    again = train(epochs=9, patience=2)

    losses = [epoch["val_loss"] for epoch in metrics["history"]]
    assert (metrics["best_epoch"], metrics["epochs"], metrics["resumed_from_step"]) == (2, 4, 15)
    assert metrics["val_loss"] == losses[3] > losses[1]
    assert again["history"] == metrics["history"]
    assert run_json("evaluate", tmp_path, data, "--best")["loss"] == pytest.approx(losses[1], 1e-5)
    assert run_json("evaluate", tmp_path, data)["loss"] == pytest.approx(losses[3], 1e-5)
    assert train(epochs=9, patience=3)["epochs"] == 5
    with pytest.raises(RunError, match="patience: was 3, now None"):
        train(epochs=9)


def test_a_run_killed_before_it_wrote_its_best_model_writes_it_on_resuming(
    data, tmp_path, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setattr(tracker, "save_keras_file", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            train_tiny(data, tmp_path, **spoiling_after(1))

    first, _ = train_tiny(data, tmp_path, **spoiling_after(1))["history"]

    best = trainers.evaluate(tmp_path, data, best=True)
    assert best["loss"] == pytest.approx(first["val_loss"], 1e-5)


def test_the_command_says_which_epoch_it_kept(data, finished, tmp_path):
    flags = "--monitor", "val_auc", "--patience", 1, "--lr", 1e-12, "--epochs", 5

    result = run("train", "dense", data, "--out", tmp_path, *FLAGS, *flags)

    assert "Stopped early: val_auc was best in epoch 1." in result.stderr
    assert "best.keras is from epoch 1, with val_auc" in result.stdout
    assert "kept no best epoch" in run("evaluate", finished[0], data, "--best").stderr


def test_a_score_that_never_had_a_value_is_why_there_is_no_best_epoch(data, tmp_path, monkeypatch):
    monkeypatch.setattr(scores, "MOST_RANKED", 3)

    trained = run("train", "dense", data, "--out", tmp_path, *FLAGS, "--monitor", "val_auc")

    assert "no best.keras, because val_auc had no value in any epoch" in trained.stdout
    for command in "evaluate", "predict":
        assert "val_auc had no value in any epoch" in run(command, tmp_path, data, "--best").stderr


def test_callbacks_are_called_as_fit_calls_them_and_can_stop_the_run(data, tmp_path):
    calls = []

    class Note(keras.callbacks.EarlyStopping):
        def on_epoch_begin(self, epoch, logs):
            calls.append(f"epoch {epoch}")

        def on_train_batch_end(self, batch, logs):
            calls.append((batch, sorted(logs)))

    options = spoiling_after(1)
    options["callbacks"] += [Note("val_loss", restore_best_weights=True)]
    model = options["model"] = small((8, 8, 3), 3)

    metrics = train_tiny(data, tmp_path, **options, epochs=9, steps_per_epoch=2)

    steps = [(batch, ["accuracy", "loss"]) for batch in range(2)]
    assert (calls, metrics["epochs"]) == (["epoch 0", *steps, "epoch 1", *steps], 2)
    last, best = (keras.saving.load_model(tmp_path / f"{name}.keras") for name in ("model", "best"))
    np.testing.assert_array_equal(model.get_weights()[1], best.get_weights()[1])
    assert last.get_weights()[1][0] > 4


def test_an_own_optimiser_keeps_its_rate_and_its_state_over_a_resume(data, tmp_path):
    def train(name, epochs, momentum=0.9):
        halving = keras.callbacks.LearningRateScheduler(lambda _, rate: rate / 2)
        own = {"optimizer": keras.optimizers.SGD(0.4, momentum), "callbacks": [halving]}
        return train_tiny(data, tmp_path / name, model=small, epochs=epochs, **own)

    train("run", 1)
    resumed, _ = train("run", 2), train("unbroken", 2)

    assert [epoch["lr"] for epoch in resumed["history"]] == pytest.approx([0.2, 0.1])
    assert_same_weights(tmp_path / "run", tmp_path / "unbroken")
    assert len(stored_arrays(tmp_path / "run")) == 2 + 4
    with pytest.raises(RunError, match=r"optimizer: was SGD\(learning_rate=0.4, momentum=0.9\)"):
        train("run", 2, momentum=0.5)


def test_an_own_optimiser_keeps_its_schedule_and_what_it_spares_from_decay(data, tmp_path):
    schedule = keras.optimizers.schedules.PiecewiseConstantDecay([2], [1e-6, 2e-6])
    optimizer = keras.optimizers.AdamW(schedule, weight_decay=1e5)
    optimizer.exclude_from_weight_decay(var_names=["kernel"])
    model = small((8, 8, 3), 3)
    model.layers[-1].bias.assign([1.0, 1, 1])
    kernel = model.get_weights()[0]

    train_tiny(data, tmp_path, model=model, optimizer=optimizer, epochs=1)

    np.testing.assert_allclose(model.get_weights()[0], kernel, atol=1e-4)
    np.testing.assert_allclose(model.get_weights()[1], 0.9**3 * 0.8**2, atol=1e-4)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"callbacks": [keras.callbacks.ReduceLROnPlateau()]}, "sets the rate"),
        ({"callbacks": [print]}, "takes Keras's callbacks"),
        ({"optimizer": "sgd"}, "takes one of Keras's"),
    ],
)
def test_what_couldnt_work_is_refused_before_the_first_step(data, tmp_path, options, words):
    with pytest.raises(OptionError, match=words):
        train_tiny(data, tmp_path, **options)
