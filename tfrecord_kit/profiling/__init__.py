"""Names the stage that limits an input pipeline, and measures what would help."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from tfrecord_kit.common.machine import require_tensorflow
from tfrecord_kit.profiling.measuring.budget import Budget
from tfrecord_kit.profiling.reports.profile import Profile

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    from tfrecord_kit.dataset.mixtures import Weights
    from tfrecord_kit.dataset.record_files import PathOrPaths
    from tfrecord_kit.reading.image_dataset import ImageDataset
    from tfrecord_kit.reading.options import Engine

__all__ = ["Profile", "profile"]


def profile(
    data: Iterable[Any] | Callable[[], Iterable[Any]] | ImageDataset | PathOrPaths | Weights,
    *,
    seconds: float = 30.0,
    target_rate: float | None = None,
    advice: bool = True,
    engine: Engine | None = None,
    **reader_options: Any,
) -> Profile:
    """Profiles any iterable of batches, or our reader on a dataset, in at most `seconds`.

    For a generator, give the function that makes it, so that it can start again.
    `target_rate` is the images/s that training would take. `reader_options` are those of
    `train_batches` or `train_arrays`, with batches of 128 unless said.
    Print the result, or call its `to_dict` or `to_html`.
    """
    from tfrecord_kit.profiling.entry import is_stored, profile_within

    if is_stored(data) and engine == "graph":
        require_tensorflow("The graph engine")
        importlib.import_module("tensorflow")  # Before the clock starts.
    if engine is not None:
        reader_options["engine"] = engine
    return profile_within(
        Budget(seconds), lambda: data, reader_options, target=target_rate, advice=advice
    )
