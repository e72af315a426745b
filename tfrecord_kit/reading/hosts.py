"""One input pipeline's part of a global batch."""

from dataclasses import dataclass

import tensorflow as tf

from tfrecord_kit.errors import OptionError
from tfrecord_kit.reading.options import BatchOptions


@dataclass(frozen=True, kw_only=True)
class Host:
    number: int
    count: int
    step_size: int  # Examples that it gives in one training step.
    batch_size: int  # Examples in each batch that it yields.


def host_of(options: BatchOptions) -> Host:
    context = options.input_context
    count = context.num_input_pipelines if context else 1
    replicas = max(count, (context or tf.distribute.get_strategy()).num_replicas_in_sync)
    if options.batch_size % replicas:
        raise OptionError(
            f"batch_size is global, and {replicas} replicas can't share {options.batch_size} "
            f"examples evenly. Use a multiple of {replicas}, such as "
            f"{-(-options.batch_size // replicas) * replicas}."
        )
    if replicas % count:
        raise OptionError(f"{count} input pipelines can't feed {replicas} replicas evenly.")
    return Host(
        number=context.input_pipeline_id if context else 0,
        count=count,
        step_size=options.batch_size // count,
        batch_size=options.batch_size // replicas if context else options.batch_size,
    )
