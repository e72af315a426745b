import base64
import json
import warnings

import numpy as np
import pytest
import tensorflow as tf

from tests.dataset.foreign.support import ENGINES, PIXELS, SIZE, error_of, evaluated, folder_of
from tests.support.checking import damage_record, refusal, verdict, write_records
from tests.support.cli import run, run_json
from tests.support.datasets import encoded
from tests.support.reading import take
from tfrecord_kit import TfrecordKitError, open_dataset
from tfrecord_kit.format.manifest import find_manifest

pytestmark = pytest.mark.filterwarnings("ignore:The .*pixels in")

PNG, RAW, CHW = encoded(PIXELS, "png"), PIXELS.tobytes(), PIXELS.transpose(2, 0, 1)
GREY, FLOATS = PIXELS[..., :1], (PIXELS / 255).astype("float32")
OPAQUE = np.dstack([PIXELS, np.full_like(GREY, 255)])


def tensor(values):
    return tf.io.serialize_tensor(values).numpy()


SAY_THEIR_SHAPE = {
    "raw": ({"image_raw": RAW, **SIZE, "depth": 3}, PIXELS),
    "raw from PyTorch": ({"image": CHW.tobytes(), **SIZE}, PIXELS),
    "grey as RGB": ({"image": GREY.repeat(3, 2).tobytes(), **SIZE}, GREY.repeat(3, 2)),
    "12 bits": ({"image": np.rint(PIXELS * (4095 / 255)).astype("u2").tobytes(), **SIZE}, PIXELS),
    "raw grey": ({"image": GREY.tobytes(), "image/height": 24, "image/width": 32}, GREY),
    "raw of 8 bits": ({"image": RAW, **SIZE, "depth": 8}, PIXELS),
    "raw with alpha": ({"image": OPAQUE.tobytes(), **SIZE}, PIXELS),
    "raw with a shape": ({"image": CHW.tobytes(), "shape": [3, 24, 32]}, PIXELS),
    "float32": ({"image": FLOATS.tobytes(), **SIZE}, PIXELS),
    "float32 grey": ({"image": FLOATS[..., 0].tobytes(), **SIZE}, GREY),
    "float64 to 255": ({"image": PIXELS.astype(float).tobytes(), **SIZE}, PIXELS),
    "uint16": ({"image": (PIXELS.astype("uint16") * 257).tobytes(), **SIZE}, PIXELS),
    "float16": ({"image": FLOATS.astype("f2").tobytes(), **SIZE}, PIXELS),
    "float16 to 255": ({"image": PIXELS.astype("f2").tobytes(), **SIZE}, PIXELS),
    "float16 from -1": ({"image": (FLOATS * 2 - 1).astype("f2").tobytes(), **SIZE}, PIXELS),
    "14 bits": ({"image": np.rint(PIXELS * (16383 / 255)).astype("u2").tobytes(), **SIZE}, PIXELS),
    "float list": ({"image": (FLOATS * 2 - 1).ravel().tolist(), **SIZE}, PIXELS),
    "int64 list": ({"image": PIXELS.ravel().tolist(), **SIZE}, PIXELS),
    "tensor": ({"image": tensor(PIXELS)}, PIXELS),
    "tensor from PyTorch": ({"image": tensor(FLOATS.transpose(2, 0, 1)[None])}, PIXELS),
    "tensor of a file": ({"image": tensor(PNG)}, PIXELS),
    "base64": ({"image": base64.urlsafe_b64encode(RAW), **SIZE}, PIXELS),
    "base64 of a file": ({"image": b"data:image/png;base64," + base64.encodebytes(PNG)}, PIXELS),
}


def assert_reads(folder, expected):
    data = open_dataset(folder)
    for engine in ENGINES:
        np.testing.assert_array_equal(evaluated(data, engine)[0], [expected] * 2)
    np.testing.assert_array_equal(data.examples()[1]["image"], expected)


