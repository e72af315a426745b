from types import SimpleNamespace

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.support.cli import run
from tests.support.training import (
    FLAGS,
    assert_same_weights,
    packages_needed_by,
    stored_arrays,
    train_tiny,
)
from tfrecord_kit.augment import CutMix, Erase, Flip, Hue, MixUp, RandomResizedCrop
from trainers import Hardware
from trainers.backends.tensorflow.custom_loop import replica_step
from trainers.backends.tensorflow.devices import start_devices
from trainers.backends.tensorflow.learner import TapeLearner, augment_in_step
from trainers.losses import ClassObjective
from trainers.networks import building as networks
from trainers.networks.signature import Signature
from trainers.planning.augmentation import divide_augmentation

IMAGES = tf.constant(np.random.default_rng(0).integers(0, 256, (8, 8, 8, 3), dtype=np.uint8))


def invert(images, seed):
    return 255 - images


@pytest.mark.parametrize(
    ("augment", "on_host", "on_device", "remark"),
    [
        ("flip, hue", (), (Flip(), Hue()), None),
        (Flip(vertical=True), (), (Flip(vertical=True),), None),
        ("flip,random_resized_crop", (RandomResizedCrop(),), (Flip(),), "host: RandomResizedCrop."),
        ("mixup,flip", (MixUp(),), (Flip(),), "host: MixUp."),
        ("flip,cutmix", (Flip(), CutMix()), (), "Only steps that are listed after CutMix can"),
        (["flip", invert, "hue"], (Flip(), invert), (Hue(),), "host: Flip, invert."),
        ("erase,flip", (Erase(),), (Flip(),), "host: Erase."),
        ((), (), (), "no augmentation"),
    ],
)
def test_what_cannot_move_to_the_device_stays_on_the_host_and_is_named(
    augment, on_host, on_device, remark
):
    divided = divide_augmentation(augment, where="device")

    assert (divided.on_host, divided.on_device) == (on_host, on_device)
    assert remark in divided.remark if remark else divided.remark is None


def test_each_seed_step_and_replica_has_draws_of_its_own(monkeypatch):
    def drawn(seed, step, replica):
        context = SimpleNamespace(num_replicas_in_sync=2, replica_id_in_sync_group=replica)
        monkeypatch.setattr(tf.distribute, "get_replica_context", lambda: context)
        divided = divide_augmentation("brightness", where="device")
        return augment_in_step(divided.on_device, seed, IMAGES, step).numpy().tobytes()

    assert len({drawn(*keys) for keys in np.ndindex(2, 2, 2)}) == 8
    assert drawn(1, 1, 1) == drawn(1, 1, 1)


@pytest.mark.usefixtures("xla")
def test_every_step_that_moves_compiles_into_the_training_step_with_static_shapes():
    names = "flip,saturation,brightness,contrast,hue,pad_and_crop,cutout"
    divided = divide_augmentation(names, where="device")
    learner = TapeLearner(
        networks.build_named("dense", Signature((8, 8, 3), 3)),
        start_devices(Hardware()),
        optimizer=keras.optimizers.Adam(1e-3),
        objective=ClassObjective(),
        precision="mixed_bfloat16",
        augment=divided.on_device,
    )

    step = replica_step(learner, xla=True)
    program = step.experimental_get_compiler_ir(IMAGES, tf.zeros(8, tf.int32))("hlo")

    assert len(divided.on_device) == 7
    assert "reverse(" in program  # The flip.
    assert "[<=" not in program  # How XLA writes a dimension that can vary.


@pytest.mark.usefixtures("no_pictures")
def test_both_loops_augment_alike_across_a_resume_and_save_a_plain_model(finished, data, tmp_path):
    options = {"augment": ["flip"], "augment_on": "device", "val_split": ()}
    flags = "--augment", "flip", "--augment-on", "device", "--val-split", "none"

    run("train", "dense", data, "--out", tmp_path / "unbroken", *FLAGS, *flags)
    train_tiny(data, tmp_path / "resumed", loop="custom", epochs=1, **options)
    metrics = train_tiny(
        data, tmp_path / "resumed", loop="custom", steps_per_execution=3, **options
    )

    assert (metrics["resumed_from_step"], metrics["augment_on"]) == (5, "device")
    assert_same_weights(tmp_path / "resumed", tmp_path / "unbroken", tolerance=1e-4)
    augmented, plain = (
        stored_arrays(out)["model/0"] for out in (tmp_path / "resumed", finished[0])
    )
    assert np.abs(augmented - plain).max() > 1e-3
    assert packages_needed_by(tmp_path / "unbroken" / "model.keras") == {"keras"}
