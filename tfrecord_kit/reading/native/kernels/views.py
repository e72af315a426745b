"""Cuts views out of decoded images."""

import numpy as np
from numpy import int32, uint8, uint16
from numpy.typing import NDArray

from tfrecord_kit.common.kernels import kernel
from tfrecord_kit.images import resampling
from tfrecord_kit.images.image_file import Pixels
from tfrecord_kit.images.programs import Output, Program, run_one

SPARE_BYTES = 32  # After the frames, since the resampler reads whole vectors.


@kernel
def cut_views(
    states: NDArray[np.void],
    frames: Pixels,
    sizes: NDArray[np.int64],
    boxes: NDArray[np.float64],
    bicubic: bool,
    views: Pixels,
    program: Program,
    outputs: Output,
) -> None:
    """Resamples the boxes [N, count, 4] of N images, and runs each view's program.

    Image n has `sizes[n]`, at the top left of frame n. A single one of `views` is used for all.
    `states` has room for one RESAMPLER.
    """
    state, count = states[0], boxes.shape[1]
    shape = views.shape[1], views.shape[2], views.shape[3]
    for n in range(len(sizes) * count):
        source, view = n // count, views[n % len(views)]
        height, width, own = sizes[source, 0], sizes[source, 1], boxes[source, n % count]
        box = own[0], own[1], own[2], own[3]
        tables = np.empty(resampling.begin(state, box, height, width, shape, bicubic), int32)
        resampling.fill_tables(state, box, height, width, bicubic, tables)
        sums_length, rows_length = resampling.scratch_lengths(state)
        sums, rows = np.empty(sums_length, uint16), np.empty(rows_length, uint8)
        ring = resampling.Ring(frames[source].reshape(-1), frames[0, 0].size, height, 0)
        resampling.advance(state, tables, ring, height, sums, rows, view.reshape(-1), view[0].size)
        run_one(program, n, view, outputs[n])