@pytest.mark.parametrize("kind", SAY_THEIR_SHAPE)
def test_pixels_that_say_their_shape_read_exactly_before_and_after_adopting(tmp_path, kind):
    record, expected = SAY_THEIR_SHAPE[kind]
    folder_of(tmp_path, [record] * 2)

    assert_reads(tmp_path, expected)
    run_json("adopt", tmp_path)

    assert_reads(tmp_path, expected)
    assert verdict(tmp_path, "--decode")["ok"]
    is_like_ours = kind in ("raw", "raw grey", "grey as RGB", "raw of 8 bits")
    assert (find_manifest(str(tmp_path)).image.packing is None) == is_like_ours


@pytest.mark.parametrize(("black", "step"), [(-1024, 8), (-32768, 257)])
def test_signed_pixels_are_refused_until_their_range_is_given(tmp_path, black, step):
    folder_of(
        tmp_path, [{"image": (GREY * np.int32(step) + black).astype("i2").tobytes(), **SIZE}] * 2
    )

    with pytest.raises(TfrecordKitError, match=r"run from -.*--pixel-range"):
        open_dataset(tmp_path)
    run_json("adopt", tmp_path, f"--pixel-range={black},{black + 255 * step}")

    assert_reads(tmp_path, GREY)


def test_each_record_has_its_own_size_even_where_the_lengths_agree(tmp_path):
    upright = np.ascontiguousarray(PIXELS.transpose(1, 0, 2))
    last = {"image": upright.tobytes(), "height": 32, "width": 24}
    run_json("adopt", folder_of(tmp_path, [{"image": RAW, **SIZE}] * 40 + [last]))
    data = open_dataset(tmp_path)

    for engine in ENGINES:
        images, _ = evaluated(data, engine, batch_size=41, image_size=24)
        np.testing.assert_array_equal(images[[0, -1]], [PIXELS[:, 4:28], upright[4:28]])
    assert take(data.train_batches(batch_size=4, image_size=8), 1)[0][0].shape == (4, 8, 8, 3)


def test_pixels_with_no_shape_are_sent_to_adopt_which_takes_one(tmp_path):
    folder_of(tmp_path, [{"image": FLOATS.ravel().tolist()}] * 2)

    with pytest.raises(TfrecordKitError, match=r"list of numbers.*tfrk adopt --shape"):
        open_dataset(tmp_path)
    assert verdict(tmp_path)["ok"]
    assert "an image of 24x30x3" in refusal("adopt", tmp_path, "--shape", "24x30x3")
    assert "channels come last" in refusal("adopt", tmp_path, "--shape", "3x24x32", status=2)
    run_json("adopt", tmp_path, "--shape", "24x32x3")

    assert_reads(tmp_path, PIXELS)


def test_pixels_that_do_not_show_their_order_are_refused_until_it_is_given(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (24, 32, 3), "uint8")
    folder_of(tmp_path, [{"image": noise.tobytes(), **SIZE}] * 2)

    with pytest.raises(TfrecordKitError, match=r"HWC or CHW.*--channels-last"):
        open_dataset(tmp_path)
    run_json("adopt", tmp_path, "--channels-last")
    assert_reads(tmp_path, noise)
    run_json("adopt", tmp_path, "--channels-first")
    assert_reads(tmp_path, noise.reshape(3, 24, 32).transpose(1, 2, 0))


def test_standardised_pixels_are_refused_until_their_range_is_given(tmp_path):
    folder_of(tmp_path, [{"image": tensor(FLOATS * 5 - 2)}] * 2)

    assert "from -2 to 2.86" in refusal("adopt", tmp_path)
    run_json("adopt", tmp_path, "--pixel-range", "-2,3")

    assert_reads(tmp_path, PIXELS)


def test_an_empty_image_is_no_image_of_depth_0(tmp_path):
    folder_of(tmp_path, [{"image": b"", **SIZE, "depth": 0}])

    assert "It holds 0 bytes" in refusal("adopt", tmp_path)


