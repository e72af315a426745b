"""The public functions. Each chooses the back end before it loads Keras, which can't change it."""

import os
from collections.abc import Callable, Sequence
from typing import Any

from tfrecord_kit.common.text import parse_image_size
from trainers.backends.choice import prepare_backend
from trainers.options import Hardware, TrainOptions
from trainers.planning.splits import Data
from trainers.scoring.prediction import Prediction

_Path = str | os.PathLike[str]
_Model = (
    _Path | Callable[..., Any]
)  # A name or a file, a Keras model, or a function that builds one.


def train(
    model: _Model,
    data: Data,
    out: _Path,
    *,
    options: TrainOptions | None = None,
    hardware: Hardware | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> dict[str, Any]:
    """Trains `model` on `data`, or resumes the run in `out`, and returns its metrics.json."""
    hardware = _prepared(hardware, "Training")
    from trainers.training import train_model

    return train_model(
        _path_as_text(model),
        data,
        out,
        options or TrainOptions(),
        hardware,
        overwrite=overwrite,
        progress=progress,
    )


def evaluate(
    run: _Path,
    data: Data,
    *,
    split: str | Sequence[str] | None = None,
    batch_size: int | None = None,
    hardware: Hardware | None = None,
    csv: _Path | None = None,
    grid: _Path | None = None,
    with_labels: bool = False,
    best: bool = False,
    tta: int = 1,
    model: _Model | None = None,
    progress: bool = False,
) -> dict[str, Any]:
    """The loss and metrics of the run's model over a split's labelled, held-out examples."""
    hardware = _prepared(hardware, "Evaluating")
    from trainers.inference.predicting import evaluate_model
    from trainers.inference.trained_model import TrainedModel

    builder = _path_as_text(model)
    trained = TrainedModel(
        run, hardware, batch_size=batch_size, best=best, tta=tta, builder=builder, progress=progress
    )
    return evaluate_model(trained, data, split, csv=csv, grid=grid, with_labels=with_labels)


def predict(
    run: _Path,
    inputs: Data | Sequence[_Path],
    *,
    split: str | Sequence[str] | None = None,
    batch_size: int | None = None,
    hardware: Hardware | None = None,
    csv: _Path | None = None,
    grid: _Path | None = None,
    best: bool = False,
    tta: int = 1,
    model: _Model | None = None,
    progress: bool = False,
) -> list[Prediction]:
    """Predicts for a dataset's split, or image files and folders of them."""
    hardware = _prepared(hardware, "Predicting")
    from trainers.inference.predicting import predict_with
    from trainers.inference.trained_model import TrainedModel

    builder = _path_as_text(model)
    trained = TrainedModel(
        run, hardware, batch_size=batch_size, best=best, tta=tta, builder=builder, progress=progress
    )
    return predict_with(trained, inputs, split, csv=csv, grid=grid)


def synthetic_rate(
    model: str,
    *,
    image_size: int | tuple[int, int],
    channels: int,
    num_classes: int,
    batch_size: int,
    seconds: float,
    hardware: Hardware | None = None,
) -> float:
    """Training images/s when input costs nothing. `model` is a name or a .keras file."""
    hardware = _prepared(hardware, "Timing a model")
    from trainers.diagnostics.speed import rate_without_input

    shape = (*parse_image_size(image_size), channels)
    return rate_without_input(model, shape, num_classes, batch_size, seconds, hardware)


def _path_as_text(model: _Model | None) -> Any:
    return os.fspath(model) if isinstance(model, os.PathLike) else model


def _prepared(hardware: Hardware | None, purpose: str) -> Hardware:
    hardware = hardware or Hardware()
    prepare_backend(hardware, purpose)
    return hardware
