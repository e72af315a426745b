"""A model from a file, from a function or from Python."""

import sys

import keras
import numpy as np
import pytest
from keras import layers

import trainers
from tests.support.cli import run, run_json
from tests.support.tables import make_table_dataset
from tests.support.training import (
    FLAGS,
    assert_same_weights,
    numpy_score,
    packages_needed_by,
    stored_state,
    train_tiny,
)
from tfrecord_kit.errors import DataError, TfrecordKitError
from trainers.errors import RunError
from trainers.networks.own_models import OwnModel, build_own, check_trainable
from trainers.networks.signature import Signature

pytestmark = pytest.mark.usefixtures("no_pictures")

SOURCE = """
import keras

class Scale(keras.layers.Layer):
    def call(self, pixels):
        return pixels / 255

def build(shape, outputs):
    assert (shape, outputs) == ((8, 8, 3), 3)
    pooled = keras.layers.GlobalAveragePooling2D()
    return keras.Sequential([keras.Input(shape), Scale(), pooled, keras.layers.Dense(outputs)])

def broken(shape, outputs):
    return 1 / 0
"""


def small(shape=(8, 8, 3), outputs=3, *last, activation=None):
    body = layers.Rescaling(1 / 255), layers.GlobalAveragePooling2D()
    head = layers.Dense(outputs, activation=activation, name="head")
    return keras.Sequential([keras.Input(shape), *body, head, *last])


class Subclassed(keras.Model):
    def __init__(self, ending="linear", **settings):
        super().__init__(**settings)
        self.head, self.ending = layers.Dense(3), ending

    def call(self, images):
        logits = self.head(keras.ops.mean(images / 255, axis=(1, 2)))
        return keras.activations.get(self.ending)(logits)


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "my_model.py").write_text(SOURCE)
    return tmp_path / "my_model.py"


def test_a_keras_file_trains_by_finetunes_recipe_and_is_saved_as_itself(data, tmp_path):
    small().save(tmp_path / "mine.keras")
    out, flags = tmp_path / "run", (*FLAGS, "--precision", "mixed_bfloat16")

    metrics = run_json("train", tmp_path / "mine.keras", data, "--out", out, *flags)

    saved = keras.saving.load_model(out / "model.keras")
    assert (saved.layers[-1].name, saved.layers[0].compute_dtype) == ("head", "float32")
    assert packages_needed_by(out / "model.keras") == {"keras"}
    assert stored_state(out)["settings"]["lr"]["shape"] == "ramp"
    assert metrics["val_loss"] == pytest.approx(numpy_score(out)[0], rel=1e-2)
    assert run_json("evaluate", out, data)["loss"] == pytest.approx(numpy_score(out)[0], rel=1e-4)


def test_a_function_resumes_after_an_edit_unless_its_network_changed(data, source, tmp_path):
    def train(name, *flags):
        return run("train", f"{source}:build", data, "--out", tmp_path / name, *FLAGS, *flags)

    first = train("run", "--epochs", 1)
    source.write_text(f"# A remark.\n{SOURCE}")
    resumed, _ = train("run"), train("unbroken")
    source.write_text(SOURCE.replace("Dense(outputs)", "Dense(outputs, 'relu')"))
    changed = train("run")

    assert "will need --model FILE.py:function" in first.stderr
    assert "Resuming at step 5" in resumed.stderr
    assert_same_weights(tmp_path / "run", tmp_path / "unbroken")
    assert (changed.exit_code, "architecture: was" in changed.stderr) == (1, True)


def test_code_of_ones_own_runs_in_evaluation_only_when_it_is_named(data, source, tmp_path):
    model, out = f"{source}:build", tmp_path / "run"
    metrics = train_tiny(data, out, model=model, epochs=1)

    refused = run("evaluate", out, data)
    scored = run_json("evaluate", out, data, "--model", model)

    assert (refused.exit_code, "add --model FILE.py:function" in refused.stderr) == (1, True)
    assert scored["loss"] == pytest.approx(metrics["val_loss"], rel=1e-5)


def test_a_model_from_python_is_trained_in_place_and_resumes(data, tmp_path):
    model = Subclassed()
    train_tiny(data, tmp_path, model=model, epochs=1, lr=0.1)
    after_one = model.get_weights()

    metrics = train_tiny(data, tmp_path, model=model, lr=0.1)

    assert metrics["resumed_from_step"] == 5
    assert not np.allclose(model.get_weights()[0], after_one[0])
    scored = trainers.evaluate(tmp_path, data, model=Subclassed())
    assert scored["loss"] == pytest.approx(metrics["val_loss"], rel=1e-5)
    with pytest.raises(RunError, match="other settings"):
        train_tiny(data, tmp_path, model=small, lr=0.1)


def test_a_model_that_was_built_outside_the_strategy_trains_on_its_replicas(data, tmp_path):
    model, mirrored = small(), trainers.Hardware(strategy="mirrored")
    before = model.get_weights()
    options = {"optimizer": keras.optimizers.SGD(0.1), "weight_decay": 0.1, "monitor": "val_f1"}

    train_tiny(data, tmp_path / "replicas", model=model, hardware=mirrored, **options)
    after = model.get_weights()
    model.set_weights(before)
    train_tiny(data, tmp_path / "alone", model=model, **options)

    assert_same_weights(tmp_path / "replicas", tmp_path / "alone", tolerance=1e-5)
    np.testing.assert_allclose(after[0], model.get_weights()[0], atol=1e-5)


