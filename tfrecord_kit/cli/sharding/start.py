"""Runs a `tfrk shard` job, without the log noise of Beam and its runners."""

import gc
import logging
import warnings
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

from tfrecord_kit.cli.loading import debugging, load_own_package
from tfrecord_kit.cli.sharding.options import read_classes
from tfrecord_kit.cli.sharding.summary import show_summary

_OBJECTS_BETWEEN_COLLECTIONS = 100_000


def run_job(
    choose: Callable[[ModuleType], Callable[..., Any]],
    options: dict[str, Any],
    encoding: str | None,
) -> None:
    """Gives a command's options to the function that `choose` takes from `pipelines`."""
    as_json, flag_warnings = options.pop("as_json"), read_classes(options, encoding)
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)  # A job makes many tuples, and few cycles.
    load_own_package("pipelines")
    if not debugging():
        _hide_logs(options["beam_args"])
    import pipelines  # Late, so that `tfrk --help` doesn't load Beam.

    show_summary(choose(pipelines)(progress=True, **options), as_json, flag_warnings)


def _hide_logs(beam_args: Sequence[str]) -> None:
    warnings.filterwarnings("ignore", module=r"(apache_beam|google|dask|distributed)\b")
    logging.getLogger("apache_beam").setLevel(logging.CRITICAL)
    logging.getLogger().addHandler(logging.NullHandler())  # Or Beam adds a noisy one.
    if beam_args:  # These tell of a misspelt option, and of where to watch the job.
        _show_logs("apache_beam.options.pipeline_options", "Unparseable", "Discarding")
        _show_logs(
            "apache_beam.runners.dataflow.internal.apiclient",
            "Submitted",
            "To access",
            "A template",
        )


def _show_logs(name: str, *beginnings: str) -> None:
    logger = logging.getLogger(name)
    handler = logging.StreamHandler()
    handler.addFilter(lambda record: record.getMessage().startswith(beginnings))
    logger.setLevel(logging.INFO)
    logger.handlers = [handler]
