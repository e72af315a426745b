"""The flags that the training commands share, and their way into the trainers."""

import importlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import click

from tfrecord_kit.cli.loading import load_own_package, load_tensorflow
from tfrecord_kit.common.text import parse_bytes, parse_image_size

if TYPE_CHECKING:
    from trainers import Hardware, TrainOptions

_Command = TypeVar("_Command", bound=Callable[..., None])

_COUNT = click.IntRange(min=1)
_HARDWARE = ("backend", "strategy", "tpu", "zone", "project", "tpu_timeout", "cpu_replicas")

DEVICE_SECTION = {
    "Devices": "--backend --strategy --tpu --zone --project --tpu-timeout --cpu-replicas"
}
TRAINING_SECTIONS = {
    "The run": (
        "--out --epochs --steps-per-epoch --seconds --seed --checkpoint-seconds --overwrite "
        "--compile-for"
    ),
    "The model": "--weights --backbone --image-size --columns",
    "Learning": (
        "--batch-size --lr --augment --class-weights --balance --label-smoothing --weight-decay"
    ),
    "Splits and validation": "--train-split --val-split --monitor --patience",
    "Reading the data": "--cache --engine --augment-on --shuffle-window --shuffle-streams",
    "The training step": "--precision --xla --steps-per-execution --loop",
    **DEVICE_SECTION,
}
PREDICTION_SECTIONS = {
    "What to predict": "--split --best --tta --model --batch-size",
    "Files to write": "--csv --with-labels --grid",
    **DEVICE_SECTION,
}


def _names(text: str) -> tuple[str, ...]:
    return () if text == "none" else tuple(filter(None, map(str.strip, text.split(","))))


NAMES: dict[str, Any] = {"type": _names, "metavar": "NAMES"}


def _together(*options: Callable[[Any], Any]) -> Callable[[_Command], _Command]:
    def decorate(command: _Command) -> _Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


hardware_flags = _together(
    click.option(
        "--backend",
        type=click.Choice(["tensorflow", "jax"]),
        help="What runs the model.  [default: tensorflow, unless only JAX can]",
    ),
    click.option(
        "--strategy",
        type=click.Choice(["auto", "tpu", "mirrored", "multi-worker", "single"]),
        help="Which devices to use.  [default: auto: a TPU, else the GPUs, else the CPU]",
    ),
    click.option("--tpu", metavar="NAME", help="A TPU's name or grpc:// address, or `local`."),
    click.option("--zone", help="The named TPU's zone."),
    click.option("--project", help="The named TPU's project."),
    click.option(
        "--tpu-timeout",
        type=float,
        metavar="SECONDS",
        help="How long to look for the TPU.  [default: 60]",
    ),
    click.option(
        "--cpu-replicas",
        type=_COUNT,
        metavar="N",
        help="Treat the CPU as N devices, to try out distributed training.",
    ),
)

step_flags = _together(
    click.option("--backbone", metavar="FILE.keras", help="A pretrained network to fine-tune."),
    click.option("--columns", **NAMES, help="Columns of the dataset to give the model too."),
    click.option(
        "--batch-size",
        type=_COUNT,
        metavar="N",
        help="Images in a step, over all devices together.",
    ),
    click.option("--image-size", metavar="N|HxW", help="The image size that the model sees."),
    click.option(
        "--augment", **NAMES, help="Random changes to the images, such as flip,saturation; or none."
    ),
    click.option(
        "--augment-on",
        type=click.Choice(["host", "device"]),
        help="Augment on the host's CPUs, or in the training step.  [default: host]",
    ),
    click.option("--train-split", **NAMES, help="The splits to train on, with commas."),
    click.option(
        "--precision",
        type=click.Choice(["float32", "mixed_bfloat16", "mixed_float16"]),
        help="The number type to compute in.  [default: mixed_bfloat16 on a TPU, else float32]",
    ),
    click.option(
        "--steps-per-execution",
        type=_COUNT,
        metavar="N",
        help="Run N steps in each call to the device.",
    ),
    click.option(
        "--xla/--no-xla",
        default=None,
        help="Compile the step with XLA.  [default: on a TPU or a single GPU]",
    ),
    click.option(
        "--cache",
        type=click.Choice(["encoded", "decoded"]),
        help="Keep the images in memory, in this form.",
    ),
    click.option(
        "--engine",
        type=click.Choice(["graph", "native"]),
        help="Read with TensorFlow's ops, or with our threads.  [default: native if it can run]",
    ),
    click.option(
        "--shuffle-window",
        metavar="SIZE",
        help="How much data to shuffle at a time.  [default: 256MB]",
    ),
    click.option(
        "--shuffle-streams",
        type=_COUNT,
        metavar="N",
        help="Keep the same order on any number of hosts that divides N.",
    ),
    click.option("--seed", type=int, help="The seed for weights, order and augmentation."),
)

