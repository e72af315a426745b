"""All that we use of Beam's private parts. Its tests fail when Beam changes them."""

import apache_beam as beam
from apache_beam.options.pipeline_options import DirectOptions

from pipelines.runners.beam_options import runs_in_this_process

_MILLISECONDS_BETWEEN_SAMPLES = 4


def turn_off_timed_flush(pipeline: beam.Pipeline) -> None:
    """In its multi_threading mode, FnApiRunner drops what is written during a timed flush."""
    if pipeline.options.view_as(DirectOptions).direct_running_mode == "multi_threading":
        from apache_beam.runners.portability.fn_api_runner import worker_handlers

        # Beam's option for this takes 0 to mean the default, and reaches only the workers' side.
        worker_handlers.DATA_BUFFER_TIME_LIMIT_MS = 0


def shorten_sampler_waits(pipeline: beam.Pipeline) -> None:
    """Each stage ends by waiting for a thread to wake, which samples only every 200 ms."""
    if runs_in_this_process(pipeline):
        from apache_beam.runners.worker.statesampler import StateSampler

        StateSampler.__init__.__defaults__ = (_MILLISECONDS_BETWEEN_SAMPLES,)
