"""`tfrk train --compile-for`: whether a run would fit a TPU that isn't here."""

from dataclasses import asdict
from typing import Any

from trainers.backends.jax.backend import JaxBackend
from trainers.backends.jax.tpu_compiler import described_devices, memory_of
from trainers.options import TrainOptions
from trainers.planning.planner import make_plan
from trainers.planning.splits import Data, opened
from trainers.recipes import recipe_for
from trainers.run.reporting import Reporter


def compile_for(
    topology: str, model: str, data: Data, options: TrainOptions, *, progress: bool = False
) -> dict[str, Any]:
    """Plans the run as `train` would on those chips, and compiles its step."""
    recipe_for(model, has_backbone=bool(options.backbone))
    dataset, reporter = opened(data), Reporter(progress)
    backend = JaxBackend(described_devices(topology))
    execution = backend.execution(options)
    plan = make_plan(model, dataset, options, backend)
    settings, rows = plan.settings, plan.settings.batch_size
    reporter.say(f"Compiling {model} for {topology}, which can take minutes.")

    learner: Any = plan.learner(plan.build_model(with_weights=False))
    memory = memory_of(learner, plan.synthetic_batch(rows), execution.steps_per_execution)
    return {
        "model": model,
        "backend": backend.name,
        "topology": topology,
        "replicas": backend.devices.replicas,
        "batch_size": rows,
        "image_size": list(settings.image_size),
        "precision": settings.precision,
        "steps_per_execution": execution.steps_per_execution,
        **asdict(memory),
    }
