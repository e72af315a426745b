"""Brings a job's progress, summary and errors back from wherever it runs."""

import json
import logging
import re
import sys
import tempfile
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from typing import Any

import apache_beam as beam
import msgspec
from apache_beam.options.pipeline_options import GoogleCloudOptions, StandardOptions, TestOptions

from pipelines.job.context import NO_SOURCE_NAME
from pipelines.job.destination import Destination
from pipelines.job.monitor import StoppedError
from pipelines.runners.beam_options import runs_in_this_process, runs_on_dask
from pipelines.runners.steps import apply, monitor_of
from pipelines.summary import ShardSummary
from tfrecord_kit import errors
from tfrecord_kit.common.progress import Progress
from tfrecord_kit.storage import join, storage_for

_STEP_NOTE = re.compile(r" \[while running '.*?'\]")
_QUOTED_ERROR = re.compile(r"tfrecord_kit\.errors\.(\w+Error): (.*?) \[while running '", re.DOTALL)
_SECONDS_BETWEEN_LOOKS = 2.0
_LOGGERS_OF_FAILED_STEPS = ("apache_beam.runners.common", "apache_beam.runners.worker.sdk_worker")


def run_and_fetch(summaries: beam.PCollection) -> ShardSummary | None:
    """Beam has no way to return a value, so a cluster's comes from Dask's futures or in a file."""
    pipeline = summaries.pipeline
    if runs_in_this_process(pipeline):
        pipeline.run().wait_until_finish()
        return monitor_of(pipeline).summary
    if runs_on_dask(pipeline):
        return _run_on_dask(pipeline)
    cloud = pipeline.options.view_as(GoogleCloudOptions)
    with tempfile.TemporaryDirectory(prefix="tfrk-") as folder:
        path = join(cloud.temp_location or folder, f"tfrk-summary-{uuid.uuid4().hex}.json")
        _ = summaries | "Report" >> apply(_store_summary, path=path)
        result = pipeline.run()
        detached = pipeline.options.view_as(StandardOptions).no_wait_until_finish
        if cloud.template_location or pipeline.options.view_as(TestOptions).dry_run or detached:
            return None
        state = result.wait_until_finish()
        try:
            report = storage_for(path).read(path)
        except FileNotFoundError:
            raise errors.TfrecordKitError(
                f"The job ended as {state} and left no summary in {path}. If it wasn't cancelled, "
                "give Beam a --temp_location that the workers and this machine both reach."
            ) from None
        storage_for(path).delete(path)
    return msgspec.convert(json.loads(report), ShardSummary)


def _store_summary(summary: ShardSummary, *, path: str) -> list[Any]:
    storage_for(path).write(path, json.dumps(asdict(summary)).encode())
    return []


def _run_on_dask(pipeline: beam.Pipeline) -> ShardSummary:
    result = pipeline.run(test_runner_api=False)
    with result.client:  # Leaving it cancels what is left of the job.
        result.wait_until_finish()
        ((value,),) = result.client.gather(result.futures)
    summary: ShardSummary = getattr(value, "value", value)
    return summary


def hide_expected_tracebacks() -> None:
    """Beam logs each error on its way out of a step. Ours reach the caller, and say it all."""
    for name in _LOGGERS_OF_FAILED_STEPS:
        logging.getLogger(name).addFilter(_is_unexpected)


def _is_unexpected(_record: logging.LogRecord) -> bool:
    return not isinstance(sys.exception(), errors.TfrecordKitError | StoppedError)


@contextmanager
def plain_errors(*, source: str) -> Iterator[None]:
    """Raises our own errors as they were, without the step's name or a worker's traceback."""
    try:
        yield
    except (errors.TfrecordKitError, OSError) as error:
        if error.args and isinstance(error.args[0], str):
            error.args = (_plain(error.args[0], source), *error.args[1:])
        raise
    except Exception as error:
        if str(error).startswith("KeyboardInterrupt"):  # Beam makes a RuntimeError of it.
            raise KeyboardInterrupt from None
        if quoted := _QUOTED_ERROR.findall(str(error)):
            kind, message = quoted[-1]
            raise getattr(errors, kind)(_plain(message, source)) from error
        if type(error).__name__ in ("DataflowRuntimeException", "KilledWorker"):
            raise errors.TfrecordKitError(f"The job failed on the cluster: {error}") from error
        raise


def _plain(message: str, source: str) -> str:
    message = _STEP_NOTE.sub("", message)
    if message.startswith(f"{NO_SOURCE_NAME}:"):
        return source + message.removeprefix(NO_SOURCE_NAME)
    return message


@contextmanager
def watching_receipts(destination: Destination) -> Iterator[None]:
    """Shows the progress of workers elsewhere, by counting the receipts that they leave."""
    ended = threading.Event()

    def watch() -> None:
        pause = _SECONDS_BETWEEN_LOOKS
        with Progress("Writing", unit="shards") as progress:
            while not ended.wait(pause):
                started = time.monotonic()
                with suppress(errors.TfrecordKitError):  # The job reports its own troubles.
                    if claim := destination.current_claim():
                        progress.update(destination.count_receipts(claim.build), claim.num_shards)
                pause = max(_SECONDS_BETWEEN_LOOKS, 10 * (time.monotonic() - started))

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        ended.set()
        watcher.join(_SECONDS_BETWEEN_LOOKS)
