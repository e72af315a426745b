"""`tfrk train`."""

import shlex
from dataclasses import replace
from typing import Any

import click

from tfrecord_kit.cli.help_pages import SectionedCommand, examples
from tfrecord_kit.cli.mixture_argument import data_argument, words_of
from tfrecord_kit.cli.output import json_option, show, show_json
from tfrecord_kit.cli.training.flags import (
    NAMES,
    TRAINING_SECTIONS,
    hardware_flags,
    learning_flags,
    load_backend,
    load_trainers,
    step_flags,
    take_hardware,
    train_options,
)
from tfrecord_kit.common.text import format_bytes, plural
from tfrecord_kit.errors import OptionError


@click.command(
    cls=SectionedCommand,
    sections=TRAINING_SECTIONS,
    epilog=examples(
        "tfrk train squeezenet out/photos --image-size 96 --epochs 3 --out out/run",
        "tfrk train finetune out/photos --backbone resnet18.keras --out out/tuned",
    ),
)
@click.argument("model")
@data_argument()
@click.option(
    "--out",
    metavar="DIR",
    help="The folder for the model and its checkpoints, local or in a bucket.  [required]",
)
@click.option(
    "--epochs", type=click.IntRange(min=1), metavar="N", help="The number of passes over the data."
)
@click.option(
    "--steps-per-epoch",
    type=click.IntRange(min=1),
    metavar="N",
    help="End each epoch after N steps, and not after a whole pass.",
)
@click.option("--lr", type=float, help="The learning rate, or its schedule's peak.")
@click.option("--val-split", **NAMES, help="The splits to validate on, or none.")
@click.option("--weights", metavar="imagenet|none|FILE", help="The weights to start from.")
@click.option(
    "--loop",
    type=click.Choice(["keras", "custom"]),
    help="Train with Keras's fit, or with our own loop.",
)
@learning_flags
@step_flags
@hardware_flags
@click.option(
    "--checkpoint-seconds", type=float, help="How often to save within an epoch.  [default: 120]"
)
@click.option("--overwrite", is_flag=True, help="Start afresh, and replace the run in --out.")
@click.option(
    "--compile-for",
    "topology",
    metavar="TOPOLOGY",
    help="Train nothing, but say whether the step fits a TPU such as v5e:2x4. Needs no TPU.",
)
@json_option
def train(
    model: str,
    data: str | dict[str, float],
    out: str | None,
    overwrite: bool,
    topology: str | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Train MODEL on the dataset DATA. The same command resumes a stopped run.

    MODEL is one of the built-in dense, convnet, mnist, squeezenet and xception. It may also be
    finetune, with --backbone, or your own FILE.keras or FILE.py:function. Each model has its own
    defaults for the epochs, the batch size, the image size, the learning rate and augmentation.

    For a mixture of datasets, give each as PATH=WEIGHT. A split may be a slice: 'train[:80%]'.
    """
    if topology is not None:
        _compile_for(topology, model, data, flags, as_json=as_json)
        return
    if out is None:
        raise click.MissingParameter(param_hint="'--out'", param_type="option")
    hardware = load_trainers("Training", flags)
    import trainers

    metrics = trainers.train(
        model,
        data,
        out,
        options=train_options(flags),
        hardware=hardware,
        overwrite=overwrite,
        progress=True,
    )
    if as_json:
        show_json(metrics)
    else:
        _show_training(metrics, data, out)


def _compile_for(
    topology: str, model: str, data: str | dict[str, float], flags: dict[str, Any], *, as_json: bool
) -> None:
    hardware, options = take_hardware(flags), train_options(flags)
    from trainers.backends.jax.environment import prepare_tpu_compiler

    wants_devices = hardware.cpu_replicas or hardware.strategy not in ("auto", "tpu")
    if wants_devices or hardware.names_a_tpu or hardware.backend == "tensorflow":
        raise OptionError(
            "--compile-for describes the devices itself, and compiles JAX's step. "
            "Leave out --backend and the flags that choose devices."
        )
    prepare_tpu_compiler()
    load_backend("--compile-for", replace(hardware, backend="jax"))
    from trainers.diagnostics.tpu_memory import compile_for

    result = compile_for(topology, model, data, options, progress=True)
    if as_json:
        show_json(result)
    else:
        _show_memory(result)
    if not result["fits"]:
        raise click.exceptions.Exit(1)


def _show_memory(result: dict[str, Any]) -> None:
    height, width = result["image_size"]
    show(
        f"{result['model']} at {height}x{width}, batch {result['batch_size']:,}, "
        f"{result['precision']}, {plural(result['steps_per_execution'], 'step')} per call, "
        f"on {plural(result['replicas'], 'replica')}:"
    )
    verdict = f"It {'fits' if result['fits'] else 'does not fit'} {result['topology']}"
    if result["needed_bytes"]:
        verdict += f": each replica needs {format_bytes(result['needed_bytes'])}"
    if result["needed_bytes"] and result["chip_bytes"]:
        verdict += f" of its {format_bytes(result['chip_bytes'])}"
    show(f"{verdict}.")
    if not result["fits"]:
        show("Lower --batch-size, --image-size or --steps-per-execution, or take more chips.")


def _show_figures(metrics: dict[str, Any]) -> None:
    from trainers.run.reporting import describe_figures

    steps, examples = plural(metrics["steps"], "step"), plural(metrics["val_examples"], "example")
    figures = describe_figures(metrics | {"val_accuracy": None}, "val_")
    if metrics["accuracy"] is None and metrics["val_examples"]:
        show(f"Validation on {examples} after {steps}: {figures}.")
    elif metrics["accuracy"] is None:
        show(f"Training loss after {steps}: {metrics['loss']:.4f}, with no validation.")
    elif metrics["val_examples"]:
        show(f"Validation accuracy after {steps}: {metrics['val_accuracy']:.2%} of {examples}.")
        show(f"Validation {figures}.")
    else:
        show(f"Training accuracy after {steps}: {metrics['accuracy']:.2%}, with no validation.")
    if best := metrics["best_epoch"]:
        figure = metrics["history"][best - 1][metrics["monitor"]]
        show(f"best.keras is from epoch {best}, with {metrics['monitor']} {figure:.5g}.")
    elif metrics["monitor"]:
        show(f"There is no best.keras, because {metrics['monitor']} had no value in any epoch.")


def _show_training(metrics: dict[str, Any], data: str | dict[str, float], out: str) -> None:
    _show_figures(metrics)
    show(f"The run is in {out}")
    if metrics["bottleneck"] is None:
        show("Too few steps ran to say what set the pace.")
        return
    show(
        f"The {metrics['bottleneck']} set the pace: {metrics['images_per_s']:,.1f} images/s, "
        f"waiting for input {metrics['input_wait']:.1%} of the time."
    )
    if metrics["bottleneck"] == "input":
        height, width = metrics["image_size"]
        sizes = f"--batch-size {metrics['batch_size']} --image-size {height}x{width}"
        show(f"To see why: tfrk profile {shlex.join(words_of(data))} {sizes}")
