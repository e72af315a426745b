"""Takes a batch of JPEGs through the lanes, a run of MCUs at a time.

A run lies wholly inside the part of the image that is wanted, or wholly outside it, where only its
codes are followed. When a row of MCUs is complete, its pixels go to the output or the resampler,
so no image is ever held whole at its stored size.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy import int64, uint8
from numpy.typing import NDArray

from tfrecord_kit.common import simd
from tfrecord_kit.common.arrays import Bytes
from tfrecord_kit.common.kernels import kernel
from tfrecord_kit.common.simd import inlined, read, store, subroutine
from tfrecord_kit.images import resampling
from tfrecord_kit.images.image_file import Pixels
from tfrecord_kit.images.jpeg import colour, huffman, idct, markers
from tfrecord_kit.images.jpeg.headers import HEADER
from tfrecord_kit.images.jpeg.workspace import LANES, MARGIN, MAX_COLUMNS, RUN, workspace
from tfrecord_kit.images.programs import Program, run_one

DECLINED, STOPPED_BELOW_BOX = 0, -1
JOB = np.dtype(
    [
        ("header", HEADER),
        ("scale", int64),  # The image is decoded 1, 2, 4 or 8 times smaller.
        ("box", np.float64, 4),  # Top, left, height and width, in those smaller pixels.
        ("margins", int64, 2),  # Rows below and columns to the right that are black, not the box.
        ("bicubic", int64),
        ("resamples", int64),  # False only to time the decoding apart.
        ("checks_all", int64),  # Follow the codes to the file's end, also below the box.
        ("scan_end", int64),  # The result: where EOI is, or one of the two values above.
    ]
)


def side_by_side(files: Sequence[bytes]) -> tuple[Bytes, NDArray[int64]]:
    """One buffer with all the files, and where each begins and ends in it."""
    bounds = np.cumsum([0, *map(len, files)])
    return np.frombuffer(bytearray().join(files), uint8), np.stack(
        [bounds[:-1], bounds[1:]], axis=1
    )


def is_loaded() -> bool:
    """Until it is, the first call takes a tenth of a second, or several seconds to compile."""
    return bool(_decode.overloads)  # type: ignore[attr-defined]


def jobs_for(headers: NDArray[Any]) -> NDArray[Any]:
    """For whole images, unless the caller then changes them."""
    jobs = np.zeros(len(headers), JOB)
    jobs["header"], jobs["scale"], jobs["resamples"], jobs["checks_all"] = headers, 1, 1, 1
    jobs["box"][:, 2], jobs["box"][:, 3] = headers["height"], headers["width"]
    return jobs


def decode(
    data: Bytes, jobs: NDArray[Any], images: Pixels, program: Program, outputs: NDArray[uint8]
) -> int:
    """Fills `images[n]` from job n and runs its program, while the pixels are in the CPU's cache.

    Gives the number of jobs that were declined. Images with no rows ask only for the check.
    """
    return _decode(workspace(), data, jobs, images, program, outputs)


@kernel(_nrt=False, fastmath=False)
def _decode(
    workspaces: NDArray[Any],
    data: Bytes,
    jobs: NDArray[Any],
    images: Pixels,
    program: Program,
    outputs: NDArray[uint8],
) -> int:
    work, shape = workspaces[0], (images.shape[1], images.shape[2], images.shape[3])
    for n in range(LANES):
        huffman.make_idle(work, work.lanes[n])
    started = busy = done = free = 0
    while True:
        while busy < LANES and started < len(jobs):
            while work.lanes[free].job >= 0:
                free = (free + 1) % LANES
            lane, jobs[started].scan_end = work.lanes[free], DECLINED
            if _begin_image(work, lane, data, jobs[started], shape):
                lane.job, busy = started, busy + 1
            else:
                huffman.make_idle(work, lane)
            started += 1
        if not busy:
            return len(jobs) - done
        lane = work.lanes[huffman.decode_until_one_stops(work, not shape[0])]
        n = lane.job
        if not _next_run(work, lane, data, jobs[n], images[n]):
            huffman.make_idle(work, lane)
            busy -= 1
            if jobs[n].scan_end != DECLINED:
                _clear_margins(jobs[n], images[n])
                run_one(program, n, images[n], outputs[n])
                done += 1


@subroutine
def _begin_image(work: Any, lane: Any, data: Bytes, job: Any, shape: tuple[int, int, int]) -> bool:
    header = job.header
    if not header.is_taken:
        return False
    _describe_components(lane, data, job)
    lane.top_mcu = lane.bottom_mcu = 0
    if shape[0] and not _choose_part(work, lane, job, shape):
        return False
    if not huffman.begin_scan(work, lane, data, header, not shape[0]):
        return False
    lane.row = lane.column = 0
    if job.checks_all:
        lane.mcus_left = lane.mcus_across * _divide_up(header.height, 8 * header.v)
    else:
        lane.mcus_left = lane.mcus_across * (lane.bottom_mcu - 1) + lane.right_mcu
    _begin_run(lane, data, header)
    return True


@inlined
def _divide_up(a: int, b: int) -> int:
    return (a + b - 1) // b


@inlined
def _describe_components(lane: Any, data: Bytes, job: Any) -> None:
    """A.1.1, with libjpeg's scaling."""
    header, size = job.header, 8 // job.scale
    lane.mcus_across = _divide_up(header.width, 8 * header.h)
    lane.mcu_width, lane.mcu_height = header.h * size, header.v * size
    for n in range(header.components):
        component = lane.components[n]
        component.h, component.v = (1, 1) if n else (header.h, header.v)
        # In a scaled 4:2:0 image, a larger transform takes the place of upsampling.
        component.size = min(size * header.v, 8) if n else size
        component.rows = _divide_up(header.height * component.v * component.size, 8 * header.v)
        component.columns = _divide_up(header.width * component.h * component.size, 8 * header.h)
        for k in range(64):
            value = read(data, header.quantization_tables[n] + k)
            store(component.quantization, read(huffman.ZIGZAG, k), value)
            store(component.quantization, read(huffman.ZIGZAG, k) + 8, value)


