import numpy as np

from tests.support.annotated import BOX, voc_files
from tests.support.archives import zip_bytes
from tests.support.cli import run_json
from tfrecord_kit import open_dataset


def test_the_transform_leads_back_through_the_writers_resizing(tmp_path):
    (tmp_path / "in.zip").write_bytes(zip_bytes(voc_files()))
    run_json("shard", "voc", tmp_path / "in.zip", tmp_path / "out", "--resize", 32)
    options = {"batch_size": 1, "image_size": 48, "features": ["label", "transform"]}

    (batch,) = open_dataset(tmp_path / "out").eval_arrays(**options)

    corners = np.c_[batch["label"]["boxes"][0, 0].reshape(2, 2), [1, 1]]
    assert np.allclose((corners @ np.linalg.inv(batch["transform"][0]).T)[:, :2].ravel(), BOX)
