import functools
import http.server
import threading

import keras
import pytest

from tests.support.cli import run
from tests.support.training import FLAGS, save_backbone, write_tiny
from tfrecord_kit.errors import OptionError
from trainers import TrainOptions


@pytest.fixture(autouse=True)
def nothing_compiles(monkeypatch):
    monkeypatch.setattr(
        "trainers.run.tracker.Tracker.follow", lambda *_: pytest.fail("It trained.")
    )


def refusal(model, data, out, *flags):
    result = run("train", model, data, "--out", out, *FLAGS, *flags)
    assert result.stdout == ""
    assert not out.is_dir() or list(out.iterdir()) == []
    return result.exit_code, result.stderr


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("squeeznet", 2, "Choose from dense, convnet, mnist, squeezenet, xception"),
        ("squeezenet", 2, "8x8 are too small for squeezenet. Give --image-size 16"),
        ("xception --weights none --image-size 70", 2, "Give --image-size 71"),
        ("mnist --image-size 192", 2, "Give --image-size 64 or less"),
        ("dense --image-size big", 2, "not an image size"),
        ("dense --batch-size 41", 1, "larger than the 40 examples"),
        ("dense --val-split dev", 1, "no split 'dev'"),
        ("dense --train-split dev", 1, "no split 'dev'"),
        ("dense --augment flop", 2, "The names are: flip"),
        ("dense --lr nan", 2, "--lr must be a number above 0"),
        ("dense --seed -1", 2, "--seed must be"),
        ("dense --shuffle-streams 3", 2, "divide the batch"),
        ("dense --weights imagenet", 2, "no ImageNet weights"),
        ("dense --weights absent.h5", 1, "absent.h5: there is no such file"),
        ("dense --backbone net.keras", 2, "takes no --backbone"),
        ("finetune", 2, "--backbone FILE.keras"),
        ("finetune --backbone absent.keras", 1, "absent.keras: there is no such file"),
        ("finetune --backbone net.keras --weights none", 2, "Leave --weights out"),
        ("dense --strategy multi-worker", 2, "TF_CONFIG is unset"),
        ("dense --strategy single --cpu-replicas 2", 2, "--cpu-replicas goes only with"),
        ("dense --strategy single --tpu mine", 2, "don't go with --strategy single"),
        ("dense --zone europe-west4-a", 2, "Add --tpu NAME"),
    ],
)
def test_a_wrong_argument_is_refused_with_its_fix(data, tmp_path, arguments, status, words):
    model, *flags = arguments.split()

    exit_code, message = refusal(model, data, tmp_path / "run", *flags)

    assert words in message
    assert exit_code == status


@pytest.mark.parametrize(
    ("dataset", "words"),
    [
        ({"splits": {"fold0": [9], "fold1": [9]}}, "hold a fold out with --val-split"),
        ({"classes": 1}, "there is one class"),
    ],
)
def test_data_that_cannot_be_trained_on_is_refused(tmp_path, dataset, words):
    assert words in refusal("dense", write_tiny(tmp_path / "data", **dataset), tmp_path / "run")[1]


@pytest.mark.parametrize("wrong", [{"seed": 0.5}, {"epochs": True}, {"augment_on": "tpu"}], ids=str)
def test_an_option_that_no_checkpoint_could_record_is_refused(wrong):
    with pytest.raises(OptionError, match=f"{next(iter(wrong))}="):
        TrainOptions(**wrong)


def test_records_with_no_list_of_classes_are_sent_to_adopt(tmp_path):
    data = write_tiny(tmp_path / "data", encoding="png")

    assert "tfrk adopt" in refusal("dense", f"{data}/*.tfrecord-*", tmp_path / "run")[1]


def test_an_out_that_is_a_file_is_refused(data, tmp_path):
    (tmp_path / "run").write_text("mine")

    exit_code, message = refusal("dense", data, tmp_path / "run")

    assert (exit_code, (tmp_path / "run").read_text()) == (1, "mine")
    assert str(tmp_path / "run") in message


def test_files_that_are_no_backbone_or_no_weights_are_named(data, tmp_path):
    refused = functools.partial(refusal, "finetune", data, tmp_path / "run", "--backbone")
    (tmp_path / "page.keras").write_text("<html>")
    flat = save_backbone(tmp_path / "flat.keras", keras.layers.Dense(2), shape=(4,))
    fixed = save_backbone(tmp_path / "fixed.keras", shape=(12, 12, 3))
    wide = save_backbone(tmp_path / "wide.keras", keras.layers.Conv2D(2, 11))
    code = save_backbone(tmp_path / "code.keras", keras.layers.Lambda(lambda x: x))

    assert "page.keras: Keras can't load" in refused(tmp_path / "page.keras")[1]
    assert "flat.keras: a backbone takes one batch of images" in refused(flat)[1]
    assert "can't take images of (8, 8, 3)" in refused(fixed, "--image-size", 8)[1]
    assert "can't take images of (8, 8, 3)" in refused(wide)[1]
    assert "no Python lambda" in refused(code)[1]
    message = refusal("dense", data, tmp_path / "run", "--weights", fixed)[1]
    assert "fixed.keras: these aren't weights of dense" in message


def test_weights_that_cannot_be_fetched_name_both_ways_out(data, tmp_path, monkeypatch):
    asked = []

    class Unavailable(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(503)

    with http.server.HTTPServer(("127.0.0.1", 0), Unavailable) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/notop.h5"
        monkeypatch.setattr("keras.src.applications.xception.WEIGHTS_PATH_NO_TOP", url)
        monkeypatch.setattr("keras.src.backend.config._KERAS_DIR", str(tmp_path))
        monkeypatch.setenv("KERAS_HOME", str(tmp_path))
        monkeypatch.setenv("no_proxy", "127.0.0.1")

        exit_code, message = refusal("xception", data, tmp_path / "run", "--image-size", 71)
        server.shutdown()

    assert (exit_code, asked) == (1, ["/notop.h5"])
    assert "--weights FILE" in message
    assert "--weights none" in message
