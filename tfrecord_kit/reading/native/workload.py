"""How much work is handed to a thread at once, and how much is under way: bounded in bytes."""

from typing import NamedTuple

import numpy as np

from tfrecord_kit.reading.plans import ReadPlan, TrainPlan

_PIXEL_BYTES_IN_FLIGHT = 512_000_000
_RECORD_BYTES_IN_FLIGHT = 128_000_000  # A waiting chunk keeps its whole window in memory.
# Large enough that Python's part of a chunk or a group is lost in the rest.
_CHUNK_BYTES = 20_000_000
_GROUP_ROWS = 2_048
_BYTES_IN_BULK = 20_000_000  # Of JPEGs, which repay loading the batch decoder.
_CHUNK_ROWS_TO_DECODE = 128


class Workload(NamedTuple):
    chunk_size: int
    chunks_in_flight: int
    steps_in_flight: int
    group_size: int  # The rows that are parsed together.
    in_bulk: bool


def workload_of(plan: ReadPlan, *, whole_parts: bool) -> Workload:
    """`whole_parts` says that a step works on whole parts, so that each thread needs its own."""
    step_size, threads = plan.share.step_size, plan.threads
    row_bytes = plan.image_bytes * (1 + (plan.dtype != np.uint8) * plan.dtype.itemsize)
    rows = _PIXEL_BYTES_IN_FLIGHT // (row_bytes + plan.field_bytes)
    if not plan.options.cache:
        rows = min(rows, int(_RECORD_BYTES_IN_FLIGHT / max(plan.record_bytes, 1)))
    # With many threads the chunks shrink, so that there are enough of them within the limit.
    most = min(_CHUNK_BYTES // plan.image_bytes, rows // (2 * threads))
    image = plan.stored.schema.image
    if not image.is_raw or image.packing or plan.cropping.resizes:
        most = min(most, _CHUNK_ROWS_TO_DECODE)
    chunks_per_step = -(-step_size // max(most, 1))
    chunk_size = -(-step_size // chunks_per_step)
    wanted = max(2 * threads, (threads + 1 if whole_parts else 2) * chunks_per_step)
    chunks = max(min(wanted, rows // chunk_size), 2)
    # Packed images are unpacked as they are parsed, so a group's would all be in memory.
    group_size = chunk_size if image.packing else -(-_GROUP_ROWS // step_size) * step_size
    num_bytes = sum(shard.num_bytes for shard in plan.stored.shards_of(plan.options.split))
    in_bulk = isinstance(plan, TrainPlan) or num_bytes >= _BYTES_IN_BULK
    return Workload(chunk_size, chunks, -(-chunks // chunks_per_step), group_size, in_bulk)
