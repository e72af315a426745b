"""A model whose code was edited doesn't resume, and never replaces the one that was scored."""

import json
import shutil
import zipfile

import keras
import pytest
from keras import layers

import trainers
from tests.support.training import leave_out_pictures, numpy_score, stored_state, train_tiny
from tfrecord_kit.errors import DataError
from trainers.errors import RunError

pytestmark = pytest.mark.usefixtures("no_pictures")


def builder(offset=0, noise=0.01, penalty=None, join=keras.ops.add, is_random=False):
    def build(shape, outputs):
        images = keras.Input(shape)
        x = layers.GlobalAveragePooling2D()(layers.Rescaling(1 / 255, offset)(images))
        x = layers.GaussianNoise(noise)(x, **{"training": True} if is_random else {})
        x = join(x, layers.Dense(3, kernel_regularizer=penalty)(x))
        return keras.Model(images, layers.Dense(outputs)(x))

    return build


@pytest.fixture(scope="module")
def original(data, tmp_path_factory):
    out = tmp_path_factory.mktemp("original")
    with pytest.MonkeyPatch.context() as patch:
        leave_out_pictures(patch.setattr)
        train_tiny(data, out, model=builder(), epochs=1, monitor="val_loss")
    return out


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        ({"offset": -1}, "other outputs"),
        ({"join": keras.ops.subtract}, "other outputs"),
        ({"noise": 0.5}, r"GaussianNoise.stddev was \[0.01\], and is now \[0.5\]"),
        ({"penalty": "l2"}, "kernel_regularizer"),
    ],
)
def test_an_edited_model_does_not_resume(data, original, edit, words):
    with pytest.raises(RunError, match=f"model has changed.*{words}"):
        train_tiny(data, original, model=builder(**edit), monitor="val_loss")


def test_an_edited_model_is_not_evaluated_as_the_runs(data, original):
    with pytest.raises(DataError, match="build has changed"):
        trainers.evaluate(original, data, model=builder(offset=-1))


def test_a_model_that_is_random_in_inference_is_not_known_by_its_outputs(data, tmp_path):
    train_tiny(data, tmp_path, model=builder(is_random=True), epochs=1, val_split=())

    assert stored_state(tmp_path)["fingerprint"]["logits"] == []


@pytest.mark.parametrize("has_finished", [True, False])
def test_an_older_run_reports_the_score_of_the_model_in_its_folder(
    data, original, tmp_path, has_finished
):
    out = shutil.copytree(original, tmp_path / "run")
    with zipfile.ZipFile(original / "checkpoint.zip") as old:
        members = {name: old.read(name) for name in old.namelist()}
    members["state.json"] = json.dumps(stored_state(out) | {"fingerprint": None})
    with zipfile.ZipFile(out / "checkpoint.zip", "w") as new:
        for member in members.items():
            new.writestr(*member)
    if not has_finished:
        (out / "metrics.json").unlink()

    metrics = train_tiny(data, out, model=builder(offset=-1), epochs=1, monitor="val_loss")

    assert metrics["val_loss"] == pytest.approx(numpy_score(out)[0], rel=1e-4)
    for name in "model.keras", "best.keras":
        assert ((out / name).read_bytes() == (original / name).read_bytes()) == has_finished
