"""Tags, numbers, columns and further views, from training to the table of predictions."""

import csv
import runpy
from dataclasses import replace
from pathlib import Path

import keras
import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import mean_absolute_error, roc_auc_score

import trainers
from tests.support.cli import run, run_json
from tests.support.tables import COLUMNS, ROWS, TAGS, label_of, make_table_dataset
from tests.support.training import packages_needed_by, train_tiny, write_tiny
from tfrecord_kit import augment
from tfrecord_kit.errors import DataWarning
from tfrecord_kit.format.features import Column
from trainers.inference.views import Views
from trainers.run.run_folder import RunFolder

FLAGS = ("--batch-size", 8, "--epochs", 1, "--val-split", "train", "--image-size", 4)


def table_in(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def trained(folder, task, *flags):
    data = make_table_dataset(folder / "data", task)
    return (
        data,
        folder / "run",
        run_json("train", "dense", data, "--out", folder / "run", *FLAGS, *flags),
    )


@pytest.fixture(scope="module")
def tagged(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("tags"), "multilabel", "--augment", "flip,mixup")


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    flags = "--columns", "sex,age,height,box", "--steps-per-execution", 2, "--augment-on", "device"
    return trained(tmp_path_factory.mktemp("numbers"), "regression", *flags)


def test_tags_are_scored_drawn_and_listed(tagged, tmp_path):
    data, out, metrics = tagged

    scored = run_json("evaluate", out, data, "--csv", tmp_path / "all.csv", "--with-labels")
    first = run_json("predict", out, data)["predictions"][0]

    rows = table_in(tmp_path / "all.csv")
    assert list(rows[0]) == ["id", "tags", *TAGS, "label"]
    assert [row["label"] for row in rows[:4]] == ["", "cloud", "road", "cloud|road"]
    shares = [[float(row[tag]) for tag in TAGS] for row in rows]
    auc = roc_auc_score([label_of("multilabel", n) for n in range(ROWS)], shares)
    assert metrics["val_auc"] == pytest.approx(scored["auc"]) == pytest.approx(auc)
    assert first["tags"] == [
        t for t, p in zip(TAGS, first["probabilities"], strict=True) if p > 0.5
    ]
    assert {path.stem for path in out.glob("*.png")} == {
        "curves",
        "learning_rate",
        "tags",
        "predictions",
    }
    assert "AUC" in run("evaluate", out, data).stdout


def test_tags_are_matched_by_name_and_an_unknown_label_is_left_out(tagged, tmp_path):
    _, out, _ = tagged
    other = make_table_dataset(tmp_path / "data", "multilabel", tags=TAGS[::-1], unlabelled=[0])

    scored = run_json("evaluate", out, other, "--csv", tmp_path / "all.csv", "--with-labels")

    assert [row["label"] for row in table_in(tmp_path / "all.csv")[:3]] == ["NA", "water", "road"]
    assert scored["examples"] == ROWS - 1


def test_numbers_are_scored_drawn_and_listed(measured, tmp_path):
    data, out, metrics = measured

    scored = run_json("evaluate", out, data, "--csv", tmp_path / "all.csv", "--with-labels")
    predicted = run_json("predict", out, data)

    rows = table_in(tmp_path / "all.csv")
    assert (list(rows[0]), rows[1]["label"]) == (["id", "x", "y", "label"], "0.25 1.5")
    values = [each["values"] for each in predicted["predictions"]]
    np.testing.assert_allclose([[float(row[name]) for name in "xy"] for row in rows], values, 1e-6)
    mae = mean_absolute_error([label_of("regression", n) for n in range(ROWS)], values)
    assert (metrics["val_mae"], scored["mae"]) == pytest.approx((mae, mae), 1e-4)
    assert (metrics["accuracy"], "val_auc" in metrics, list(scored["targets"])) == (
        None,
        False,
        ["x", "y"],
    )
    assert (out / "scatter.png").exists()
    assert "RMSE" in run("evaluate", out, data).stdout
    assert run("predict", out, data).stdout.split()[:3] == ["id", "x", "y"]


def test_the_saved_model_takes_raw_columns_and_gives_the_targets_units(measured):
    _, out, _ = measured
    scales = RunFolder(str(out)).finished_run().settings.scales
    model = keras.saving.load_model(out / "model.keras")

    assert packages_needed_by(out / "model.keras") == {"keras"}
    assert set(model.input) == {"image", "sex", "age", "height", "box"}
    assert scales.columns["height"].mean == 7000
    assert list(model.layers[-1].offset) == [scale.mean for scale in scales.targets] == [2.5, 15]


def own_with_columns(shape, outputs):
    image, cast = keras.Input(shape, name="image"), keras.Input((), name="cast")
    features = [keras.layers.GlobalAveragePooling2D()(image), cast[:, None]]
    logits = keras.layers.Dense(outputs)(keras.layers.Concatenate()(features))
    return keras.Model({"image": image, "cast": cast}, logits)


@pytest.mark.usefixtures("no_pictures")
@pytest.mark.filterwarnings("error:When providing `inputs`")
@pytest.mark.parametrize(
    ("model", "names"),
    [("dense", ["dense", "logits", "cast", "a/b"]), (own_with_columns, ["cast"])],
    ids=["built in", "own"],
)
def test_a_column_may_have_the_name_of_a_layer(tmp_path, model, names):
    columns = {name: Column(key=name, dtype="float32") for name in names}
    data = write_tiny(
        tmp_path / "data",
        {"train": [8], "test": [3]},
        columns_of=lambda n: b"".join(c.feature.encode(float(n)) for c in columns.values()),
        stated={"columns": columns},
    )

    keras.backend.clear_session()  # Keras then names its layers as in a new process.
    train_tiny(data, tmp_path / "run", model=model, columns=names, epochs=1)
    keras.backend.clear_session()

    assert len(list(trainers.predict(tmp_path / "run", data))) == 3


def test_categories_are_matched_by_name_and_a_missing_column_is_named(measured, tagged, tmp_path):
    data, out, _ = measured
    reordered = COLUMNS | {"sex": replace(COLUMNS["sex"], categories=("x", "m", "f"))}
    other = make_table_dataset(tmp_path / "other", "regression", columns=reordered)
    lacking = make_table_dataset(tmp_path / "less", "regression", columns={"sex": COLUMNS["sex"]})
    Image.new("RGB", (4, 4)).save(tmp_path / "photo.png")

    with pytest.warns(DataWarning, match="a 'sex' that it never saw, such as 'x'"):
        assert trainers.evaluate(out, other)["mae"] == trainers.evaluate(out, data)["mae"]
    assert "has no column 'age', which the model takes" in run("predict", out, lacking).stderr
    assert "takes columns" in run("predict", out, tmp_path / "photo.png").stderr
    assert "is for a regression task" in run("evaluate", out, tagged[0]).stderr


def test_the_views_are_the_plain_one_and_draws_that_follow_from_each_image(tagged):
    _, out, _ = tagged
    pixels = np.random.default_rng(0).integers(0, 256, (8, 4, 4, 3), np.uint8)
    settings = RunFolder(str(out)).finished_run().settings
    views = list(Views(settings, 5).of(pixels))
    flips = [(view != pixels).any(axis=(1, 2, 3)) for view in views]

    assert not flips[0].any()
    assert 0 < np.sum(flips) < 32
    for view, flipped in zip(views, flips, strict=True):
        np.testing.assert_array_equal(view[flipped], pixels[flipped, :, ::-1])
    np.testing.assert_array_equal(list(Views(settings, 5).of(pixels[3:]))[2], views[2][3:])


@pytest.mark.usefixtures("no_pictures")
def test_tta_takes_a_steps_settings_from_the_run(data, tmp_path):
    steps = [augment.Brightness(max_delta=0.4), augment.NumpyStep(lambda images, _: images)]
    train_tiny(data, tmp_path / "run", augment=steps, epochs=1)
    pixels = np.full((1, 8, 8, 3), 100, np.uint8)
    Image.fromarray(pixels[0]).save(tmp_path / "grey.png")

    (found,) = trainers.predict(tmp_path / "run", tmp_path / "grey.png", tta=3)

    views = Views(RunFolder(str(tmp_path / "run")).finished_run().settings, 3)
    seen = np.concatenate(list(views.of(pixels)))
    shares = keras.ops.softmax(keras.saving.load_model(tmp_path / "run/model.keras")(seen))
    assert len(np.unique(seen)) == 3
    assert [name[:9] for name in views.left_out] == ["NumpyStep"]
    np.testing.assert_allclose(found.probabilities, np.mean(shares, axis=0), 1e-4)


def test_flags_that_would_do_nothing_say_so(finished, data):
    (warning,) = run_json("evaluate", finished[0], data, "--tta", 4)["warnings"]

    assert "--tta changes nothing" in warning
    assert "Add --csv OUT" in run("evaluate", finished[0], data, "--with-labels").stderr


@pytest.mark.usefixtures("no_pictures")
def test_the_competition_script_predicts_each_image_once(tmp_path):
    lines, random = ["image,patient,age,target,split"], np.random.default_rng(0)
    (tmp_path / "photos").mkdir()
    for n in range(70):
        is_sick, is_test = n % 7 == 0, n >= 60
        pixels = random.integers(0, 60, (16, 16, 3), np.uint8) + np.uint8(150 * is_sick)
        Image.fromarray(pixels).save(tmp_path / "photos" / f"{n}.png")
        age, target = "" if n % 9 == 0 else 40 + n % 5, "" if is_test else int(is_sick)
        lines.append(f"{n}.png,{n // 2},{age},{target},{'test' * is_test}")
    (tmp_path / "table.csv").write_text("\n".join(lines))
    main = runpy.run_path(str(Path(__file__).parents[3] / "examples" / "competition.py"))["main"]
    main.__globals__.update(FOLDS=2, SIDE=16)

    main(tmp_path / "photos", tmp_path / "table.csv", tmp_path / "out")

    folds, test = (
        table_in(tmp_path / "out" / f"{name}.csv") for name in ("out_of_fold", "submission")
    )
    assert {row["id"]: row["label"] for row in folds} == {
        f"{n}.png": str(int(n % 7 == 0)) for n in range(60)
    }
    assert (
        roc_auc_score([row["label"] == "1" for row in folds], [float(row["1"]) for row in folds])
        > 0.7
    )
    assert (len(folds), len(test)) == (60, 10)
    assert max(test, key=lambda row: float(row["target"]))["image"] == "63.png"
