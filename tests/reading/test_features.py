"""Batches that are dicts, and the arguments of the methods that give batches."""

import inspect

import numpy as np
import pytest

from tests.reading.test_tasks import WAYS, batches
from tests.support.checking import photo, write_records
from tests.support.tables import COLUMNS, ROWS, make_table_dataset
from tfrecord_kit import frameworks, open_dataset
from tfrecord_kit.errors import DataError, OptionError


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return open_dataset(make_table_dataset(tmp_path_factory.mktemp("table"), "classification"))


def test_a_dataset_lists_its_features(data):
    kinds = {name: feature.kind for name, feature in data.features.items()}

    assert kinds.keys() == {"image", "label", "id", *COLUMNS}
    assert [kinds[name] for name in ("image", "label", "age", "sex", "note")] == [
        "image",
        "class",
        "numbers",
        "category",
        "text",
    ]


@pytest.mark.parametrize("way", WAYS)
def test_a_dict_holds_what_the_tuple_does(data, way):
    options = {"batch_size": 8, "augment": ["flip", "mixup"], "dtype": "float32"}
    inputs, labels, ids = next(
        batches(data, way, "train", columns=["note"], with_ids=True, **options)
    )

    batch = next(batches(data, way, "train", features=["image", "label", "id", "note"], **options))

    np.testing.assert_equal(batch, inputs | {"label": labels, "id": ids})


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("cache", [None, "decoded"])
def test_unlabelled_examples_are_trained_on_if_no_label_is_asked_for(tmp_path, way, cache):
    data = open_dataset(make_table_dataset(tmp_path, "multilabel", unlabelled={1}))
    with pytest.raises(DataError, match=r'give features=\["image"\]'):
        batches(data, way, "train", batch_size=ROWS)
    with pytest.raises(DataError, match="no label"):
        batches(data, way, "train", batch_size=ROWS, features=["image", "label"])

    options = {"batch_size": ROWS, "cache": cache, "augment": "flip"}
    batch = next(batches(data, way, "train", features=["image", "id"], **options))

    assert batch.keys() == {"image", "id"}
    assert len(set(batch["id"])) == ROWS


@pytest.mark.parametrize("way", WAYS)
def test_evaluation_adds_weights_and_needs_no_images(data, way):
    *_, last = batches(data, way, "eval", batch_size=8, features="age")

    assert last.keys() == {"age", "weight"}
    assert last["weight"].sum() == ROWS % 8


@pytest.mark.parametrize("way", ["native", "graph"])
def test_a_dicts_last_batch_is_short_in_tf_data(data, way):
    pytest.importorskip("tensorflow")

    *_, last = data.eval_batches("train", batch_size=8, features=["image"], engine=way)

    assert len(last["image"]) == len(last["weight"]) == ROWS % 8


@pytest.mark.parametrize("way", ["arrays", "graph"])
def test_a_column_may_have_any_name(tmp_path, way):
    names = "index", "record", "weight"
    rows = [{"image": photo(n), "label": n} | dict.fromkeys(names, n + 5) for n in range(4)]
    write_records(tmp_path / "train.tfrec", rows)
    data = open_dataset(tmp_path, label_key="label")
    features = ["image", "label", "index", "record", "column/weight"]

    batch = next(batches(data, way, "train", batch_size=4, features=features, augment="flip"))

    for name in features[2:]:
        np.testing.assert_array_equal(batch[name], batch["label"] + 5)


@pytest.mark.parametrize("cache", [None, "decoded"])
def test_balancing_needs_no_label_in_the_batch(data, cache):
    options = {"batch_size": 8, "balance": 1, "cache": cache}
    *_, ids = next(iter(data.train_arrays(with_ids=True, **options)))

    np.testing.assert_equal(next(iter(data.train_arrays(features=["id"], **options))), {"id": ids})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": ["image", "agee"]}, "no feature 'agee'. Name some of: 'image', 'label'"),
        ({"features": []}, "one or more names"),
        ({"features": ["image"], "augment": "mixup"}, 'Add "label"'),
        ({"features": ["label"], "augment": "flip"}, 'Add "image"'),
    ],
)
def test_impossible_features_are_refused(data, options, message):
    with pytest.raises(OptionError, match=message):
        data.train_arrays(batch_size=2, **options)


@pytest.mark.parametrize("wrapper", ["to_jax", "to_torch", "torch_loader"])
def test_frameworks_get_dicts(data, wrapper):
    pytest.importorskip("jax" if wrapper == "to_jax" else "torch")
    wrap, options = getattr(frameworks, wrapper), {"batch_size": 8, "image_size": 6}
    options["features"] = names = ["image", "age", "id"]

    trained = next(iter(wrap(data.train_arrays(**options))))
    *_, last = wrap(data.eval_arrays("train", **options))

    assert list(trained) == names
    assert trained["image"].shape == ((8, 6, 6, 3) if wrapper == "to_jax" else (8, 3, 6, 6))
    assert not isinstance(trained["age"], np.ndarray)
    is_padded = wrapper != "torch_loader"
    assert list(last) == names + ["weight"] * is_padded
    assert len(last["age"]) == (8 if is_padded else ROWS % 8)


def test_each_method_shows_and_checks_its_own_arguments(data):
    shown = inspect.signature(data.eval_arrays).parameters

    assert (shown["split"].default, shown["crop_fraction"].default) == ("validation", 1)
    assert not {"seed", "engine", "options"} & shown.keys()
    with pytest.raises(TypeError, match=r"train_arrays\(\) .* keyword argument 'engine'"):
        data.train_arrays(batch_size=2, engine="graph")
    with pytest.raises(TypeError, match=r"eval_batches\(\) missing .* 'batch_size'"):
        data.eval_batches()
