"""Where the Python call and the command meet: opens what is to be profiled, and runs it."""

import dataclasses
import math
import os
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from numbers import Real
from operator import attrgetter
from typing import Any

from tfrecord_kit.common.deadline import OverdueError, within
from tfrecord_kit.errors import DataError, OptionError, option
from tfrecord_kit.profiling import session
from tfrecord_kit.profiling.loaders.source import BatchSource, Remade
from tfrecord_kit.profiling.measuring.budget import Budget
from tfrecord_kit.profiling.reports.profile import Profile
from tfrecord_kit.profiling.subjects.any_iterable import AnyIterable
from tfrecord_kit.profiling.subjects.base import Subject
from tfrecord_kit.profiling.subjects.own_reader import OwnReader
from tfrecord_kit.profiling.user_code import is_maker
from tfrecord_kit.reading.image_dataset import ImageDataset, open_dataset

_TF_DATA = ("tensorflow", "data.Dataset")
_DATA_LOADER = ("torch.utils.data", "DataLoader")


def profile_within(
    budget: Budget,
    load: Callable[[], Any],
    reader_options: Mapping[str, Any],
    *,
    name: str = "dataset",
    target: float | session.UntimedModel | None = None,
    advice: bool = True,
    say: Callable[[str], None] = lambda _: None,
) -> Profile:
    """Profiles what `load` gives. That call counts against the budget, since it too may hang."""
    if not (target is None or isinstance(target, session.UntimedModel) or 0 < target < math.inf):
        raise OptionError(f"The target rate must be a number above 0, not {target!r}.")
    if (tf := sys.modules.get("tensorflow")) and not tf.executing_eagerly():
        raise OptionError("Profiling needs eager execution. Call it outside any tf.function.")
    with tempfile.TemporaryDirectory(prefix="tfrk-profile-", ignore_cleanup_errors=True) as scratch:
        try:
            subject = within(budget.left, lambda: _subject(load(), reader_options, name, scratch))
        except OverdueError:
            raise DataError(
                f"{name}: building the pipeline took over {budget.spent:.1f} s. If it is only "
                f"slow, raise {option('seconds')}."
            ) from None
        run = partial(session.run, subject, budget, target=target, advice=advice, say=say)
        if not isinstance(subject, AnyIterable):
            return run()
        with subject.in_use():
            result = run()
        counting = subject.how_it_was_counted(result.first_batch_s)
        return dataclasses.replace(result, notes=(*counting, *result.notes))


def is_stored(data: Any) -> bool:
    """Whether it is for our reader, and no pipeline of the user's."""
    paths = data if isinstance(data, list | tuple) or _is_mixture(data) else [data]
    return isinstance(data, ImageDataset) or all(isinstance(p, str | os.PathLike) for p in paths)


def _is_mixture(data: Any) -> bool:
    weights = [*data.values()] if isinstance(data, Mapping) else []
    return bool(weights) and all(isinstance(weight, Real) for weight in weights)


def _subject(data: Any, reader_options: Mapping[str, Any], name: str, scratch: str) -> Subject:
    if is_stored(data):
        data = data if isinstance(data, ImageDataset) else open_dataset(data)
        return OwnReader(data, reader_options, scratch)
    pipeline, stage = data, getattr(data, "__name__", type(data).__name__)
    if is_maker(data):
        pipeline = data()
        if isinstance(pipeline, Iterator):
            pipeline = Remade(data, pipeline)
        else:
            stage = type(pipeline).__name__
    if not isinstance(pipeline, Iterable) or isinstance(pipeline, Mapping | str | bytes):
        raise OptionError(
            f"Can't profile a {type(pipeline).__name__}. Give a tf.data.Dataset, a DataLoader, any "
            "other iterable of batches, or a function that returns one of those."
        )
    if isinstance(pipeline, tuple) and any(map(_is_loader, pipeline)):
        raise OptionError(f"{name} gave a tuple of pipelines. Name a function that returns one.")
    if reader_options:
        raise OptionError(
            f"{', '.join(reader_options)}: only for our reader. A pipeline of your own is "
            "profiled as it is."
        )
    if _is_a(pipeline, *_TF_DATA):
        from tfrecord_kit.profiling.subjects.any_pipeline import AnyPipeline

        return AnyPipeline(pipeline, name, scratch)
    if _is_a(pipeline, *_DATA_LOADER):
        from tfrecord_kit.profiling.subjects.torch_loader import TorchLoader

        return TorchLoader(pipeline, name)
    return AnyIterable(BatchSource(pipeline), name, stage)


def _is_loader(value: Any) -> bool:
    return _is_a(value, *_TF_DATA) or _is_a(value, *_DATA_LOADER)


def _is_a(value: Any, module: str, kind: str) -> bool:
    loaded = sys.modules.get(module)  # Whoever made one has imported it.
    return loaded is not None and isinstance(value, attrgetter(kind)(loaded))