@inlined
def _choose_part(work: Any, lane: Any, job: Any, frame: tuple[int, int, int]) -> bool:
    """Finds the pixels and the MCUs that the box needs. False if they don't fit the workspace."""
    shape = frame[0] - job.margins[0], frame[1] - job.margins[1], frame[2]
    if not (0 < shape[0] <= frame[0] and 0 < shape[1] <= frame[1]):  # So writes stay in the frame.
        return False
    height, width, channels = lane.components[0].rows, lane.components[0].columns, shape[2]
    box, resampler = (job.box[0], job.box[1], job.box[2], job.box[3]), lane.resampler
    lane.is_whole = (
        not (box[0] or box[1]) and box[2] == height == shape[0] and box[3] == width == shape[1]
    )
    lane.top, lane.bottom, lane.left, lane.right, lane.pixel_rows = 0, height, 0, width, 1
    if not lane.is_whole:
        tables, bicubic = lane.resampling_tables, bool(job.bicubic)
        if resampling.begin(resampler, box, height, width, shape, bicubic) > len(tables):
            return False
        resampling.fill_tables(resampler, box, height, width, bicubic, tables)
        lane.top, lane.bottom = resampler.rows.first, resampler.rows.end
        lane.left, lane.right = resampler.columns.first, resampler.columns.end
        lane.pixel_rows = resampling.rows_needed(resampler) + lane.mcu_height + 1
    # Upsampling needs a sample more on each side, and starts at an even column.
    lane.components_wanted = job.header.components if channels == 3 else 1
    wide = int(lane.components_wanted == 3 and lane.mcu_width > lane.components[1].size)
    tall = int(lane.components_wanted == 3 and lane.mcu_height > lane.components[1].size)
    lane.top_mcu = max(lane.top - tall, 0) // lane.mcu_height
    lane.bottom_mcu = _divide_up(min(lane.bottom + tall, height), lane.mcu_height)
    lane.left_mcu = max(lane.left - wide, 0) // lane.mcu_width
    lane.right_mcu = _divide_up(min(lane.right + wide, width), lane.mcu_width)
    lane.left, lane.is_wide, lane.is_tall = lane.left & ~wide, wide, tall
    columns = (lane.right_mcu - lane.left_mcu) * lane.mcu_width
    lane.next_row = lane.top
    lane.sample_stride = columns + 2 * MARGIN
    lane.pixel_stride = (lane.right - lane.left) * channels + MARGIN
    fits_ring = lane.pixel_rows * lane.pixel_stride <= len(lane.pixels)
    # The second bound also keeps `resampling.scratch_lengths` within the workspace.
    return bool(fits_ring and max(columns, shape[1]) <= MAX_COLUMNS)


