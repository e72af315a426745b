import csv
import io
import json
import os
import shutil
from collections import Counter

import numpy as np
import pytest
from PIL import Image

import trainers
from tests.support.checking import labelled, photo, write_records, write_tfds_folder
from tests.support.cli import run, run_json
from tests.support.datasets import pixels_of
from tests.support.training import SIZE, leave_out_pictures, numpy_score, train_tiny, write_tiny
from tfrecord_kit.errors import DataError, OptionError
from trainers.inference.prediction_table import PredictionTable
from trainers.scoring import pictures
from trainers.scoring.scores import ClassScore

CLASSES = ["a,b", "ros\xe9 $x^$"]


def read_csv(path):
    with open(path, newline="", encoding="utf-8") as stream:
        return list(csv.reader(stream))


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """Training photos in class folders, and unlabelled ones that sharding has to convert."""
    root = tmp_path_factory.mktemp("photos")
    for label, name in enumerate(CLASSES):
        (root / "train" / name).mkdir(parents=True)
        for n in range(4):
            Image.fromarray(pixels_of(n, label, (30, 40))).save(root / "train" / name / f"{n}.jpg")
    (root / "test").mkdir()
    photo, sideways = Image.fromarray(pixels_of(9, 1, (50, 90))), Image.Exif()
    sideways[0x0112] = 6
    photo.save(root / "test" / "sideways.jpg", exif=sideways)
    photo.convert("RGBA").save(root / "test" / "alpha.png")
    twelve_bits = np.asarray(photo.convert("L")).astype(np.uint16) * 16
    Image.fromarray(twelve_bits).save(root / "test" / "grey.tif")
    (root / "test" / "page.jpg").write_text("<!DOCTYPE html><html>Not found</html>")
    return root


@pytest.fixture(
    scope="module", params=[{"short_side": 20}, {"resize": 12, "encoding": "raw", "stretch": True}]
)
def sharded(request, photos, tmp_path_factory):
    from pipelines import shard_images

    folder = tmp_path_factory.mktemp("sharded")
    shard_images(photos, folder / "data", workers=1, **request.param)
    augment = ["random_resized_crop"] if "short_side" in request.param else []
    with pytest.MonkeyPatch.context() as patch:
        leave_out_pictures(patch.setattr)
        train_tiny(folder / "data", folder / "run", epochs=1, image_size=8, augment=augment)
    return folder / "run", folder / "data"


@pytest.mark.parametrize("batch_size", [1, 5, 64])
def test_evaluate_equals_numpy_at_any_batch_size(finished, data, batch_size):
    flags = "--batch-size", batch_size, "--strategy", "single"
    result = run_json("evaluate", finished[0], data, *flags)

    assert (result["split"], result["examples"]) == ("validation", 13)
    assert (result["loss"], result["accuracy"]) == pytest.approx(numpy_score(finished[0]), 1e-5)
    assert [each["examples"] for each in result["classes"].values()] == [5, 4, 4]


def test_evaluate_prints_a_table_and_writes_a_csv_and_a_grid(finished, data, tmp_path):
    outputs = "--csv", tmp_path / "p.csv", "--grid", tmp_path / "p.png"

    result = run("evaluate", finished[0], data, "--split", "train,validation", *outputs)

    assert "of 53 examples" in result.stdout
    header, *rows = read_csv(tmp_path / "p.csv")
    assert header == ["id", "class", "class0", "class1", "class2"]
    assert len({row[0] for row in rows}) == len(rows) == 53
    for _, name, *numbers in rows:
        assert sum(map(float, numbers)) == pytest.approx(1, abs=1e-5)
        assert name == f"class{np.argmax(np.array(numbers, float))}"
    assert Image.open(tmp_path / "p.png").format == "PNG"


def test_classes_are_matched_by_name_and_not_by_number(finished, tmp_path):
    straight = write_tiny(tmp_path / "straight", {"test": [6]})
    classes = "class1", "class2", "class0"
    turned = write_tiny(tmp_path / "turned", {"test": [6]}, stated={"classes": classes})

    scores = [trainers.evaluate(finished[0], data)["accuracy"] for data in (straight, turned)]

    assert scores == [1, 0]


def test_an_image_file_gets_the_prediction_that_it_gets_through_sharding(sharded, photos):
    from_shards = {each.id: each for each in trainers.predict(*sharded)}

    from_files = trainers.predict(sharded[0], photos / "test", batch_size=8)

    assert len(from_files) == len(from_shards) == 4
    for prediction in from_files:
        twin = from_shards[os.path.relpath(prediction.id, photos)]
        assert prediction.rejected == twin.rejected
        if not twin.rejected:
            np.testing.assert_allclose(prediction.probabilities, twin.probabilities, atol=1e-6)


