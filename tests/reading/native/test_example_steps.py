"""`ExampleStep`: a user's function that sees a whole example."""

import pickle
from itertools import count, islice

import numpy as np
import pytest

from tests.reading.native.test_following import CLASSES, around, objects, scene, write
from tests.support.tables import ROWS, make_table_dataset
from tfrecord_kit import Host, Shuffle, View, open_dataset
from tfrecord_kit.augment import ExampleStep
from tfrecord_kit.errors import OptionError
from tfrecord_kit.format.features import Boxes, Mask, MaskFile


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return open_dataset(make_table_dataset(tmp_path_factory.mktemp("table"), "classification"))


def tokens_of(text):
    return [ord(letter) for letter in text.ljust(6)[-6:]]


def tokenise(example, seed):
    noise = np.random.default_rng(seed).random(2, np.float32)
    return example | {"tokens": tokens_of(example["id"]), "noise": noise, "loud": "É"}


TOKENISE = ExampleStep(tokenise)


def first(arrays):
    return next(iter(arrays))


def test_a_step_sees_features_that_the_batch_leaves_out(data):
    ids = first(data.train_arrays(batch_size=8, features="id"))["id"]

    arrays = data.train_arrays(batch_size=8, features=["tokens"], augment=TOKENISE)
    batch = first(pickle.loads(pickle.dumps(arrays)))

    assert batch.keys() == {"tokens", "noise", "loud"}
    assert batch["tokens"].tolist() == [tokens_of(name.decode()) for name in ids]
    assert batch["loud"].tolist() == ["É".encode()] * 8


@pytest.mark.parametrize("mixing", [[], ["cutmix"]])
def test_steps_run_in_order_on_uint8_and_add_to_the_inputs(data, mixing):
    def paint(example, seed):
        assert "doubled" not in example
        return {"image": np.full_like(example["image"], 200), "level": int(example["image"].max())}

    double = ExampleStep(lambda example, seed: {"doubled": 2 * example["level"]})
    steps = [*mixing, ExampleStep(paint), "solarize", double]

    inputs, _ = first(data.train_arrays(batch_size=8, augment=steps, dtype="float32"))

    np.testing.assert_allclose(inputs["image"], 55 / 255)
    assert (inputs["level"] > 1).all()
    np.testing.assert_equal(inputs["doubled"], 2 * inputs["level"])


def test_each_example_has_a_seed_of_its_own_on_any_host_at_any_step(data):
    options = {"batch_size": 4, "features": "noise", "augment": TOKENISE}
    options["shuffle"] = Shuffle(streams=2)
    whole = [batch["noise"] for batch in islice(data.train_arrays(**options), 9)]

    hosts = [Host(index=n, count=2) for n in range(2)]
    shares = [first(data.train_arrays(start_step=8, host=h, **options))["noise"] for h in hosts]

    np.testing.assert_equal(np.concatenate(shares), whole[8])
    assert len(np.unique(whole)) == 72


@pytest.mark.parametrize("cache", [None, "decoded"])
def test_evaluation_runs_the_step_on_each_real_example(data, cache):
    options = {"batch_size": ROWS + 2, "augment": TOKENISE, "cache": cache}

    ((inputs, _, weights),) = data.eval_arrays("train", **options)

    assert inputs["tokens"].any(axis=1).tolist() == (weights > 0).tolist()
    assert inputs["loud"][-1] == b""
    with pytest.raises(OptionError, match=r"takes only ExampleStep. Leave out Flip"):
        data.eval_arrays("train", batch_size=4, augment="flip")


def test_a_step_sees_the_views(data):
    mean = ExampleStep(lambda example, seed: {"mean": example["pair"].mean(axis=(1, 2, 3))})
    views = {"pair": View(8, "random_resized_crop", count=2)}

    batch = first(data.train_arrays(batch_size=4, views=views, augment=mean))

    np.testing.assert_allclose(batch["mean"], batch["pair"].mean(axis=(2, 3, 4)))


