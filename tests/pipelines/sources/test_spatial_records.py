"""Boxes and masks through the packed sources, `shard records` and `export`."""

import io
import json

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from PIL import Image

import pipelines
from tests.support.archives import tar_bytes
from tests.support.cli import run, run_json
from tests.support.sharding import make_files, photo
from tfrecord_kit import open_dataset
from tfrecord_kit.checking.contents import placed_records
from tfrecord_kit.dataset.opening import open_stored
from tfrecord_kit.format.example import parse_features

CLASSES = ["sky", "road", "car"]
MASKS = [np.full((24, 24), n % 2, np.uint8) for n in range(4)]
for number, mask in enumerate(MASKS):
    mask[number : number + 8, :8], mask[-4:, -4:] = 2, 255


def png(pixels):
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, "png")
    return stream.getvalue()


def labels_by_image(dest, *names):
    data = open_dataset(dest)
    return {
        (split, example["image"].tobytes()): [
            np.round(1.0 * example[name], 2).tolist() for name in names
        ]
        for split in data.splits
        for example in data.examples(split)
    }


def every_record(dest):
    return [parse_features(r.payload) for s in open_stored(dest).shards for r in placed_records(s)]


def packed(folder, kind):
    if kind == "parquet":
        rows = [
            {"pixel_values": {"bytes": photo(n)}, "label": {"bytes": png(mask)}}
            for n, mask in enumerate(MASKS)
        ]
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), folder / "train.parquet")
        return folder / "train.parquet"
    files = {}
    for n, mask in enumerate(MASKS):
        files |= {f"{n}.jpg": photo(n), f"{n}.mask.png": png(mask)}
    (folder / "train.tar.gz").write_bytes(tar_bytes(files, "gz"))
    return folder / "train.tar.gz"


@pytest.mark.parametrize("kind", ["parquet", "webdataset"])
def test_a_second_image_is_the_mask(tmp_path, kind):
    shard, src = getattr(pipelines, f"shard_{kind}"), packed(tmp_path, kind)

    assert shard(src, tmp_path / "out", dry_run=True).task == "segmentation"
    shard(src, tmp_path / "out", classes=CLASSES)

    masks = labels_by_image(tmp_path / "out", "mask").values()
    assert sorted(masks) == sorted([mask.tolist()] for mask in MASKS)


def test_masks_survive_and_other_classes_become_ignored(tmp_path):
    first = tmp_path / "first"
    pipelines.shard_parquet(packed(tmp_path, "parquet"), first, classes=CLASSES)

    pipelines.shard_records(first, tmp_path / "second")
    pipelines.shard_records(first, tmp_path / "few", keep_classes=["road", "car"])
    run_json("export", first, tmp_path / "files")
    run_json("shard", "masks", tmp_path / "files", tmp_path / "third")

    masks = labels_by_image(first, "mask")
    for dest in ("second", "third"):
        assert labels_by_image(tmp_path / dest, "mask") == masks
        assert open_dataset(tmp_path / dest).classes == CLASSES
    table = np.array([255, 0, 1, *[255] * 253])
    assert labels_by_image(tmp_path / "few", "mask") == {
        image: table[np.array(mask, int)].tolist() for image, mask in masks.items()
    }


def test_boxes_survive_with_their_crowds_and_ids(tmp_path):
    objects = [(1, 7, [1.5, 2, 10, 5], 0), (1, 3, [0, 0, 24, 24], 1), (2, 7, [3, 4, 5, 6], 0)]
    keys = ("image_id", "category_id", "bbox", "iscrowd")
    coco = {
        "images": [
            {"id": n, "file_name": f"{n}.jpg", "height": 24, "width": 24} for n in (1, 2, 3)
        ],
        "annotations": [dict(zip(keys, each, strict=True)) for each in objects],
        "categories": [{"id": 3, "name": "sky"}, {"id": 7, "name": "car"}],
    }
    files = dict.fromkeys(f"val/{n}.jpg" for n in (1, 2, 3))
    captions = [{"image_id": 1, "caption": text} for text in ("A car", "The sky")]
    files["annotations/captions_val.json"] = json.dumps(
        coco | {"annotations": captions, "categories": []}
    ).encode()
    files["annotations/instances_val.json"] = json.dumps(coco).encode()
    first = tmp_path / "first"
    run_json("shard", "coco", make_files(tmp_path / "src", files), first)

    pipelines.shard_records(first, tmp_path / "second")
    pipelines.shard_records(first, tmp_path / "few", keep_classes=["sky"], resize=12)
    run_json("export", first, tmp_path / "files")
    run_json("shard", "coco", tmp_path / "files", tmp_path / "third")

    names = ("boxes", "labels", "crowd")
    for dest in (tmp_path / "second", tmp_path / "third"):
        assert labels_by_image(dest, *names) == labels_by_image(first, *names)
        assert open_dataset(dest).features["label"].source_ids == (3, 7)
        assert [b"A car", b"The sky"] in [r["caption"] for r in every_record(dest)]
    assert [*labels_by_image(tmp_path / "few", *names).values()] == [[[[0, 0, 12, 12]], [0], [1]]]
    assert "tfrk shard coco" in run("shard", "images", tmp_path / "files", tmp_path / "no").stderr
