"""Validation and the saved model have the statistics of the weights that were learnt."""

from itertools import islice

import keras
import numpy as np
import pytest
from keras import layers

from tests.support.training import numpy_score, save_backbone, stored_state, train_tiny
from tfrecord_kit import Shuffle, open_dataset

pytestmark = pytest.mark.usefixtures("no_pictures")


def test_a_short_run_saves_its_datas_statistics_and_spares_frozen_ones(data, tmp_path):
    live, frozen = layers.BatchNormalization(), layers.BatchNormalization(trainable=False)
    backbone = save_backbone(tmp_path / "net.keras", live, frozen)

    metrics = train_tiny(data, tmp_path, model="finetune", backbone=backbone, lr=0.5)

    shuffle = Shuffle(**stored_state(tmp_path)["settings"]["shuffle"])
    batches = islice(open_dataset(data).train_arrays(batch_size=8, shuffle=shuffle), 5)
    pixels = np.stack([images.reshape(-1, 3).astype(float) for images, _ in batches])
    saved = keras.saving.load_model(tmp_path / "model.keras")
    live, frozen = next(each for each in saved.layers if isinstance(each, keras.Model)).layers
    np.testing.assert_allclose(live.moving_mean, pixels.mean(axis=(0, 1)), rtol=1e-4)
    np.testing.assert_allclose(live.moving_variance, pixels.var(axis=1).mean(axis=0), rtol=1e-3)
    assert (live.momentum, frozen.moving_variance.numpy().tolist()) == (0.99, [1, 1, 1])
    assert metrics["val_loss"] == pytest.approx(numpy_score(tmp_path)[0], abs=1e-4)
    assert metrics["val_accuracy"] > 0.9
