"""`tfrk bench`."""

from typing import Any

import click

from tfrecord_kit.cli.help_pages import SectionedCommand, examples
from tfrecord_kit.cli.output import json_option, show, show_json, show_table
from tfrecord_kit.cli.training.flags import (
    TRAINING_SECTIONS,
    hardware_flags,
    load_trainers,
    step_flags,
    train_options,
)


@click.command(
    cls=SectionedCommand,
    sections=TRAINING_SECTIONS,
    epilog=examples("tfrk bench squeezenet out/photos --image-size 96"),
)
@click.argument("model")
@click.argument("data")
@click.option(
    "--seconds",
    default=3.0,
    show_default=True,
    help="How long to time each way of running the step.",
)
@click.option(
    "--weights",
    metavar="imagenet|none|FILE",
    help="Accepted as in `tfrk train`, but not loaded, since weights change no speed.",
)
@step_flags
@hardware_flags
@json_option
def bench(model: str, data: str, seconds: float, as_json: bool, **flags: Any) -> None:
    """Time a training step of MODEL, on the dataset DATA and on made-up input.

    The gap between the two is what the input costs. Each way of running the step, such as with
    and without XLA, gets a row. MODEL and the options are those of `tfrk train`.
    """
    hardware = load_trainers("Benchmarking", flags)
    from trainers.diagnostics import speed

    options = train_options(flags)
    result = speed.bench(
        model, data, options=options, hardware=hardware, seconds=seconds, progress=True
    )
    if as_json:
        show_json(result)
    else:
        _show_rates(result)


def _show_rates(result: dict[str, Any]) -> None:
    rates = {(row["mode"], row["input"]): row["images_per_s"] for row in result["rows"]}
    modes = list(dict.fromkeys(mode for mode, _ in rates))
    titles = {"xla": "XLA", "multi_step": f"{result['steps_per_execution']} steps per call"}
    height, width = result["image_size"]
    show(f"{result['model']} at {height}x{width}, batch {result['batch_size']}, in images/s:")
    show_table(
        ["mode", "synthetic", f"against {titles.get(modes[0], modes[0])}", "real", "input costs"],
        [
            [
                titles.get(mode, mode),
                f"{rates[mode, 'synthetic']:,.1f}",
                f"{rates[mode, 'synthetic'] / rates[modes[0], 'synthetic']:.2f}×",
                f"{rates[mode, 'real']:,.1f}",
                f"{1 - rates[mode, 'real'] / rates[mode, 'synthetic']:.0%}",
            ]
            for mode in modes
        ],
    )