def test_a_dataset_whose_deep_images_were_scaled_otherwise_is_refused(sharded, tmp_path):
    def evaluate(**scale):
        other = shutil.copytree(sharded[1], tmp_path / "other", dirs_exist_ok=True)
        manifest = json.loads((other / "manifest.json").read_text())
        manifest["options"]["stretch"] = scale.pop("stretch", False)
        (other / "manifest.json").write_text(json.dumps(manifest | scale))
        return trainers.evaluate(sharded[0], other, split="train")

    was_stretched = json.loads((sharded[0] / "run.json").read_text())["preprocessing"]["stretch"]
    fix = "again with stretch=True" if was_stretched else r"again with value_range=\(0,4095"

    for scale in (
        {"value_range": [0.0, 1023.0]},
        {"value_range": None, "stretch": not was_stretched},
    ):
        with pytest.raises(DataError, match=fix):
            evaluate(**scale)
    assert evaluate(value_range=[])["warnings"] == []  # It has no deep images.


def test_adopted_deep_images_give_their_range_to_the_run_and_to_predict(tmp_path, no_pictures):
    def deep_records(folder, value_range):
        (tmp_path / folder).mkdir()
        records = []
        for n in range(8):
            pixels = np.arange(64, dtype=np.uint16).reshape(8, 8) * (n + 1) * 2
            Image.fromarray(pixels).save(tmp_path / f"{n}.png")
            records.append({"image": (tmp_path / f"{n}.png").read_bytes(), "label": n % 2})
        write_records(tmp_path / folder / "train.tfrec", records)
        run_json("adopt", tmp_path / folder, "--pixel-range", value_range)
        return tmp_path / folder

    data = deep_records("data", "0,4095")
    train_tiny(data, tmp_path / "run", epochs=1)

    (from_file,) = trainers.predict(tmp_path / "run", tmp_path / "7.png")
    from_record = trainers.predict(tmp_path / "run", data)[7]
    np.testing.assert_allclose(from_file.probabilities, from_record.probabilities, atol=1e-5)
    with pytest.raises(DataError, match="0,4095"):
        trainers.predict(tmp_path / "run", deep_records("other", "0,1023"))


def test_no_partial_csv_is_on_disk_while_predicting(finished, data, tmp_path, monkeypatch):
    seen, row = [], PredictionTable.row

    def watched(*arguments):
        seen.extend(tmp_path.iterdir())
        return row(*arguments)

    monkeypatch.setattr(PredictionTable, "row", watched)
    trainers.predict(finished[0], data, csv=tmp_path / "p.csv")

    assert (seen, len(read_csv(tmp_path / "p.csv"))) == ([], 14)


def test_an_unlabelled_split_gives_a_row_for_each_image_and_an_empty_one_for_a_reject(
    sharded, tmp_path
):
    result = run_json("predict", *sharded, "--csv", tmp_path / "p.csv")

    header, *rows = read_csv(tmp_path / "p.csv")
    assert header == ["id", "class", *CLASSES]
    assert rows[-1] == ["test/page.jpg", "", "", ""]
    assert [row[:2] for row in rows[:3]] == [
        [p["id"], p["class"]] for p in result["predictions"][:3]
    ]
    assert (result["rejected"], result["predictions"][-1]["rejected"]) == (1, "web_page")
    assert "no labelled examples" in run("evaluate", *sharded).stderr


def test_predictions_keep_the_order_of_the_files_and_a_broken_link_gets_its_row(finished, tmp_path):
    (tmp_path / "a.png").touch()
    (tmp_path / "c.png").symlink_to(tmp_path / "gone")
    for name, label in ("b.png", 2), ("d.png", 0):
        Image.fromarray(pixels_of(label, label, SIZE)).save(tmp_path / name)

    predictions = trainers.predict(finished[0], tmp_path)

    assert [(os.path.basename(p.id), p.rejected or p.class_name) for p in predictions] == [
        *(("a.png", "empty"), ("b.png", "class2"), ("c.png", "broken_link"), ("d.png", "class0"))
    ]


def test_what_a_system_left_among_the_photos_is_not_predicted(finished, tmp_path):
    for name in "a.png", "@eaDir/a.png/thumbnail.png", "__MACOSX/a.png", ".trash/b.png":
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels_of(0, 0, SIZE)).save(tmp_path / name)

    assert [each.id for each in trainers.predict(finished[0], tmp_path)] == [f"{tmp_path}/a.png"]


