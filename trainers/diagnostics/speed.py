"""How fast a model trains: in each of a back end's modes, on synthetic and on real input."""

import time
from dataclasses import replace
from typing import Any

import keras
import numpy as np

from tfrecord_kit.errors import OptionError, option
from trainers.backends.choice import introduction, start_backend
from trainers.backends.interface import Batches, RunSteps
from trainers.losses import ClassObjective
from trainers.networks import building as networks
from trainers.networks.signature import Signature
from trainers.options import Hardware, TrainOptions
from trainers.planning.planner import (
    check_batch_divides,
    check_image_size,
    choose_precision,
    make_plan,
)
from trainers.planning.splits import Data, opened
from trainers.recipes import is_own_model, recipe_for
from trainers.run.reporting import Reporter

_MANY_STEPS = 10
# A step costs the same at any rate, and at this one noise can't drive the weights to NaN.
_IDLE_RATE = 1e-6


def rate_without_input(
    model: str,
    shape: tuple[int, int, int],
    num_classes: int,
    batch_size: int,
    seconds: float,
    hardware: Hardware,
) -> float:
    is_file = model.endswith(".keras")
    if is_own_model(model) and not is_file:
        raise OptionError(f"{model}: time a model that your code builds with `tfrk bench`.")
    check_image_size(model, recipe_for(model, has_backbone=is_file), shape[:2])
    options = TrainOptions(batch_size=batch_size)
    backend = start_backend(hardware, alone=True)
    devices = backend.devices
    check_batch_divides(batch_size, devices)
    signature = Signature(shape, num_classes)
    with backend.scope():
        optimizer = keras.optimizers.Adam(_IDLE_RATE)
        if is_file:
            backbone = networks.load_backbone(model)
            network = networks.build_on_backbone(backbone, model, signature)
        else:
            network = networks.build_named(model, signature)
    execution, precision = backend.execution(options), choose_precision(options, devices)
    learner = backend.learner(
        network, optimizer=optimizer, objective=ClassObjective(), precision=precision
    )
    run_steps = backend.modes(learner, execution)["multi_step"]
    share = batch_size // devices.replicas
    labels = np.arange(share, dtype=np.int32) % num_classes
    batches = backend.repeated(signature.synthetic_inputs(share), labels)
    with backend.faults_explained(None):
        return batch_size * _steps_per_s(run_steps, batches, execution.steps_per_execution, seconds)


def bench(
    model: str,
    data: Data,
    *,
    options: TrainOptions,
    hardware: Hardware,
    seconds: float,
    progress: bool = False,
) -> dict[str, Any]:
    """Times the custom loop in each mode for `seconds`, and for one call at least."""
    if not 0 < seconds < float("inf"):
        raise OptionError(f"{option('seconds')} must be a number above 0, not {seconds}.")
    recipe_for(model, has_backbone=bool(options.backbone))
    backend, reporter = start_backend(hardware, alone=True), Reporter(progress)
    reporter.say(*introduction(hardware, backend))
    plan = make_plan(model, opened(data), options, backend)
    settings, execution = plan.settings, backend.execution(replace(options, loop="custom"))
    reporter.say(*plan.reader_remarks, execution.remark)
    many = options.steps_per_execution or max(execution.steps_per_execution, _MANY_STEPS)

    synthetic = backend.repeated(
        *plan.synthetic_batch(settings.batch_size // backend.devices.replicas)
    )
    inputs = {"synthetic": synthetic, "real": plan.feed(0, many).batches}
    learner = plan.learner(plan.build_model(with_weights=False), _IDLE_RATE)
    modes = backend.modes(learner, replace(execution, steps_per_execution=many))
    if "xla" not in modes:
        reporter.say("Leaving out the xla mode: this build has no XLA for the CPU.")

    rows = []
    with backend.faults_explained(plan.data):
        for mode, run_steps in modes.items():
            steps = many if mode == "multi_step" else 1
            for name, batches in inputs.items():
                reporter.say(f"Timing {mode} on {name} input.")
                rate = settings.batch_size * _steps_per_s(run_steps, batches, steps, seconds)
                rows.append({"mode": mode, "input": name, "images_per_s": rate})
    return {
        "model": model,
        "backend": backend.name,
        "engine": plan.engine,
        "strategy": backend.devices.name,
        "replicas": backend.devices.replicas,
        "batch_size": settings.batch_size,
        "image_size": list(settings.image_size),
        "steps_per_execution": many,
        "augment_on": plan.augmentation.place,
        "rows": rows,
    }


def _steps_per_s(
    run_steps: RunSteps, batches: Batches, steps_per_call: int, seconds: float
) -> float:
    run_steps(iter(batches), 1)  # Compiles.
    # A new iterator: the first has filled its buffers meanwhile, which would flatter the input.
    iterator = iter(batches)
    next(iterator)
    steps, start = 0, time.perf_counter()
    while steps == 0 or time.perf_counter() - start < seconds:
        run_steps(iterator, steps_per_call)
        steps += steps_per_call
    return steps / (time.perf_counter() - start)
