"""`views=`: several pictures of each image, from one decoding."""

import io
from itertools import islice

import numpy as np
import pytest
from PIL import Image

from tests.support.datasets import encoded, pixels_of, write_dataset
from tfrecord_kit import Host, Shuffle, View, frameworks, open_dataset
from tfrecord_kit.augment import ExampleStep, NumpyStep, RandomApply, RandomResizedCrop
from tfrecord_kit.errors import OptionError
from tfrecord_kit.images.jpeg import decoder
from tfrecord_kit.reading.cropping import Cropping
from tfrecord_kit.reading.native import views as native_views

SMALL = RandomResizedCrop(area=(0.05, 0.2))
STEPS = ["random_resized_crop", "flip", RandomApply(["color_jitter", "blur"], 0.5)]
VIEWS = {"large": View(24, STEPS, count=2), "small": View((8, 12), [SMALL, "solarize"], count=3)}


def size_of(n):
    return 41 + 7 * (n % 5), 70 - 9 * (n % 3)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("views")
    write_dataset(folder, size=size_of)
    return open_dataset(folder)


def first(arrays, count=3):
    return list(islice(arrays, count))


def joined(batches):
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


@pytest.mark.parametrize(
    ("encoding", "channels", "size", "interpolation"),
    [
        ("jpeg", 3, size_of, "bilinear"),
        ("jpeg", 3, size_of, "bicubic"),
        ("jpeg", 1, size_of, "bilinear"),
        ("png", 3, size_of, "bicubic"),
        ("raw", 3, (40, 50), "bilinear"),
    ],
)
def test_each_view_is_pillows_resize_of_its_own_box(
    tmp_path, monkeypatch, encoding, channels, size, interpolation
):
    write_dataset(tmp_path, {"train": [12]}, size=size, encoding=encoding, channels=channels)
    data, drawn, crops = open_dataset(tmp_path), [], Cropping.crops

    def noting(self, *arguments):
        result = crops(self, *arguments)
        drawn.extend([result.boxes.copy()] if self.random_crop else [])
        return result

    monkeypatch.setattr(Cropping, "crops", noting)
    options = {"features": "id", "interpolation": interpolation, "parallelism": 1}
    views = {"pair": View((14, 18), SMALL, count=2)}
    (batch,) = first(data.train_arrays(batch_size=12, views=views, **options), 1)

    assert batch["pair"].shape == (12, 2, 14, 18, channels)
    assert len(np.unique(drawn[0], axis=0)) > 20
    for pair, name, boxes in zip(
        batch["pair"], batch["id"], drawn[0].reshape(-1, 2, 4), strict=True
    ):
        n = int(name.split(b"/")[1])
        pixels = pixels_of(n, n % 3, size(n) if callable(size) else size, channels)
        whole = Image.open(io.BytesIO(encoded(pixels, "jpeg" if encoding == "jpeg" else "png")))
        for view, (top, left, height, width) in zip(pair, boxes, strict=True):
            box, kind = (left, top, left + width, top + height), interpolation.upper()
            expected = np.atleast_3d(whole.resize((18, 14), getattr(Image, kind), box))
            np.testing.assert_allclose(view, expected.astype(int), atol=1)


def test_an_image_is_decoded_once_at_the_scale_that_its_finest_view_needs(tmp_path, monkeypatch):
    write_dataset(tmp_path, {"train": [4]}, size=(330, 400))
    data, scales, decode = open_dataset(tmp_path), [], decoder.decode

    def noting(data, jobs, *rest):
        scales.extend(jobs["scale"].tolist())
        return decode(data, jobs, *rest)

    (plain,) = data.eval_arrays("train", batch_size=4, image_size=64, features="image")
    monkeypatch.setattr(decoder, "decode", noting)
    monkeypatch.setattr(decoder, "is_loaded", lambda: True)
    views = {"fine": View(64), "coarse": View(8, count=5)}
    (batch,) = data.eval_arrays("train", batch_size=4, views=views)

    assert scales == [2] * 4
    np.testing.assert_allclose(batch["fine"][:, 0], plain["image"].astype(int), atol=1)


def test_views_follow_from_the_seed_and_the_step_alone(data, monkeypatch):
    options = {"batch_size": 8, "views": VIEWS, "features": "label", "shuffle": Shuffle(streams=2)}
    whole = first(data.train_arrays(**options), 7)

    monkeypatch.setattr(native_views, "_USUAL_BYTES", 1)
    monkeypatch.setattr(native_views, "_MOST_BYTES", 1)
    resumed = [
        first(data.train_arrays(start_step=4, host=Host(index=n, count=2), **options))
        for n in range(2)
    ]
    reseeded = first(data.train_arrays(seed=1, **options), 1)

    assert whole[0].keys() == {"large", "small", "label"}
    np.testing.assert_equal([joined(pair) for pair in zip(*resumed, strict=True)], whole[4:])
    assert len(np.unique(joined(whole + reseeded)["large"].reshape(128, -1), axis=0)) == 128


