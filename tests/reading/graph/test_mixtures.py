import pytest

from tests.support.datasets import named
from tests.support.reading import assert_same_batches, first, take
from tfrecord_kit import open_dataset
from tfrecord_kit.errors import OptionError


def test_tf_data_gets_mixtures_and_slices_from_the_native_engine_alone(tmp_path):
    a, b = named(tmp_path / "a", "xy"), named(tmp_path / "b", "zyx")
    data, options = open_dataset({a: 1, b: 3}), {"split": "train[1:]", "batch_size": 4}

    assert_same_batches(
        take(data.train_batches(**options), 5), first(data.train_arrays(**options), 5)
    )
    assert len(take(data.eval_batches(batch_size=3, engine="graph"))) == 2
    with pytest.raises(OptionError, match="a mixture needs the native engine"):
        data.train_batches(batch_size=4, engine="graph")
    with pytest.raises(OptionError, match="a slice of a split needs the native engine"):
        data.eval_batches(**options, engine="graph")
