"""`evaluate` and `predict`: which examples to take, and the files to write."""

import math
import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from typing import Any

from tfrecord_kit import ImageDataset
from tfrecord_kit.errors import DataError, OptionError, option
from tfrecord_kit.storage import absolute, is_remote, storage_for
from trainers.inference import prediction_inputs
from trainers.inference.held_out import select_examples
from trainers.inference.prediction_table import PredictionTable
from trainers.inference.trained_model import Rows, TrainedModel
from trainers.planning.splits import Data, opened, splits_to_predict
from trainers.probe import check_writable
from trainers.scoring import pictures
from trainers.scoring.prediction import Prediction
from trainers.tasks import TASKS

_Path = str | os.PathLike[str]


def evaluate_model(
    model: TrainedModel,
    data: Data,
    split: str | Sequence[str] | None,
    *,
    csv: _Path | None,
    grid: _Path | None,
    with_labels: bool,
) -> dict[str, Any]:
    if with_labels and not csv:
        raise OptionError(
            f"{option('with_labels', True)} adds a column to the table. Add {option('csv', 'OUT')}."
        )
    dataset, settings, score = opened(data), model.run.settings, model.score
    selection = select_examples(dataset, split, model.run, model.folder)
    splits, table = selection.splits, PredictionTable(settings.outputs, settings.task, with_labels)
    rows = model.on_dataset(dataset, splits, scores=True, left_out=selection.left_out)
    rows = _written(rows, model, table, csv, grid)
    warnings = selection.warnings + (table.warnings(csv, rows) if csv else [])
    for _ in rows:  # Each is scored as it passes.
        pass
    if not math.isfinite(score.loss):
        raise DataError(
            f"{dataset.root}: the model gives NaN for some of {', '.join(splits)}. If a column "
            "has gaps there, the model must fill them in: they are NaN, or the category -1."
        )
    return {
        "backend": model.backend.name,
        "engine": model.engine,
        "task": settings.task,
        "split": ",".join(splits),
        "examples": score.examples,
        "trained_on": selection.trained_on,
        **score.figures(),
        "loss": score.loss,
        TASKS[settings.task].outputs: score.by_name(),
        "warnings": warnings,
    }


def predict_with(
    model: TrainedModel,
    inputs: Data | Sequence[_Path],
    split: str | Sequence[str] | None,
    *,
    csv: _Path | None,
    grid: _Path | None,
) -> list[Prediction]:
    table = PredictionTable(model.run.settings.outputs, model.run.settings.task)
    rows = _written(_rows_for(model, inputs, split), model, table, csv, grid)
    return [prediction for prediction, _ in rows]


def _rows_for(
    model: TrainedModel, inputs: Data | Sequence[_Path], split: str | Sequence[str] | None
) -> Rows:
    if not isinstance(inputs, ImageDataset | Mapping):
        paths = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
        names = [os.fspath(path) for path in paths]
        if len(names) != 1 or not prediction_inputs.is_dataset(names[0]):
            if split is not None:
                raise OptionError(
                    f"{option('split')} is for a dataset, and these are images. Leave it out."
                )
            return model.on_files(names)
        inputs = names[0]
    data = opened(inputs)
    splits = splits_to_predict(data, split, ("test",), ("validation",))
    return model.on_dataset(data, splits, scores=False, left_out={})


def _written(
    rows: Rows, model: TrainedModel, table: PredictionTable, csv: _Path | None, grid: _Path | None
) -> Rows:
    """Passes the rows on, and then writes the files, each whole or not at all."""
    for path in map(absolute, filter(None, (csv, grid))):
        if not is_remote(path):
            check_writable(os.path.dirname(path))
    with tempfile.TemporaryFile() as lines:  # It has no name, so a killed process leaves nothing.
        lines.write(table.header())
        for row in rows:
            if csv:
                lines.write(table.row(*row))
            yield row
        if csv:
            lines.seek(0)
            with storage_for(absolute(csv)).writer(absolute(csv)) as stream:
                shutil.copyfileobj(lines, stream)
    if grid:
        picture = pictures.draw_predictions(model.score.sample)
        storage_for(absolute(grid)).write(absolute(grid), picture)
