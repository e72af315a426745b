from dataclasses import replace

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.support.training import save_backbone
from trainers import Hardware
from trainers.backends.tensorflow.custom_loop import replica_step
from trainers.backends.tensorflow.devices import start_devices
from trainers.backends.tensorflow.fused_normalisation import fuse_batch_normalisation
from trainers.backends.tensorflow.learner import TapeLearner
from trainers.backends.tensorflow.predictor import evaluation_step
from trainers.losses import ClassObjective
from trainers.networks import building as networks
from trainers.networks.signature import Signature
from trainers.recipes import RECIPES


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, dtype=np.uint8)


def smallest(name):
    side = RECIPES[name].smallest_side
    return networks.build_named(name, Signature((side, side, 3), 5))


@pytest.fixture(scope="module")
def xception():
    keras.utils.set_random_seed(0)
    return smallest("xception")


def test_the_networks_have_the_published_parameter_counts(xception):
    assert smallest("squeezenet").count_params() == 120_613
    assert xception.count_params() == 20_871_725


def test_mnist_has_the_guides_layers():
    shapes = [
        weight.shape
        for weight in networks.build_named("mnist", Signature((6, 6, 1), 10)).weights[::2]
    ]

    assert shapes == [(3, 3, 1, 256), (3, 3, 256, 256), (1024, 256), (256, 128), (128, 10)]


@pytest.mark.usefixtures("xla")
@pytest.mark.parametrize("name", RECIPES)
def test_both_steps_compile_under_xla_with_static_shapes_as_a_tpu_demands(name):
    model = smallest(name)
    as_on_a_tpu = replace(start_devices(Hardware()), kind="TPU")
    # Adam's update is the same for every weight, and would be traced anew for each of hundreds.
    optimizer = keras.optimizers.Adam if len(model.weights) < 20 else keras.optimizers.SGD
    learner = TapeLearner(
        model,
        as_on_a_tpu,
        optimizer=optimizer(1e-3),
        objective=ClassObjective(),
        precision="mixed_bfloat16",
    )
    images, labels = tf.constant(noise(2, *model.input_shape[1:])), tf.constant([0, 1])

    training = replica_step(learner, xla=True).experimental_get_compiler_ir(images, labels)("hlo")
    evaluation = tf.function(evaluation_step(model), jit_compile=True)
    scoring = evaluation.experimental_get_compiler_ir(images)("hlo")

    for program in training, scoring:
        assert "u8[2," in program
        assert "bf16[2," in program
        assert "[<=" not in program  # How XLA writes a dimension that can vary.
    assert evaluation.get_concrete_function(images).structured_outputs.dtype == tf.float32


def test_xception_from_scratch_lowers_its_loss(xception):
    learner = TapeLearner(
        xception,
        start_devices(Hardware()),
        optimizer=keras.optimizers.Adam(1e-4),
        objective=ClassObjective(),
        precision="float32",
    )
    step = replica_step(learner, xla=False)  # Eagerly: tracing it takes longer than two steps.
    batch = tf.constant(noise(2, 71, 71, 3)), tf.constant([0, 1])

    first, second = (float(step(*batch)[0]) for _ in range(2))

    assert second < first


def test_xception_gets_pixels_from_minus_one_to_one(xception):
    assert xception.layers[1](np.array([0, 255], np.uint8)).numpy() == pytest.approx([-1, 1])


@pytest.mark.parametrize("with_top", [False, True])
def test_xception_loads_the_hdf5_layouts_that_keras_publishes(xception, tmp_path, with_top):
    base = xception.get_layer("xception")
    top = keras.layers.Dense(1000, name="predictions")
    top.build((None, 2048))
    layers = [*base.layers, top] if with_top else base.layers
    with h5py.File(tmp_path / "published.h5", "w") as file:
        file.attrs["layer_names"] = np.array([layer.name for layer in layers], "S")
        for layer in layers:
            names = [f"{layer.name}/{weight.name}:0" for weight in layer.weights]
            group = file.create_group(layer.name)
            group.attrs["weight_names"] = np.array(names, "S")
            for name, weight in zip(names, layer.weights, strict=True):
                group[name] = weight.numpy()

    loaded = networks.build_named(
        "xception", Signature((71, 71, 3), 2), weights=str(tmp_path / "published.h5")
    )

    for ours, theirs in zip(loaded.get_layer("xception").weights, base.weights, strict=True):
        assert np.array_equal(ours, theirs)


def test_a_run_can_start_from_an_earlier_runs_model(finished):
    path = str(finished[0] / "model.keras")

    model = networks.build_named("dense", Signature((8, 8, 3), 3), weights=path)

    assert np.array_equal(
        model(noise(2, 8, 8, 3)), keras.saving.load_model(path)(noise(2, 8, 8, 3))
    )


def test_a_backbone_gets_float_pixels_from_0_to_255(tmp_path):
    path = save_backbone(tmp_path / "net.keras", keras.layers.Identity())
    model = networks.build_on_backbone(networks.load_backbone(path), path, Signature((2, 2, 3), 2))

    features = keras.Model(model.input, model.layers[-2].output)(
        np.full((1, 2, 2, 3), 255, "uint8")
    )

    assert features.dtype == tf.float32
    assert features.numpy().tolist() == [[255, 255, 255]]


def test_fused_batch_normalisation_computes_what_keras_does(tmp_path):
    path = save_backbone(tmp_path / "net.keras")
    images = noise(2, 4, 4, 3).astype(np.float32) / 255
    results, programs = [], []
    for fused in False, True:
        model = keras.saving.load_model(path)
        if fused:
            fuse_batch_normalisation(model)

        @tf.function
        def step(model=model):
            with tf.GradientTape() as tape:
                outputs = model(images, training=True)
                loss = tf.reduce_sum(outputs**3)
            return [outputs, *tape.gradient(loss, model.trainable_variables)]

        results.append([*step(), *model.get_weights()])
        programs.append(str(step.get_concrete_function().graph.as_graph_def()))

    assert ["FusedBatchNorm" in program for program in programs] == [False, True]
    for plain, fused in zip(*results, strict=True):
        np.testing.assert_allclose(fused, plain, rtol=1e-4, atol=1e-4)
