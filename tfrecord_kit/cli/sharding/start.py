"""Runs a `tfrk shard` job, without the log noise of Beam and its runners."""

import gc
import importlib
import logging
import sys
import warnings
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import click

from tfrecord_kit.cli import OWN_PROCESS
from tfrecord_kit.cli.loading import debugging, load_own_package
from tfrecord_kit.cli.sharding.options import read_classes
from tfrecord_kit.cli.sharding.summary import show_summary

_OBJECTS_BETWEEN_COLLECTIONS = 100_000
# What Beam's optional extras install. It imports those that it finds, a quarter of its start-up.
_BEAM_EXTRAS = ("google.cloud", "google.auth", "google.api_core", "boto3", "azure")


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
    context = click.get_current_context()
    # Another runner may need the extras, and so may TFDS, or a program that has called us.
    if context.obj == OWN_PROCESS and not options["beam_args"] and context.info_name != "tfds":
        _load_beam_without_extras()
    import pipelines  # Late, so that `tfrk --help` doesn't load Beam.

    show_summary(choose(pipelines)(progress=True, **options), as_json, flag_warnings)
    if context.obj == OWN_PROCESS:
        gc.freeze()  # Or Python would search all that it has imported for cycles, as it exits.


def _load_beam_without_extras() -> None:
    """Buckets are reached through our own clients, which can still import these afterwards."""
    hidden: dict[str, Any] = {name: None for name in _BEAM_EXTRAS if name not in sys.modules}
    sys.modules.update(hidden)
    try:
        importlib.import_module("apache_beam")
    finally:
        for name in hidden:
            del sys.modules[name]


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