def test_a_shape_is_refused_for_image_files(tmp_path):
    folder_of(tmp_path, [{"image": PNG}])

    assert "holds image files" in refusal("adopt", tmp_path, "--shape", "24x32", status=2)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("image", "fault"),
    [
        (FLOATS * 255, "has pixel values from 0 to 248, outside 0 to 1"),
        (FLOATS * np.nan, "has pixel values from nan"),
        (FLOATS[1:], "has 8,832 bytes of pixels, not 9,216"),
    ],
    ids=["bright", "nan", "short"],
)
def test_a_late_record_that_does_not_fit_is_named(tmp_path, engine, image, fault):
    records = [{"image": pixels.tobytes(), **SIZE} for pixels in [FLOATS] * 40 + [image]]
    data = open_dataset(folder_of(tmp_path, records))

    with pytest.raises(tf.errors.OpError) as caught:
        evaluated(data, engine, batch_size=41)

    assert "record 40 at byte" in str(data.explain(caught.value))
    assert fault in str(data.explain(caught.value))
    assert fault in verdict(tmp_path)["problems"][0]["reason"]


@pytest.mark.parametrize(
    "options",
    [{"augment": ["random_resized_crop", "flip"]}, {"cache": "decoded", "start_step": 1}],
    ids=["cropped", "cached"],
)
def test_both_engines_train_alike_on_packed_pixels_and_text_labels(tmp_path, options):
    records = [{"image": tensor(FLOATS * n / 6), "label": b"%d" % n} for n in range(1, 7)]
    run_json("adopt", folder_of(tmp_path, records))
    data = open_dataset(tmp_path)

    graph, native = (
        take(data.train_batches(batch_size=6, engine=engine, **options), 1)[0] for engine in ENGINES
    )

    assert error_of(graph[0], native[0]) < 2
    assert graph[1].tolist() == native[1].tolist() != sorted(native[1])


def test_a_repaired_copy_is_read_as_its_original_was(tmp_path):
    folder = folder_of(tmp_path / "in", [{"image": CHW.tobytes(), "label": b"cat"}] * 3)
    run_json("adopt", folder, "--shape", "24x32x3", "--channels-first")
    damage_record(folder / "train.tfrec", 0)

    assert run_json("repair", folder, tmp_path / "out")["kept"] == 2

    assert_reads(tmp_path / "out", PIXELS)


def test_only_datasets_that_are_packed_alike_are_joined(tmp_path):
    for name, pixels in {"a": FLOATS, "b": FLOATS, "c": PIXELS}.items():
        run_json(
            "adopt", folder_of(tmp_path / name, [{"image": tensor(pixels), "id": name.encode()}])
        )

    assert_reads([tmp_path / "a", tmp_path / "b"], PIXELS)
    with pytest.raises(TfrecordKitError, match=r"can't be joined.*float32.*uint8"):
        open_dataset([tmp_path / "a", tmp_path / "c"])


def test_packed_records_are_profiled_and_what_the_reader_assumed_is_in_the_json(tmp_path, brief):
    folder_of(tmp_path, [{"image": OPAQUE.tobytes(), "label": b"cat", **SIZE}] * 8)

    with warnings.catch_warnings(action="always", category=UserWarning):
        result = run("profile", tmp_path, "--engine", "native", "--seconds", 900, "--json")

    (channels,) = json.loads(result.stdout)["warnings"]
    assert "4 channels" in channels
    assert f"Warning: {channels}" in result.stderr


def test_a_split_that_would_be_black_on_anothers_scale_is_refused(tmp_path):
    folder_of(tmp_path, [{"image": tensor(FLOATS * 255)}] * 2)
    val = write_records(tmp_path / "val.tfrec", [{"image": tensor(FLOATS)}] * 2)

    with pytest.raises(TfrecordKitError, match=r"0 to 255, .* would be black"):
        open_dataset(tmp_path)
    np.testing.assert_array_equal(open_dataset(val).examples("validation")[0]["image"], PIXELS)
