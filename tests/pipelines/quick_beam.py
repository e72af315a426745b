"""Spares the tests' own pipelines what `parse_beam_options` spares those of the product."""

import functools

from apache_beam.options.pipeline_options import PipelineOptions


def spare_repeated_work():
    # Each type check asks for a view, and each new view builds a parser. Views share their values.
    PipelineOptions.view_as = functools.lru_cache(maxsize=64)(PipelineOptions.view_as)