learning_flags = _together(
    click.option(
        "--class-weights",
        type=click.Choice(["balanced"]),
        help="Give rare classes more weight in the loss.",
    ),
    click.option(
        "--balance",
        type=float,
        metavar="P",
        help="Draw rare classes more often: 0 changes nothing, and 1 makes all equal.",
    ),
    click.option(
        "--label-smoothing",
        type=float,
        metavar="SHARE",
        help="Spread this share of each label, such as 0.1, over all classes.",
    ),
    click.option(
        "--weight-decay",
        type=float,
        metavar="RATE",
        help="Shrink the weights as AdamW does, such as by 0.01.",
    ),
    click.option(
        "--monitor",
        metavar="NAME",
        help="Save the best epoch as best.keras, by a figure such as val_auc or val_loss.",
    ),
    click.option("--patience", type=_COUNT, metavar="N", help="Stop N epochs after the best one."),
)

prediction_flags = _together(
    click.option("--split", **NAMES, help="The splits to read, with commas."),
    click.option("--csv", metavar="OUT", help="Write a row with the prediction for each image."),
    click.option("--grid", metavar="OUT.png", help="Draw the first predictions, errors in red."),
    click.option(
        "--batch-size", type=_COUNT, metavar="N", help="Images in a batch.  [default: the run's]"
    ),
    click.option("--best", is_flag=True, help="Use the epoch that --monitor kept, not the last."),
    click.option(
        "--tta",
        type=_COUNT,
        default=1,
        metavar="N",
        help="Average over each image and N-1 augmented copies of it.",
    ),
    click.option(
        "--model",
        metavar="FILE.py:function",
        help="The function that builds your model, if it has layers of your own.",
    ),
)


def take_hardware(flags: dict[str, Any]) -> "Hardware":
    """Removes the hardware's flags from `flags`."""
    load_own_package("trainers")
    from trainers import Hardware

    return Hardware(**_given({name: flags.pop(name, None) for name in _HARDWARE}))


def load_backend(purpose: str, hardware: "Hardware") -> None:
    from trainers.backends.choice import prepare_backend

    if prepare_backend(hardware, purpose) == "tensorflow":
        load_tensorflow(purpose)
    else:  # At once: if the profiler loads TensorFlow first, that takes Keras with it.
        importlib.import_module("keras")


def load_trainers(purpose: str, flags: dict[str, Any]) -> "Hardware":
    hardware = take_hardware(flags)
    load_backend(purpose, hardware)
    return hardware


def train_options(flags: dict[str, Any]) -> "TrainOptions":
    from tfrecord_kit import Shuffle
    from trainers import TrainOptions

    given = _given(flags)
    window, streams = given.pop("shuffle_window", None), given.pop("shuffle_streams", None)
    if window or streams:
        window_bytes = parse_bytes(window) if window else None
        given["shuffle"] = Shuffle(**_given({"window_bytes": window_bytes, "streams": streams}))
    if "image_size" in given:
        given["image_size"] = parse_image_size(given["image_size"])
    return TrainOptions(**given)


def _given(flags: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value is not None}