def test_a_formula_is_text_in_the_csv_and_exact_in_json(finished, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("=A1.png", "+1.png"):
        Image.fromarray(pixels_of(0, 0, SIZE)).save(name)

    result = run_json("predict", finished[0], "=A1.png", "+1.png", "--csv", "p.csv")

    assert [row[0] for row in read_csv("p.csv")[1:]] == ["'=A1.png", "+1.png"]
    assert [each["id"] for each in result["predictions"]] == ["=A1.png", "+1.png"]
    (warning,) = result["warnings"]
    assert "p.csv has ' before 1 cell" in warning


def test_evaluate_warns_of_formulas_in_its_csv(finished, tmp_path):
    records = [{"image": photo(0), "label": 0, "id": id} for id in (b"=A1", b"@f(x)", b"-1")]
    write_records(tmp_path / "data/test.tfrec", records)

    result = run_json("evaluate", finished[0], tmp_path / "data", "--csv", tmp_path / "p.csv")

    assert [row[0] for row in read_csv(tmp_path / "p.csv")[1:]] == ["'=A1", "'@f(x)", "-1"]
    assert result["examples"] == 3
    assert "before 2 cells" in result["warnings"][0]


def test_a_class_that_is_a_formula_gets_a_heading_of_its_own():
    assert PredictionTable(["=a", "'=a", "=b", "-1"]).header() == b"id,class,'=a_,'=a,'=b,-1\r\n"


def test_a_class_never_shares_its_heading_with_another_column():
    header = PredictionTable(["class", "id", "id_", 'say "a"']).header()

    assert next(csv.reader([header.decode()])) == [
        "id",
        "class",
        "class_",
        "id__",
        "id_",
        'say "a"',
    ]


def test_a_test_split_that_tfds_labelled_minus_one_is_not_scored_or_trained_on(finished, tmp_path):
    data = write_tfds_folder(tmp_path / "pets")
    write_records(data / "pets-test.tfrecord-00000-of-00001", labelled(range(8), label=-1))
    (data / "label.labels.txt").write_text("class0\nclass1\nclass2\n")

    with pytest.raises(DataError, match="test has no labelled examples to score"):
        trainers.evaluate(finished[0], data)
    with pytest.raises(DataError, match="test has no labelled examples to validate on"):
        train_tiny(data, tmp_path / "run", val_split="test")
    with pytest.raises(DataError, match="test has no labelled examples to train on"):
        train_tiny(data, tmp_path / "run", train_split="test")


def test_odd_file_names_are_shown_as_text_and_only_rejects_is_a_failure(finished, tmp_path):
    odd = tmp_path / os.fsdecode(b"\x1b[31m\xff.jpg")
    odd.touch()

    result = run("predict", finished[0], odd)

    assert result.exit_code == 1
    assert "\x1b" not in result.stdout
    assert "(rejected: empty)" in result.stdout


def test_wrong_inputs_are_refused_with_their_fix_and_leave_no_csv(finished, data, photos, tmp_path):
    def refusal(*arguments):
        result = run(*arguments, "--csv", tmp_path / "p.csv")
        assert result.exit_code != 0
        assert not (tmp_path / "p.csv").exists()
        return result.stderr

    out = finished[0]
    four, grey = write_tiny(tmp_path / "four", classes=4), write_tiny(tmp_path / "grey", channels=1)

    assert "Give the folder that `tfrk train --out` wrote" in refusal("evaluate", data, data)
    assert "doesn't know the class 'class3'" in refusal("evaluate", out, four)
    assert "its images are grey" in refusal("evaluate", out, grey)
    assert "no split 'dev'" in refusal("predict", out, data, "--split", "dev")
    assert "absent.jpg: there is no such file" in refusal("predict", out, "absent.jpg")
    assert "--split is for a dataset" in refusal("predict", out, photos, "--split", "test")
    assert "holds no images" in refusal("predict", out, photos, data)
    with pytest.raises(OptionError, match="batch_size= must be a whole number"):
        trainers.predict(out, photos, batch_size=-1)


def test_the_grid_has_red_only_where_a_prediction_is_wrong():
    def has_red(label):
        score = ClassScore(CLASSES)
        score.show(np.zeros((1, 4, 4, 1), np.uint8), np.array([label]), np.array([[0.0, 1, 0]]))
        png = Image.open(io.BytesIO(pictures.draw_predictions(score.sample)))
        pixels = np.asarray(png.convert("RGB"), int)
        return (pixels[..., 0] - pixels[..., 1] > 100).any()

    assert [has_red(label) for label in (0, 1, -1)] == [True, False, False]


def test_the_confusion_of_many_classes_stays_a_picture_of_a_readable_size():
    score = ClassScore([f"${n}^$" for n in range(5000)])
    score.confusion = Counter({(n, n * 7 % 5000): 1 for n in range(5000)})

    png = pictures.draw_confusion(score)

    assert max(Image.open(io.BytesIO(png)).size) <= 1500
