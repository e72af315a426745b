import json
import zlib

import numpy as np
import pytest
import tensorflow_datasets as tfds

from tests.dataset.foreign.support import ENGINES, PIXELS, evaluated
from tests.support.checking import write_records
from tests.support.datasets import encoded
from tfrecord_kit import open_dataset

GREY = encoded(PIXELS[..., :1], "png")
IMAGE = {"shape": [None, None, 1], "dtype": "uint8", "encoding_format": "png"}
IMAGE_MESSAGE = {"shape": {"dimensions": ["-1", "-1", "1"]}, "dtype": "uint8"}


def old(name, content, **more):
    return {"type": f"tensorflow_datasets.core.features.{name}", "content": content, **more}


def old_features(image, label, **more):
    features = {
        "image": old("image_feature.Image", image, **more.get("of_image", {})),
        "label": old("class_label_feature.ClassLabel", label, **more.get("of_label", {})),
    }
    return old("features_dict.FeaturesDict", features)


def as_messages(spell):
    return old_features(
        spell(IMAGE_MESSAGE),
        spell({"numClasses": "3"}),
        of_image={"proto_cls": "tensorflow_datasets.ImageFeature"},
        of_label={"proto_cls": "tensorflow_datasets.ClassLabel"},
    )


def write_folder(folder, record, info=None, **files):
    write_records(folder / "pets-train.tfrecord-00000-of-00001", [record])
    splits = [{"name": "train", "shardLengths": ["1"]}]
    files["dataset_info"] = {"name": "pets", "version": "1.0.0", "splits": splits, **(info or {})}
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return folder


TODAY = tfds.features.FeaturesDict(
    {
        "image": tfds.features.Image(shape=(None, None, 1)),
        "label": tfds.features.ClassLabel(num_classes=3),
    }
)


@pytest.mark.parametrize(
    "features",
    [
        old_features(IMAGE, {"num_classes": 3}),
        as_messages(json.dumps),
        as_messages(dict),
        TODAY.to_json(),
    ],
    ids=["dictionaries", "messages as text", "messages", "to_json"],
)
def test_each_spelling_of_the_features_gives_what_tfds_reads(tmp_path, features):
    write_folder(tmp_path, {"image": GREY, "label": 1}, features=features)
    theirs = tfds.builder_from_directory(tmp_path).info.features

    data = open_dataset(tmp_path)

    assert (data.classes, data.channels) == (theirs["label"].names, theirs["image"].shape[-1])
    assert (data.classes, data.channels) == (["0", "1", "2"], 1)


SCHEMA = {"feature": [{"name": "image", "shape": {"dim": [{"size": "-1"}] * 2 + [{"size": "1"}]}}]}


@pytest.mark.parametrize("files", [{"image.image": IMAGE}, {"info": {"schema": SCHEMA}}], ids=str)
def test_a_folder_from_before_features_json_gives_its_channels_and_names(tmp_path, files):
    write_folder(tmp_path, {"image": GREY, "label": 1}, **files)
    (tmp_path / "label.labels.txt").write_text("cat\ndog\n")

    data = open_dataset(tmp_path)

    assert (data.classes, data.channels) == (["cat", "dog"], 1)


@pytest.mark.parametrize("is_nested", [False, True])
def test_the_supervised_keys_are_found_with_slashes_in_them(tmp_path, is_nested):
    scan, kind = tfds.features.Image(shape=(24, 32, 1)), tfds.features.ClassLabel(names=["a", "b"])
    flat = {"pet/scan": scan, "pet/kind": kind}
    features = {"pet": {"scan": scan, "kind": kind}} if is_nested else flat
    tfds.features.FeaturesDict(features).save_config(tmp_path)
    supervised = {"supervisedKeys": {"input": "pet/scan", "output": "pet/kind"}}

    data = open_dataset(write_folder(tmp_path, {"pet/scan": GREY, "pet/kind": 1}, supervised))

    assert (data.classes, data.channels, data.examples()[0]["label"]) == (["a", "b"], 1, 1)


@pytest.mark.filterwarnings("ignore:The raw pixels")
@pytest.mark.parametrize(
    ("encoding", "stored"),
    [("none", PIXELS.ravel().tolist()), ("zlib", zlib.compress(PIXELS.tobytes()))],
    ids=["list", "zlib"],
)
def test_a_tensor_feature_gives_its_shape(tmp_path, encoding, stored):
    image = tfds.features.Tensor(shape=PIXELS.shape, dtype=np.uint8, encoding=encoding)
    tfds.features.FeaturesDict({"image": image}).save_config(tmp_path)

    data = open_dataset(write_folder(tmp_path, {"image": stored}), label_key="")

    for engine in ENGINES:
        np.testing.assert_array_equal(evaluated(data, engine)[0], [PIXELS])