@pytest.mark.parametrize("cache", [None, "encoded"])
def test_evaluation_gives_each_example_the_same_views_on_any_host(data, cache):
    options = {"batch_size": 4, "views": VIEWS, "cache": cache}
    whole = joined(list(data.eval_arrays(**options)))

    shares = [data.eval_arrays(host=Host(index=n, count=2), **options) for n in range(2)]
    shared = joined([batch for share in shares for batch in share])

    np.testing.assert_equal(shared["large"][shared["weight"] > 0], whole["large"][:11])
    assert not whole["large"][11:].any()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_own_steps_run_in_their_place_and_before_the_floats_are_made(data, dtype):
    invert = NumpyStep(lambda images, seed: 255 - images)
    halve = ExampleStep(lambda example, seed: {"image": example["image"] // 2})
    options = {"batch_size": 4, "dtype": dtype, "normalize": (0.5, 0.25)}

    def pair(*steps, **options):
        views = {"pair": View(8, [SMALL, *steps], count=2)}
        return first(data.train_arrays(views=views, **options), 1)[0]["pair"]

    plain = pair(batch_size=4)
    changed = (255 - plain) // 2
    changed = np.where(changed >= 128, 255 - changed, changed)

    np.testing.assert_allclose(pair(**options), (plain / 255 - 0.5) * 4, atol=1e-5)
    np.testing.assert_allclose(
        pair(invert, halve, "solarize", **options), (changed / 255 - 0.5) * 4, atol=1e-5
    )


def test_tf_data_gives_the_same_views(data):
    pytest.importorskip("tensorflow")
    batches = data.train_batches(batch_size=4, views=VIEWS)

    assert batches.element_spec["small"].shape == (4, 3, 8, 12, 3)
    np.testing.assert_equal(
        first(batches.as_numpy_iterator()), first(data.train_arrays(batch_size=4, views=VIEWS))
    )
    assert len(list(data.eval_batches(batch_size=4, views=VIEWS))[-1]["small"]) == 3
    with pytest.raises(OptionError, match="views= needs the native engine"):
        data.train_batches(batch_size=4, views=VIEWS, engine="graph")


def test_jax_and_pytorch_get_the_same_views(data):
    pytest.importorskip("jax")
    pytest.importorskip("torch")
    options = {"batch_size": 8, "views": VIEWS}
    (expected,) = first(data.train_arrays(**options), 1)

    (in_jax,) = first(frameworks.to_jax(data.train_arrays(**options)), 1)
    (in_torch,) = first(frameworks.torch_loader(data.train_arrays(**options)), 1)

    np.testing.assert_equal(np.asarray(in_jax["small"]), expected["small"])
    np.testing.assert_equal(in_torch["small"].numpy(), np.moveaxis(expected["small"], -1, 2))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"views": {}}, "must be a dict"),
        ({"views": [View(8)]}, "must be a dict"),
        ({"views": {"label": View(8)}}, "Rename the view"),
        ({"features": ["image"]}, "add a View with no steps"),
        ({"augment": "flip"}, "Flip belongs in each View"),
        ({"image_size": 8}, "Leave out image_size"),
        ({"cache": "decoded"}, 'Use cache="encoded"'),
    ],
)
def test_options_that_cannot_go_with_views_are_refused(data, options, message):
    with pytest.raises(OptionError, match=message):
        data.train_arrays(batch_size=4, **{"views": VIEWS} | options)


@pytest.mark.parametrize("options", [{"augment": "mixup"}, {"augment": len}, {"count": 0}])
def test_a_view_refuses_what_it_cannot_do(options):
    with pytest.raises(OptionError, match=r"View|count"):
        View(8, **options)


def test_a_mixture_has_views_and_example_steps(tmp_path):
    for name in "ab":
        write_dataset(
            tmp_path / name, size=size_of, picture_of=lambda _, n, name=name: n + ord(name)
        )
    data = open_dataset({tmp_path / "a": 3, tmp_path / "b": 1})
    length = ExampleStep(lambda example, seed: {"length": len(example["id"])})
    options = {"batch_size": 8, "views": VIEWS, "features": "id", "augment": length}

    whole = first(data.train_arrays(**options), 4)

    np.testing.assert_equal(first(data.train_arrays(start_step=3, **options), 1), whole[3:])
    assert whole[0]["length"].tolist() == [*map(len, whole[0]["id"])]
