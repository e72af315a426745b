"""`tfrk predict`."""

from typing import TYPE_CHECKING, Any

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

if TYPE_CHECKING:
    from trainers import Prediction
    from trainers.tasks import Task


@click.command(
    cls=SectionedCommand,
    sections=PREDICTION_SECTIONS,
    epilog=examples(
        "tfrk predict out/run photo.jpg more-photos --csv predictions.csv",
        "tfrk predict out/run out/photos --split test --csv test.csv",
    ),
)
@click.argument("run")
@click.argument("inputs", metavar="DATA_OR_IMAGES...", nargs=-1, required=True)
@prediction_flags
@hardware_flags
@json_option
def predict(run: str, inputs: tuple[str, ...], as_json: bool, **flags: Any) -> None:
    """Predict labels with the model in the folder RUN, the --out of `tfrk train`.

    Give image files, folders of images, or a dataset. For a dataset, the default split is test,
    or else validation, and it needs no labels. The exit status is 1 if no image could be read.
    """
    hardware = load_trainers("Predicting", flags)
    import trainers
    from trainers.backends.choice import choose_backend
    from trainers.inference.prediction_table import PredictionTable
    from trainers.run.run_folder import RunFolder
    from trainers.tasks import TASKS

    predictions = trainers.predict(run, inputs, hardware=hardware, progress=True, **flags)
    rejected = sum(prediction.rejected is not None for prediction in predictions)
    settings = RunFolder(run).finished_run().settings
    task, names = TASKS[settings.task], settings.outputs
    unlabelled = ((prediction, None) for prediction in predictions)
    warnings = PredictionTable(names).warnings(flags["csv"], unlabelled) if flags["csv"] else []
    if rejected:
        warnings.append(f"{plural(rejected, 'image')} could not be read, and got no prediction.")
    if as_json:
        found = {
            "task": settings.task,
            task.outputs: names,
            "predictions": [_as_row(prediction, task) for prediction in predictions],
            "rejected": rejected,
        }
        show_json({"backend": choose_backend(hardware).name, **found, "warnings": warnings})
    elif flags["csv"]:
        show(f"Wrote {plural(len(predictions), 'row')} to {flags['csv']}")
    else:
        header = ["id", *(task.verdicts or names)]
        cells = ((*_as_cells(each), *[""] * len(header))[: len(header)] for each in predictions)
        show_table(header, cells, align="<<" if task.verdicts else "<")
    for warning in warnings:
        warn(warning)
    if rejected == len(predictions):
        raise click.exceptions.Exit(1)


def _as_row(prediction: "Prediction", task: "Task") -> dict[str, Any]:
    numbers_key = "probabilities" if task.has_classes else "values"
    numbers = getattr(prediction, numbers_key)
    numbers = None if numbers is None else numbers.tolist()
    highest = numbers and max(numbers)
    verdicts = {"class": prediction.class_name, "probability": highest, "tags": prediction.tags}
    found = {key: verdicts[key] for key in task.verdicts}
    return {"id": prediction.id, **found, numbers_key: numbers, "rejected": prediction.rejected}


def _as_cells(prediction: "Prediction") -> list[str]:
    if prediction.values is not None:
        return [prediction.id, *(f"{value:.6g}" for value in prediction.values)]
    if prediction.probabilities is None:
        return [prediction.id, f"(rejected: {prediction.rejected})"]
    if prediction.class_name is None:
        return [prediction.id, ", ".join(prediction.tags or ())]
    return [prediction.id, prediction.class_name, f"{prediction.probabilities.max():.1%}"]
