import shutil
import socket
import subprocess
import sys

import numpy as np
import pytest
import tensorflow_datasets as tfds

from pipelines import shard_tfds
from tests.support.cli import run, run_json
from tests.support.images import picture
from tests.support.sharding import pretend_release
from tests.support.sources import stored_examples
from tfrecord_kit.errors import DataError, OptionError
from tfrecord_kit.images import decode_pixels

CLASSES = ("zebra", "ant", "moth")
Features = tfds.features


class TinyAnimals(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        features = {
            "photo": Features.Image(),
            "negative": Features.Image(),
            "outline": Features.Image(shape=(8, 12, 1)),
            "arrays": {
                encoding: Features.Tensor(shape=(8, 12, 3), dtype=np.uint8, encoding=encoding)
                for encoding in ("none", "bytes", "zlib")
            },
            "kind": Features.ClassLabel(names=CLASSES),
            "legs": np.int64,
            "number": np.int64,
        }
        return tfds.core.DatasetInfo(
            builder=self,
            features=Features.FeaturesDict(features),
            supervised_keys=("photo", "kind"),
        )

    def _split_generators(self, dl_manager):
        return {
            "train": self._generate_examples(range(9)),
            "test": self._generate_examples([9, 10]),
        }

    def _generate_examples(self, numbers):
        for n in numbers:
            pixels = picture(8, 12, seed=n)
            yield (
                n,
                {
                    "photo": pixels,
                    "negative": ~pixels,
                    "outline": pixels[..., :1],
                    "arrays": dict.fromkeys(("none", "bytes", "zlib"), pixels),
                    "kind": n % 3 if n < 9 else -1,
                    "legs": (10, 4)[n % 2],
                    "number": n,
                },
            )


class TinyWords(TinyAnimals):
    def _info(self):
        return tfds.core.DatasetInfo(
            builder=self, features=Features.FeaturesDict({"text": np.str_})
        )


class TinyBroken(TinyAnimals):
    def _split_generators(self, dl_manager):
        raise FileNotFoundError("Put animals.zip in the manual folder.")


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    look_up = socket.getaddrinfo

    def guarded(host, *args, **options):
        assert host in ("127.0.0.1", "localhost"), f"{host} must not be contacted"
        return look_up(host, *args, **options)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)


def prepare(data_dir, **options):
    builder = TinyAnimals(data_dir=data_dir, **options)
    config = tfds.download.DownloadConfig(try_download_gcs=False, num_shards=2)
    builder.download_and_prepare(download_config=config)
    return builder


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    return prepare(tmp_path_factory.mktemp("tfds"))


@pytest.fixture(scope="module")
def numbers(prepared):
    """Each example's number by its id, which is its position as TFDS counts it."""
    config = tfds.ReadConfig(interleave_cycle_length=1)
    return {
        f"{split}/{position}": int(example["number"])
        for split in ("train", "test")
        for position, example in enumerate(prepared.as_dataset(split, read_config=config))
    }


def assert_holds_the_animals(dest, numbers):
    manifest, examples = stored_examples(dest)
    assert (manifest.name, manifest.classes) == ("tiny_animals", CLASSES)
    assert examples.keys() == numbers.keys()
    for id, n in numbers.items():
        assert np.array_equal(decode_pixels(examples[id][0]), picture(8, 12, seed=n))
        assert examples[id][1] == (n % 3 if n < 9 else -1)


def test_a_dataset_is_prepared_if_need_be_and_then_sharded(tmp_path, numbers):
    summary = run_json("shard", "tfds", "tiny_animals", tmp_path / "out", "--data-dir", tmp_path)

    assert summary["written"] == 11
    assert_holds_the_animals(tmp_path / "out", numbers)


