import json
from dataclasses import replace

import pytest

from tests.support.datasets import write_dataset
from tfrecord_kit import TfrecordKitError
from tfrecord_kit.format.features import Column
from tfrecord_kit.format.manifest import decode_manifest, encode_manifest


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    return (write_dataset(tmp_path_factory.mktemp("data")) / "manifest.json").read_bytes()


def edited(stored, edit):
    keys = json.loads(stored)
    edit(keys)
    return decode_manifest(json.dumps(keys).encode(), "the/manifest.json")


def test_keys_that_a_later_release_adds_are_ignored(stored):
    def add_keys(keys):
        keys["later"] = keys["shards"][0]["later"] = {"anything": 1}

    assert encode_manifest(edited(stored, add_keys)) == stored


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda keys: keys.update(format_version=3), "version 3.*Upgrade"),
        (lambda keys: keys.pop("format_version"), "no valid format_version"),
        (lambda keys: keys.pop("shards"), "shards is missing"),
        (lambda keys: keys["shards"].pop(), "aren't the sum"),
        (lambda keys: keys["shards"][0].update(name="../secret"), "not a plain file name"),
        (lambda keys: keys["shards"][0].update(folder="a/../.."), "not a plain file name"),
        (lambda keys: keys["index"].update(name="/etc/passwd"), "not a plain file name"),
        (lambda keys: keys["shards"][1].update(num_bytes="9"), r"shards\[1\].num_bytes can't be"),
        (lambda keys: keys.update(encoding="raw", image_size=None), "image_size is missing"),
        (lambda keys: keys.update(channels=True), "channels can't be"),
        (lambda keys: keys.update(task="multilabel"), "num_unlabelled .* fit the task"),
        (lambda keys: keys.update(targets=["age"]), "targets .* fit the task"),
        (lambda keys: keys["classes"].reverse(), "was edited, as its checksum shows"),
    ],
)
def test_an_edit_is_refused_with_its_cause(stored, edit, message):
    with pytest.raises(TfrecordKitError, match=f"the/manifest.json: .*{message}"):
        edited(stored, edit)


def test_classes_can_be_renamed_on_purpose(stored):
    def rename(keys):
        keys["classes"][0] = "daisy"
        del keys["checksum"]

    assert edited(stored, rename).classes[0] == "daisy"


@pytest.mark.parametrize(
    "data", [b"", b'{"format_version": 1, "na', b"[" * 100_000, b"\xff\x00\x80"], ids=len
)
def test_a_manifest_that_is_no_json_is_refused(data):
    with pytest.raises(TfrecordKitError, match="cut off or isn't JSON"):
        decode_manifest(data, "manifest.json")


def test_only_a_task_makes_a_manifest_format_2(stored):
    plain = decode_manifest(stored, "manifest.json")
    columns = {"sex": Column(key="sex", dtype="category", categories=("f", "m"))}
    splits = {name: replace(split, num_unlabelled=0) for name, split in plain.splits.items()}
    with_columns = replace(plain, columns=columns)
    with_tags = replace(plain, task="multilabel", splits=splits)

    for manifest, version in ((with_columns, 1), (with_tags, 2)):
        data = encode_manifest(manifest)
        assert json.loads(data)["format_version"] == version
        assert decode_manifest(data, "manifest.json") == manifest
    assert json.loads(encode_manifest(with_columns))["checksum"] == json.loads(stored)["checksum"]
    assert not any(key in stored for key in (b"task", b"columns", b"num_unlabelled"))
