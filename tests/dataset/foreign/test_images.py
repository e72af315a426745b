"""Whatever `tfrk shard` would store rightly is read rightly from a record too."""

import io
import json
import warnings
from contextlib import suppress

import numpy as np
import pytest
from PIL import Image

from tests.dataset.foreign.support import PIXELS, error_of, evaluated, folder_of
from tests.support.checking import verdict
from tests.support.cli import run_json
from tfrecord_kit import TfrecordKitError, open_dataset
from tfrecord_kit.format.manifest import find_manifest
from tfrecord_kit.images import RejectedImage, decode_pixels


def saved(pixels, kind, mode=None, orientation=None):
    image, stream, exif = Image.fromarray(np.ascontiguousarray(pixels)), io.BytesIO(), Image.Exif()
    exif[274] = orientation or 1
    options = {"exif": exif} if orientation else {}
    (image.convert(mode) if mode else image).save(stream, kind, **options)
    return stream.getvalue()


PLAIN = saved(PIXELS, "png")
SPECIAL = {
    "upside down": saved(PIXELS[::-1, ::-1], "jpeg", orientation=3),
    "on its side": saved(np.rot90(PIXELS), "jpeg", orientation=6),
    "turned PNG": saved(np.rot90(PIXELS), "png", orientation=6),
    "transparent": saved(np.dstack([PIXELS, PIXELS[..., 0]]), "png"),
    "palette BMP": saved(PIXELS, "bmp", "P"),
    "1-bit BMP": saved(PIXELS, "bmp", "1"),
    "GIF": saved(PIXELS, "gif"),
    "TIFF": saved(PIXELS, "tiff"),
    "WebP": saved(PIXELS, "webp"),
    "no end marker": saved(PIXELS, "jpeg")[:-2],
}


def with_images(folder, images):
    return folder_of(folder, [{"image": image} for image in images])


@pytest.mark.parametrize("kind", SPECIAL)
def test_a_special_image_in_the_sample_selects_the_engine_that_reads_it(tmp_path, kind):
    with_images(tmp_path, [PLAIN, SPECIAL[kind]])

    loose = evaluated(open_dataset(tmp_path), None)[0]
    (warning,) = verdict(tmp_path, "--decode")["warnings"]
    assert warning in run_json("adopt", tmp_path)["warnings"]
    adopted = evaluated(open_dataset(tmp_path), None)[0]

    np.testing.assert_array_equal(loose, [PIXELS, decode_pixels(SPECIAL[kind])])
    np.testing.assert_array_equal(adopted, loose)
    assert "graph engine" in warning
    assert "record 1 at" in warning
    assert find_manifest(str(tmp_path)).image.special_images
    assert verdict(tmp_path, "--decode")["ok"]


def test_a_turned_photo_is_cropped_and_shrunk_as_it_is_seen(tmp_path):
    large = PIXELS.repeat(8, axis=0).repeat(8, axis=1)
    with_images(tmp_path, [saved(large, "jpeg"), saved(np.rot90(large), "jpeg", orientation=6)])

    ((images, _, _),) = open_dataset(tmp_path).eval_arrays("train", batch_size=2, image_size=40)

    assert error_of(images[1], images[0]) < 2


def test_a_special_image_past_the_sample_counts_once_adopted_and_when_joined(tmp_path):
    run_json("adopt", with_images(tmp_path / "a", [PLAIN] * 40 + [SPECIAL["TIFF"]]))
    run_json("adopt", with_images(tmp_path / "b", [PLAIN]))

    for where in (tmp_path / "a", [tmp_path / "a", tmp_path / "b"]):
        images, _ = evaluated(open_dataset(where), None, batch_size=41)
        np.testing.assert_array_equal(images[-1], PIXELS)


def test_where_graph_must_run_it_refuses_them(tmp_path):
    data = open_dataset(with_images(tmp_path, [SPECIAL["upside down"]]))

    with pytest.raises(TfrecordKitError, match=r"turned photos.*Leave the choice"):
        data.eval_batches("train", batch_size=1, engine="graph")
    with pytest.raises(TfrecordKitError, match=r"turned photos.*is a TensorFlow step"):
        data.train_batches(batch_size=1, augment=[lambda images, seed: images])


def test_images_that_tensorflow_reads_rightly_stay_on_graph(tmp_path):
    images = [saved(PIXELS, "png", mode) for mode in ("RGBA", "P", "1", "LA")]
    images += [saved(PIXELS, "jpeg", orientation=1), saved(PIXELS, "jpeg", "CMYK")]
    with_images(tmp_path, images)

    with warnings.catch_warnings(action="error", category=UserWarning):
        seen, _ = evaluated(open_dataset(tmp_path), "graph", batch_size=6)

    assert error_of(seen, [*map(decode_pixels, images)]) < 0.5
    assert run_json("adopt", tmp_path)["warnings"] == []
    assert find_manifest(str(tmp_path)).image.all_plain


@pytest.mark.parametrize("plain_ones", [1, 40])
def test_what_the_first_release_adopted_is_read_upright(tmp_path, plain_ones):
    turned = saved(PIXELS[::-1, ::-1], "png", orientation=3)
    run_json("adopt", with_images(tmp_path, [PLAIN] * plain_ones + [turned]))
    keys = json.loads((tmp_path / "manifest.json").read_text()) | {"format_version": 1}
    keys |= {"encoding": "png", "channels": 3, "image_size": PIXELS.shape[:2]}
    keys |= {"keys": {"image": "image", "label": "label", "id": None}}
    keys["classes"] = keys.pop("features")["label"]["classes"]
    del keys["checksum"]
    (tmp_path / "manifest.json").write_text(json.dumps(keys))

    engine = None if plain_ones == 1 else "native"  # Past the sample, it must be asked for.
    images, _ = evaluated(open_dataset(tmp_path), engine, batch_size=41)

    np.testing.assert_array_equal(images[-1], PIXELS)
    assert verdict(tmp_path, "--decode")["ok"]


def test_real_files_of_every_kind_read_as_sharding_would_store_them(tmp_path, shared_data):
    files = {}
    for path in sorted((shared_data / "formats").rglob("*.*")):
        with suppress(RejectedImage):
            files[path] = decode_pixels(path.read_bytes())
    data = open_dataset(with_images(tmp_path, [path.read_bytes() for path in files]))

    examples = zip(files.items(), data.examples(), strict=True)
    wrong = [p.name for (p, pixels), seen in examples if error_of(seen["image"], pixels) > 1]

    assert len(files) > 190
    assert wrong == []
