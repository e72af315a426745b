import json

import pytest

from tests.support.datasets import write_dataset
from tests.support.tables import COLUMNS, make_table_dataset
from tfrecord_kit import TfrecordKitError
from tfrecord_kit.format.features import Column, FeatureKeys
from tfrecord_kit.format.manifest import decode_manifest, encode_manifest, find_manifest


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    return (write_dataset(tmp_path_factory.mktemp("data")) / "manifest.json").read_bytes()


def edited(stored, edit):
    keys = json.loads(stored)
    edit(keys)
    return decode_manifest(json.dumps(keys).encode(), "the/manifest.json")


def image(keys):
    return keys["features"]["image"]


def label(keys):
    return keys["features"]["label"]


def test_keys_that_a_later_release_adds_are_ignored(stored):
    def add_keys(keys):
        keys["later"] = keys["shards"][0]["later"] = {"anything": 1}

    assert encode_manifest(edited(stored, add_keys)) == stored


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda keys: keys.update(format_version=4), "version 4.*Upgrade"),
        (lambda keys: keys.pop("format_version"), "no valid format_version"),
        (lambda keys: keys.pop("shards"), "missing required field `shards`"),
        (lambda keys: keys["shards"].pop(), "aren't the sum"),
        (lambda keys: keys["shards"][0].update(name="../secret"), "not a plain file name"),
        (lambda keys: keys["shards"][0].update(folder="a/../.."), "not a plain file name"),
        (lambda keys: keys["index"].update(name="/etc/passwd"), "not a plain file name"),
        (lambda keys: keys["shards"][1].update(num_bytes="9"), r"shards\[1\].num_bytes"),
        (lambda keys: keys["shards"][1].update(num_bytes=2**70), "impossible size"),
        (lambda keys: image(keys).update(encoding="raw", size=None), "size is missing"),
        (lambda keys: image(keys).update(channels=True), "'image'.*channels"),
        (lambda keys: keys["features"].pop("image"), "no feature is named 'image'"),
        (lambda keys: label(keys).update(kind="text"), "'label' can't be of the kind 'text'"),
        (lambda keys: label(keys).update(kind="numbers"), "label has no targets"),
        (lambda keys: label(keys).update(kind="sound"), "kind 'sound'.*Upgrade"),
        (lambda keys: label(keys).update(classes=None), "classes are missing"),
        (lambda keys: keys["splits"]["train"].update(num_unlabelled=1), "class counts"),
        (lambda keys: label(keys)["classes"].reverse(), "was edited, as its checksum shows"),
    ],
)
def test_an_edit_is_refused_with_its_cause(stored, edit, message):
    with pytest.raises(TfrecordKitError, match=f"the/manifest.json: .*{message}"):
        edited(stored, edit)


def test_classes_can_be_renamed_on_purpose(stored):
    def rename(keys):
        label(keys)["classes"][0] = "daisy"
        del keys["checksum"]

    assert edited(stored, rename).classes[0] == "daisy"


@pytest.mark.parametrize(
    "data", [b"", b'{"format_version": 1, "na', b"[" * 100_000, b"\xff\x00\x80"], ids=len
)
def test_a_manifest_that_is_no_json_is_refused(data):
    with pytest.raises(TfrecordKitError, match="cut off or isn't JSON"):
        decode_manifest(data, "manifest.json")


@pytest.mark.parametrize("task", ["classification", "multilabel", "regression"])
def test_every_kind_of_feature_comes_back_as_it_was_written(tmp_path, task):
    columns = COLUMNS | {name: Column(key="x", dtype="text") for name in ("id", "column/id")}
    written = find_manifest(str(make_table_dataset(tmp_path, task))).with_columns(columns)

    manifest = decode_manifest(encode_manifest(written), "manifest.json")

    assert (manifest, manifest.task, manifest.columns) == (written, task, columns)
    assert manifest.keys == FeatureKeys()