@pytest.mark.parametrize("role", ["model", "weights", "backbone"])
def test_overwriting_keeps_the_model_that_the_run_starts_from(data, tmp_path, monkeypatch, role):
    class Crash(keras.callbacks.Callback):
        def on_train_begin(self, logs):
            raise MemoryError

    small().save(tmp_path / "model.keras")
    (tmp_path / "run.json").write_text("{}")
    before = (tmp_path / "model.keras").read_bytes()
    monkeypatch.chdir(tmp_path)
    options = {"model": "finetune" if role == "backbone" else small, role: "model.keras"}

    with pytest.raises(MemoryError):
        train_tiny(data, tmp_path, overwrite=True, callbacks=[Crash()], **options)

    assert (tmp_path / "model.keras").read_bytes() == before
    assert not (tmp_path / "run.json").exists()


def test_a_loss_or_a_step_of_the_models_own_is_not_dropped_in_silence(data, tmp_path, capsys):
    class Stepping(Subclassed):
        def train_step(self, batch):
            return {}

    compiled = small()
    compiled.compile(loss="categorical_focal_crossentropy")
    options = trainers.TrainOptions(batch_size=8, epochs=1, val_split=())

    trainers.train(compiled, data, tmp_path, options=options, progress=True)

    assert f"pass over what {compiled.name} was compiled with" in capsys.readouterr().err
    models = small(), Subclassed(), Stepping()
    assert [OwnModel(each, each).has_own_training for each in models] == [False, False, True]


def with_softmax_op(shape, outputs):
    images = keras.Input(shape)
    return keras.Model(images, keras.ops.softmax(small(shape, outputs)(images)))


def frozen(shape, outputs):
    model = small(shape, outputs)
    model.trainable = False
    return model


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda s, n: small(s, 1), r"gives \(None, 1\), but this data needs \(None, 3\)"),
        (lambda s, n: small((8, 8, 1)), r"takes images of \(8, 8, 1\), but these are \(8, 8, 3\)"),
        (lambda s, n: small(activation="softmax"), "ends in a softmax"),
        (lambda s, n: small(s, n, layers.Softmax(), layers.Dropout(0.1)), "ends in a softmax"),
        (lambda s, n: small(s, n, layers.Activation("sigmoid")), "ends in a sigmoid"),
        (lambda s, n: keras.Sequential([small(activation="softmax")]), "ends in a softmax"),
        (lambda s, n: small(s, n, layers.Softmax(), layers.Activation("linear")), "a softmax"),
        (lambda s, n: small(s, n, layers.Softmax(), keras.Sequential([layers.Flatten()])), "softm"),
        (with_softmax_op, "ends in a softmax"),
        (lambda s, n: Subclassed("softmax"), "ends in a softmax"),
        (lambda s, n: Subclassed("sigmoid"), "ends in a sigmoid"),
        (frozen, "no weights to train"),
        (lambda s, n: None, "gives None, which is no keras.Model"),
        (lambda: None, r"shape=\(8, 8, 3\), outputs=3\): TypeError"),
        (7, "A model is a name, a Keras model or a function"),
    ],
)
def test_a_model_that_breaks_the_contract_is_told_so_before_it_trains(data, tmp_path, build, words):
    with pytest.raises(TfrecordKitError, match=words):
        train_tiny(data, tmp_path / "run", model=build)

    assert not (tmp_path / "run").exists()


def test_logits_that_begin_between_0_and_1_are_no_sigmoid():
    signature = Signature((8, 8, 3), 3)
    own = build_own(Subclassed(), "own", signature)
    own.model.head.set_weights([np.zeros((3, 3)), np.full(3, 0.5)])

    check_trainable(own, "own", signature, has_classes=True)

    assert own.model.head.bias.numpy().tolist() == [0.5] * 3


def test_a_fault_in_the_users_file_is_named_with_its_line(data, source, tmp_path):
    def said(model):
        return run("train", model, data, "--out", tmp_path / "run", *FLAGS).stderr

    assert f"ZeroDivisionError at {source}:14" in said(f"{source}:broken")
    assert "Its functions are: broken, build." in said(f"{source}:biuld")
    assert f"{source}:FUNCTION" in said(source)


def test_a_model_takes_the_columns_by_name_and_no_others(tmp_path):
    def build(shape, outputs):
        height, image = keras.Input((), name="height"), keras.Input(shape, name="image")
        logits = small(shape, outputs)(image) + height[:, None] / 1000
        return keras.Model([height, image], logits)

    data = make_table_dataset(tmp_path / "data", "regression")
    options = {"epochs": 1, "val_split": "train", "lr": 1e-9}

    train_tiny(data, tmp_path / "run", model=build, columns=["height"], **options)

    values = [each.values[0] for each in trainers.predict(tmp_path / "run", data)]
    np.testing.assert_allclose(values, np.arange(21) - 3, atol=2)
    with pytest.raises(
        DataError, match=r"takes \['height', 'image'\], but the run gives \['image'\]"
    ):
        train_tiny(data, tmp_path / "other", model=build)
    with pytest.raises(DataError, match="takes one input"):
        train_tiny(data, tmp_path / "other", model=small, columns=["age"])
