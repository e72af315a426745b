import shutil
from pathlib import Path

import numpy as np
import pytest

from pipelines import shard_images
from tests.support.datasets import pixels_of, write_dataset
from tests.support.images import distance, picture, saved
from tfrecord_kit.dataset.tfds_metadata import tfds_side_files
from tfrecord_kit.format.manifest import find_manifest

STORED = Path(__file__).parents[1] / "compatibility" / "format-3"


def open_with_tfds(folder):
    import tensorflow_datasets as tfds

    manifest = find_manifest(str(folder))
    for name, data in tfds_side_files(manifest).items():
        (folder / name).write_bytes(data)
    return tfds.builder_from_directory(str(folder))


def ids_in(builder, split):
    return sorted(example["id"].numpy().decode() for example in builder.as_dataset(split=split))


@pytest.mark.parametrize(
    ("encoding", "channels", "size"),
    [
        ("jpeg", 3, (16, 24)),
        ("png", 1, (16, 24)),
        ("mixed", 3, lambda n: (16 + n, 24)),
        ("raw", 3, (16, 24)),
        ("raw", 1, (16, 24)),
    ],
)
def test_tfds_reads_every_encoding(tmp_path, encoding, channels, size):
    write_dataset(tmp_path, {"train": [4]}, encoding=encoding, channels=channels, size=size)

    pairs = list(open_with_tfds(tmp_path).as_dataset(split="train", as_supervised=True))

    assert [int(label) for _, label in pairs] == [0, 1, 2, 0]
    for n, (image, _) in enumerate(pairs):
        expected = pixels_of(n, n % 3, size(n) if callable(size) else size, channels)
        assert image.dtype == np.uint8
        assert distance(image, expected) <= (0 if encoding in ("raw", "png") else 9)


def test_tfds_slices_across_empty_shards_and_joins_folds(tmp_path):
    write_dataset(tmp_path, {"fold0": [0, 3, 0, 17, 0], "fold1": [2]})

    builder = open_with_tfds(tmp_path)

    assert builder.info.splits["fold0"].num_examples == 20
    assert ids_in(builder, "fold0[:20%]") == [f"fold0/{n}" for n in range(4)]
    assert len(set(ids_in(builder, "fold0+fold1"))) == 22


def test_a_split_with_no_examples_leaves_the_others_readable(tmp_path):
    write_dataset(tmp_path, {"train": [3], "validation": [0]})

    builder = open_with_tfds(tmp_path)

    assert len(ids_in(builder, "all")) == 3
    assert len(list(builder.as_dataset()["train"])) == 3


def test_tfds_keeps_odd_class_names_in_order(tmp_path):
    classes = ("10", "2", "café, crème", "猫", '#"[*]\t\\n')

    builder = open_with_tfds(write_dataset(tmp_path, classes=5, stated={"classes": classes}))

    assert builder.info.features["label"].names == list(classes)


@pytest.mark.parametrize(
    ("names", "labels"),
    [
        (["train/cat/a.jpg", "train/dog/b.png", "test/c.jpg"], [-1, 0, 1]),
        (["a.jpg", "b.png"], [-1, -1]),
    ],
)
def test_tfds_opens_what_is_written_with_unlabelled_images_or_no_classes(tmp_path, names, labels):
    import tensorflow_datasets as tfds

    for n, path in enumerate(tmp_path / "in" / name for name in names):
        path.parent.mkdir(parents=True, exist_ok=True)
        pixels = picture(8, 8)[..., 0] // (n + 1)  # Copies would be left out.
        path.write_bytes(saved(pixels, "png" if path.suffix == ".png" else "jpeg"))

    shard_images(tmp_path / "in", tmp_path / "é [1]*")

    examples = list(tfds.builder_from_directory(tmp_path / "é [1]*").as_dataset(split="all"))
    assert sorted(int(example["label"]) for example in examples) == labels
    assert all(example["image"].shape == (8, 8, 3) for example in examples)


def test_tfds_reads_boxes_with_their_names(tmp_path):
    builder = open_with_tfds(shutil.copytree(STORED / "boxes", tmp_path / "boxes"))

    found = {e["image/filename"].numpy()[-5:]: e for e in builder.as_dataset(split="train")}

    full, names = found[b"0.png"], builder.info.features["image/object/class/label"].names
    assert [names[n] for n in full["image/object/class/label"]] == ["cat", "dog"]
    assert full["image/object/bbox/xmin"].numpy().tolist() == pytest.approx([0.1, 0.5])
    assert full["image/object/is_crowd"].numpy().tolist() == [True, False]
    assert found[b"1.png"]["image/object/bbox/xmin"].shape == (0,)


def test_tfds_reads_masks_as_class_numbers(tmp_path):
    builder = open_with_tfds(shutil.copytree(STORED / "masks", tmp_path / "masks"))

    pairs = list(builder.as_dataset(split="train", as_supervised=True).as_numpy_iterator())

    assert len(pairs) == 3
    for image, mask in pairs:
        np.testing.assert_array_equal(image[..., :1], mask * 100)