def test_a_step_moves_boxes_between_the_steps_that_the_reader_follows(tmp_path):
    scenes = [scene(n)[:2] for n in range(2, 8)]
    examples = [
        (pixels, objects(pixels, [box] * 3, (True, False, False))) for pixels, box in scenes
    ]
    data = write(tmp_path, Boxes(classes=CLASSES, max_boxes=3), examples)

    def transpose(example, seed):
        seen = len(example["boxes"])
        kept = {name: example[name][-1:] for name in example.keys() & {"labels", "crowd"}}
        boxes = example["boxes"][-1:, [1, 0, 3, 2]]
        return kept | {"image": example["image"].swapaxes(0, 1), "boxes": boxes, "seen": seen}

    options = {"batch_size": 6, "image_size": 64}
    train = data.train_arrays(augment=["flip", ExampleStep(transpose), "flip"], **options)
    evaluation = data.eval_arrays("train", augment=ExampleStep(transpose), **options)

    for (inputs, labels, *_), seen in (first(train), 2), (first(evaluation), 3):
        assert inputs["seen"].tolist() == [seen] * 6
        assert labels["labels"].tolist() == [[1, -1, -1]] * 6
        found = [around(image[..., 0] > 127) for image in inputs["image"]]
        np.testing.assert_allclose(labels["boxes"][:, 0], found, atol=1)
    careless = ExampleStep(lambda example, seed: {"boxes": []})
    with pytest.raises(OptionError, match="Keep them in step"):
        first(data.train_arrays(augment=careless, **options))


def test_a_step_moves_the_mask(tmp_path):
    examples = [(pixels, MaskFile.of(mask)) for pixels, _, mask in map(scene, range(2, 6))]
    data = write(tmp_path, Mask(classes=CLASSES), examples)
    turn = ExampleStep(lambda example, seed: {n: np.rot90(example[n]) for n in ("image", "mask")})

    plain, turned = (
        first(data.train_arrays(batch_size=4, image_size=32, augment=steps)) for steps in ([], turn)
    )

    np.testing.assert_equal(turned, [np.rot90(values, axes=(1, 2)) for values in plain])


def test_tf_data_knows_the_shape_of_what_is_added(data):
    pytest.importorskip("tensorflow")
    options = {"batch_size": 4, "features": ["image"], "augment": TOKENISE}

    batches = data.train_batches(**options)

    assert batches.element_spec["tokens"].shape == (4, 6)
    np.testing.assert_equal(first(batches.as_numpy_iterator()), first(data.train_arrays(**options)))
    assert sum(len(batch["loud"]) for batch in data.eval_batches("train", **options)) == ROWS
    with pytest.raises(OptionError, match=r"ExampleStep\(tokenise\) needs the native engine"):
        data.eval_batches("train", engine="graph", **options)


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (lambda example, n: None, "must return the example's dict"),
        (lambda example, n: {"tokens": [1] * (n + 1)}, r"int64 \(2,\), where .* int64 \(1,\)"),
        (lambda example, n: {"tokens": [[1], [1, 2]]}, "Give numbers, or text"),
        (lambda example, n: {"score": 0.5 if n else 0}, "as float32"),
        (lambda example, n: {"score": 1} if n else {}, "the same features to each"),
        (lambda example, n: {} if n else {"score": 1}, "the same features to each"),
        (lambda example, n: {"image": example["image"] / 255}, "dtype= and normalize="),
        (lambda example, n: {"label": 2**40}, "holds int32"),
        (lambda example, n: {"weight": 2}, "Use another"),
    ],
)
def test_a_result_that_a_batch_cannot_hold_is_refused(data, result, message):
    calls = count()
    step = ExampleStep(lambda example, seed: result(example, min(next(calls), 1)))

    with pytest.raises(OptionError, match=message):
        first(data.train_arrays(batch_size=4, augment=step))


def test_a_feature_that_no_step_adds_is_refused(data):
    with pytest.raises(OptionError, match=r"no feature 'token'.*'tokens'"):
        data.train_arrays(batch_size=4, features="token", augment=TOKENISE)
