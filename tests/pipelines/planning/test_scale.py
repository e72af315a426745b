"""A dataset's deep images share one scale, which is found from them all and which updates keep."""

import json

import numpy as np
import pytest

from pipelines import shard_images
from tests.support.images import saved
from tests.support.sharding import make_files, manifest_of, stored_records
from tfrecord_kit.errors import DataError, OptionError
from tfrecord_kit.images import decode_pixels


def scan(greatest):
    return saved(np.linspace(0, greatest, 256).reshape(16, 16).astype(np.uint16), "png")


def brightest(out):
    return {r["id"].decode(): decode_pixels(r["image"]).max() for _, r in stored_records(out)}


def test_the_scale_is_found_from_every_image_and_an_update_keeps_it(tmp_path):
    dim = {f"a/{n}.png": scan(1000 + n) for n in range(20)}
    src, out = make_files(tmp_path / "scans", dim | {"b/1.png": scan(4095)}), tmp_path / "out"

    assert shard_images(src, out).warnings == ()
    assert manifest_of(out).value_range == (0, 4095)

    make_files(src, {"a/new.png": scan(819)})
    shard_images(src, out, update=True)
    assert [brightest(out)[id] for id in ("a/0.png", "a/new.png", "b/1.png")] == [62, 51, 255]

    make_files(src, {"b/2.png": scan(5000)})
    with pytest.raises(DataError, match=r"b/2.png: .* 0 to 5000.* add --value-range 0,4095"):
        shard_images(src, out, update=True)
    with pytest.raises(OptionError, match="written with --value-range 0,4095"):
        shard_images(src, out, update=True, value_range="0,5000")
    shard_images(src, out, update=True, value_range="0,4095")
    assert (brightest(out)["b/2.png"], manifest_of(out).value_range) == (255, (0, 4095))


@pytest.mark.parametrize(("is_recorded", "level"), [(True, 255), (False, 16)])
def test_the_first_deep_image_sets_the_scale_unless_an_earlier_release_had_none(
    tmp_path, is_recorded, level
):
    src = make_files(tmp_path / "scans", {"a/1.png": saved(np.eye(8, dtype=np.uint8), "png")})
    shard_images(src, out := tmp_path / "out")
    if not is_recorded:
        keys = json.loads((out / "manifest.json").read_text())
        del keys["value_range"]
        (out / "manifest.json").write_text(json.dumps(keys))

    shard_images(make_files(src, {"a/2.png": scan(4095)}), out, update=True)

    assert brightest(out)["a/2.png"] == level


def test_a_scale_that_would_leave_most_images_black_stops_the_job(tmp_path):
    files = {"a/1.png": scan(4000), "a/2.png": scan(4095), "b/1.png": scan(65535)}
    src, out = make_files(tmp_path / "scans", files), tmp_path / "out"

    with pytest.raises(DataError, match=r"scans: .* 16 of 256 levels.* --value-range"):
        shard_images(src, out)
    shard_images(src, out, value_range=(0, 4095))

    assert brightest(out) == {"a/1.png": 249, "a/2.png": 255, "b/1.png": 255}
