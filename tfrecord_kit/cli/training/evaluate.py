"""`tfrk evaluate`."""

from typing import Any

import click

from tfrecord_kit.cli.help_pages import SectionedCommand, examples
from tfrecord_kit.cli.mixture_argument import data_argument
from tfrecord_kit.cli.output import json_option, show, show_json, show_table, warn
from tfrecord_kit.cli.training.flags import (
    PREDICTION_SECTIONS,
    hardware_flags,
    load_trainers,
    prediction_flags,
)
from tfrecord_kit.common.text import plural


@click.command(
    cls=SectionedCommand,
    sections=PREDICTION_SECTIONS,
    epilog=examples("tfrk evaluate out/run out/photos"),
)
@click.argument("run")
@data_argument()
@prediction_flags
@click.option("--with-labels", is_flag=True, help="Add the true label to --csv, as a last column.")
@hardware_flags
@json_option
def evaluate(run: str, data: str | dict[str, float], as_json: bool, **flags: Any) -> None:
    """Score the model in the folder RUN on a split of the dataset DATA.

    RUN is the --out of `tfrk train`. The default split is the one that the run validated on, or
    else validation, or else test. Images that the run trained on are left out, except from a
    training split that you name with --split.
    """
    hardware = load_trainers("Evaluating", flags)
    import trainers

    result = trainers.evaluate(run, data, hardware=hardware, progress=True, **flags)
    for warning in result["warnings"]:
        warn(warning)
    if as_json:
        show_json(result)
    else:
        _show_score(result)


def _show_score(result: dict[str, Any]) -> None:
    from trainers.run.reporting import FIGURES, describe_figures
    from trainers.tasks import TASKS

    task, examples = TASKS[result["task"]], plural(result["examples"], "example")
    by_name, formats = result[task.outputs], {"examples": ("examples", ","), **FIGURES}
    keys = [key for key in formats if any(key in each for each in by_name.values())]
    rows = [
        [name, *("" if each[key] is None else format(each[key], formats[key][1]) for key in keys)]
        for name, each in by_name.items()
    ]
    show_table([task.noun, *(formats[key][0] for key in keys)], rows)
    if "accuracy" not in result:
        show(f"On {examples} of {result['split']}: {describe_figures(result)}.")
        return
    show(
        f"Accuracy on {result['split']}: {result['accuracy']:.2%} of {examples}, "
        f"with loss {result['loss']:.4f}."
    )
    show(f"Also {describe_figures(result | {'loss': None, 'accuracy': None})}.")
