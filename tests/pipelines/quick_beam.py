"""Over half of a tiny job's time goes to questions that Beam asks again and again.

Only the tests' own process is spared them. A `tfrk` that a test starts has Beam as it is.
"""

import functools

from apache_beam.options.pipeline_options import PipelineOptions

from pipelines.runners import steps


def spare_repeated_work():
    # Each type check asks for a view, and each new view builds a parser. Views share their values.
    PipelineOptions.view_as = functools.lru_cache(maxsize=64)(PipelineOptions.view_as)
    # Beam inspects every listed method for state and timers, which these steps don't have.
    steps._Apply.__dir__ = steps._ApplyToBatches.__dir__ = lambda _: []
