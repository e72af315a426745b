"""`tfrk evaluate`."""

from typing import Any

import click

from tfrecord_kit.cli.help_pages import SectionedCommand, examples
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
@click.argument("data")
@prediction_flags
@click.option("--with-labels", is_flag=True, help="Add the true label to --csv, as a last column.")
@hardware_flags
@json_option
def evaluate(run: str, data: str, as_json: bool, **flags: Any) -> None:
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
    from trainers.run.reporting import describe_figures

    examples = plural(result["examples"], "example")
    if "targets" in result:
        targets = result["targets"].items()
        errors = [(name, f"{each['mae']:.5g}", f"{each['rmse']:.5g}") for name, each in targets]
        show_table(["target", "MAE", "RMSE"], errors)
        show(f"On {examples} of {result['split']}: {describe_figures(result)}.")
        return
    classes = result["classes"].items()
    if result["task"] == "multilabel":
        tags = [(name, each["examples"], describe_figures(each)) for name, each in classes]
        show_table(["tag", "examples", "figures"], tags, align="<><")
    else:
        rows = [(name, each["examples"], f"{each['accuracy']:.1%}") for name, each in classes]
        show_table(["class", "examples", "accuracy"], rows)
    show(
        f"Accuracy on {result['split']}: {result['accuracy']:.2%} of {examples}, "
        f"with loss {result['loss']:.4f}."
    )
    show(f"Also {describe_figures(result | {'loss': None, 'accuracy': None})}.")
