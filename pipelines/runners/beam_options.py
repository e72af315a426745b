"""Beam's own options, checked, and with the defaults that each runner needs."""

import importlib.util
from collections.abc import Sequence
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import (
    DirectOptions,
    PipelineOptions,
    StandardOptions,
)

from tfrecord_kit.common.machine import usable_cores
from tfrecord_kit.errors import OptionError, missing_extra

_DASK_MODULE = "apache_beam.runners.dask.dask_runner"  # Beam knows this runner by no short name.


class _Options(PipelineOptions):
    """Options that keep their views. Beam asks for hundreds, and builds a parser for each."""

    def view_as(self, cls: type[PipelineOptions]) -> PipelineOptions:
        # Beam's __setattr__ takes only options. A view shares its values, so it never gets stale.
        views = self.__dict__.setdefault("_views", {})
        if cls not in views:
            views[cls] = super().view_as(cls)
        return views[cls]

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in super().__getstate__().items() if key != "_views"}


def parse_beam_options(beam_args: Sequence[str]) -> PipelineOptions:
    flags = list(beam_args)
    if flags and not flags[0].startswith("-"):
        raise OptionError(
            f"{flags[0]}: one argument too many. Quote a path that has spaces; Beam's options go "
            "after `--`, like `-- --runner=DaskRunner`."
        )
    options = _parsed(flags)
    if "dask" in runner_name(options):
        _load_dask_runner()  # Only then does Beam know its options.
        options = _parsed(flags)
        options.view_as(StandardOptions).runner = f"{_DASK_MODULE}.DaskRunner"
        _choose_dask_partitions(options)
    # DirectRunner would download Prism, and run the job in other processes.
    if runner_name(options) in ("", "direct", "directrunner"):
        options.view_as(StandardOptions).runner = "FnApiRunner"
    return options


def runner_name(options: PipelineOptions) -> str:
    return str(options.view_as(StandardOptions).runner or "").lower()


def runs_in_this_process(pipeline: beam.Pipeline) -> bool:
    direct = pipeline.options.view_as(DirectOptions)
    is_embedded = direct.direct_num_workers == 1 and direct.direct_running_mode == "in_memory"
    return is_embedded and type(pipeline.runner).__name__ == "FnApiRunner"


def runs_on_dask(pipeline: beam.Pipeline) -> bool:
    return type(pipeline.runner).__name__ == "DaskRunner"


def _parsed(flags: list[str]) -> PipelineOptions:
    try:
        options = _Options(flags)
        options.get_all_options()
    except SystemExit:  # argparse has said why.
        raise OptionError("Beam refused the options after `--`.") from None
    return options


def _load_dask_runner() -> None:
    if importlib.util.find_spec("distributed") is None:
        raise missing_extra("DaskRunner needs Dask", "dask")
    importlib.import_module(_DASK_MODULE)


def _choose_dask_partitions(options: PipelineOptions) -> None:
    """One for each thread of the cluster. Left to itself, DaskRunner ignores the cluster's size."""
    from apache_beam.runners.dask.dask_runner import DaskOptions
    from distributed import Client

    dask = options.view_as(DaskOptions)
    if dask.npartitions or dask.partition_size:
        return
    threads = 0
    if dask.address or dask.scheduler_file:
        where = {"address": dask.address, "scheduler_file": dask.scheduler_file}
        timeout = {"timeout": dask.timeout} if isinstance(dask.timeout, int) else {}
        try:
            with Client(**where, **timeout, set_as_default=False) as client:
                threads = sum(client.nthreads().values())
        except (OSError, ValueError) as error:
            raise OptionError(
                f"{dask.address or dask.scheduler_file}: no Dask scheduler answers ({error}). "
                "Check that it runs, and its address."
            ) from error
    dask.npartitions = threads or usable_cores()
