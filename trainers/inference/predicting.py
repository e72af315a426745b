"""`evaluate` and `predict`: which examples to take, and the files to write."""

import math
import os
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from tfrecord_kit import ImageDataset
from tfrecord_kit.errors import DataError, OptionError
from tfrecord_kit.storage import absolute, storage_for
from trainers.inference import prediction_inputs
from trainers.inference.held_out import select_examples
from trainers.inference.prediction_table import Prediction, PredictionTable
from trainers.inference.trained_model import Rows, TrainedModel
from trainers.planning.splits import Data, opened, splits_to_predict
from trainers.run import pictures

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
        raise OptionError("--with-labels adds a column to the table. Add --csv OUT.")
    dataset, settings, score = opened(data), model.run.settings, model.score
    selection = select_examples(dataset, split, settings, model.folder)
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
        "targets" if settings.targets else "classes": score.by_name(),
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
    if not isinstance(inputs, ImageDataset):
        paths = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
        names = [os.fspath(path) for path in paths]
        if len(names) != 1 or not prediction_inputs.is_dataset(names[0]):
            if split is not None:
                raise OptionError("--split is for a dataset, and these are images. Leave it out.")
            return model.on_files(names)
        inputs = names[0]
    data = opened(inputs)
    splits = splits_to_predict(data, split, ("test",), ("validation",))
    return model.on_dataset(data, splits, scores=False, left_out={})


def _written(
    rows: Rows, model: TrainedModel, table: PredictionTable, csv: _Path | None, grid: _Path | None
) -> Rows:
    """Passes the rows on. The files appear whole at the end, or not at all."""
    with ExitStack() as files:
        lines, picture = (
            files.enter_context(storage_for(absolute(path)).writer(absolute(path)))
            if path
            else None
            for path in (csv, grid)
        )
        if lines:
            lines.write(table.header())
        for row in rows:
            if lines:
                lines.write(table.row(*row))
            yield row
        if picture:
            picture.write(pictures.draw_predictions(model.score.sample))