@inlined
def _begin_run(lane: Any, data: Bytes, header: Any) -> None:
    in_rows = lane.top_mcu <= lane.row < lane.bottom_mcu
    lane.is_wanted = in_rows and lane.left_mcu <= lane.column < lane.right_mcu
    end = lane.mcus_across
    if in_rows and lane.column < lane.right_mcu:
        end = lane.right_mcu if lane.is_wanted else lane.left_mcu
    lane.run = min(RUN, end - lane.column, lane.to_restart)
    huffman.begin_run(lane, data, header)


@inlined
def _next_run(work: Any, lane: Any, data: Bytes, job: Any, image: Pixels) -> bool:
    """Works on the run that has ended, and begins the next. False once the job is over."""
    header = job.header
    if not huffman.end_run(lane):
        return False
    if len(image):
        huffman.add_predictions(lane, header)
    if lane.is_wanted and not idct.transform_run(work, lane):
        return False
    lane.column += lane.run
    lane.mcus_left -= lane.run
    if lane.is_wanted and lane.column == lane.right_mcu:
        _deliver_rows(work, lane, job, image)
    if lane.column == lane.mcus_across:
        lane.row, lane.column = lane.row + 1, 0
    if not lane.mcus_left:
        if not job.checks_all:
            job.scan_end = STOPPED_BELOW_BOX
        elif huffman.is_at(lane, data, header, markers.EOI):
            job.scan_end = lane.source
        return False
    if not lane.to_restart and not huffman.restart(lane, data, header):
        return False
    _begin_run(lane, data, header)
    return True


@subroutine
def _deliver_rows(work: Any, lane: Any, job: Any, image: Pixels) -> None:
    """Those that this row of MCUs completes. Upsampling its last one needs the next."""
    flat, channels, stride = image.reshape(-1), image.shape[2], image.shape[1] * image.shape[2]
    end = (lane.row + 1) * lane.mcu_height - (lane.is_tall and lane.row + 1 < lane.bottom_mcu)
    if lane.is_wide:
        colour.extend_edges(lane)
    while lane.next_row < min(end, lane.bottom):
        y = lane.next_row
        # What a row writes past its end is overwritten later, but mustn't leave the image.
        if lane.is_whole and (y + 1) * stride + MARGIN <= len(flat):
            colour.convert_row(lane, y, channels, flat, y * stride)
        else:
            colour.convert_row(
                lane, y, channels, lane.pixels[:], y % lane.pixel_rows * lane.pixel_stride
            )
            if lane.is_whole:
                simd.copy(flat, y * stride, lane.pixels, 0, lane.right * channels)
        lane.next_row += 1
    if not lane.is_whole and job.resamples:
        ring = resampling.Ring(lane.pixels[:], lane.pixel_stride, lane.pixel_rows, lane.left)
        resampling.advance(
            lane.resampler,
            lane.resampling_tables[:],
            ring,
            lane.next_row,
            work.sums[:],
            work.rows[:],
            flat,
            stride,
        )


@subroutine
def _clear_margins(job: Any, image: Pixels) -> None:
    (height, width, channels), below, beside = image.shape, job.margins[0], job.margins[1]
    flat, stride = image.reshape(-1), width * channels
    for y in range(0 if beside else max(height - below, 0), height):
        filled = (width - beside) * channels if y < height - below else 0
        for at in range(y * stride + filled, (y + 1) * stride):
            store(flat, at, 0)