def test_a_prepared_dataset_needs_neither_its_code_nor_tensorflow(tmp_path, prepared, numbers):
    script = """
from importlib.machinery import PathFinder
find = PathFinder.find_spec
PathFinder.find_spec = lambda name, *rest: None if name == "tensorflow" else find(name, *rest)
from tfrecord_kit.cli.main import main
main()"""
    arguments = ["shard", "tfds", "tiny_animals", tmp_path, "--data-dir", prepared.data_dir_root]

    result = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True)

    assert result.returncode == 0, result.stderr
    assert_holds_the_animals(tmp_path, numbers)


def test_array_record_files_are_read_too(tmp_path, numbers):
    pytest.importorskip("array_record")
    builder = prepare(tmp_path, file_format="array_record")

    shard_tfds(builder.data_dir, tmp_path / "out")

    assert_holds_the_animals(tmp_path / "out", numbers)


@pytest.mark.parametrize(
    ("image_key", "channels"),
    [("outline", 1), ("arrays/none", 3), ("arrays/bytes", 3), ("arrays/zlib", 3)],
)
def test_other_features_can_be_chosen(tmp_path, prepared, numbers, image_key, channels):
    keys = {"image_key": image_key, "label_key": "legs"}
    summary = shard_tfds(prepared.data_dir, tmp_path, encoding="raw", **keys)

    assert "'photo'" in next(text for text in summary.warnings if "are left out" in text)

    manifest, examples = stored_examples(tmp_path)
    assert (manifest.image.channels, manifest.classes) == (channels, ("4", "10"))
    assert examples == {
        id: (picture(8, 12, seed=n)[..., :channels].tobytes(), 1 - n % 2)
        for id, n in numbers.items()
    }


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("no_such_animals", [], "knows no such dataset"),
        ("someone:animals", [], "community dataset"),
        ("./nowhere", [], "has no dataset_info.json"),
        ("tiny_words", [], "none of its features (text) is one image"),
        ("tiny_broken", [], "Put animals.zip in the manual folder"),
        ("tiny_animals", ["--dry-run"], "hasn't prepared tiny_animals"),
    ],
)
def test_a_dataset_that_cannot_be_had_gets_a_clear_error(tmp_path, name, options, message):
    result = run("shard", "tfds", name, tmp_path / "out", "--data-dir", tmp_path, *options)

    assert result.exit_code == 1
    assert message in result.stderr
    assert not (tmp_path / "out").exists()


def test_a_wrong_key_is_answered_with_the_right_ones(tmp_path, prepared):
    with pytest.raises(OptionError, match="--label-key: kind or legs or number"):
        shard_tfds(prepared.data_dir, tmp_path, label_key="photo")


@pytest.mark.parametrize(("length", "message"), [(0, r"has 0 of its \d"), (100, "is cut off")])
def test_a_damaged_shard_of_the_source_fails_the_job(tmp_path, prepared, length, message):
    copy = shutil.copytree(prepared.data_dir, tmp_path / "copy")
    shard = next(copy.glob("*train*-00001-*"))
    shard.write_bytes(shard.read_bytes()[:length])

    with pytest.raises(DataError, match=f"{shard.name}: .*{message}"):
        shard_tfds(copy, tmp_path / "out")


def test_another_image_key_is_another_job(prepared, tmp_path, monkeypatch):
    def shard(image_key, **options):
        return shard_tfds(prepared.data_dir, tmp_path, image_key=image_key, **options)

    with monkeypatch.context() as patch:
        pretend_release(patch, "earlier")
        shard("photo")

    assert shard("photo").unchanged
    assert shard(None).unchanged
    with pytest.raises(DataError, match="other inputs or options"):
        shard("negative")
    with pytest.raises(DataError, match="other inputs or options"):
        shard("photo", label_key="legs")
    old = stored_examples(tmp_path)[1]

    assert not shard("negative", overwrite=True).unchanged
    for id, (image, _) in stored_examples(tmp_path)[1].items():
        assert np.array_equal(decode_pixels(image), ~decode_pixels(old[id][0]))
