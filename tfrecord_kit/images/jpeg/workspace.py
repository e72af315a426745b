"""A thread's memory for decoding. Its size is fixed, and an image that would not fit is declined.

It is one record, so that the inner loop reaches every buffer from one register. Only the pages
that are used take memory: about 1 MB for usual photos, and 13 MB at most.
"""

import mmap
import threading
from typing import Any

import numpy as np
from numpy import int8, int16, int32, int64, uint8, uint16
from numpy.typing import NDArray

from tfrecord_kit.images.resampling import RESAMPLER

LANES = 4
RUN = 4  # The MCUs that a lane decodes before its blocks are worked on. They lie side by side.
RUN_BLOCKS = 6 * RUN  # 4:2:0 has the most.
RUN_BYTES = RUN_BLOCKS * 64 * 4  # A coefficient takes 31 bits at most.
SCAN_BYTES = 16_384

LOOKUP_BITS = 10
STOP_TABLE, IDLE_TABLE, FIRST_TABLE = 0, 1, 2
TABLES = FIRST_TABLE + 9 * LANES  # Each of three components may have three of its own.
SPECIFICATION_BYTES = 1 + 16 + 256  # The class, BITS and HUFFVAL.

MAX_COLUMNS = 8_192  # Of the part that is decoded, after scaling.
SAMPLE_ROWS = 32  # A ring: a row of MCUs, and the one above for upsampling.
MARGIN = 128  # On each side of a row of samples or pixels, for vectors that overshoot.


def _integers(names: str) -> list[tuple[str, Any]]:
    return [(name, int64) for name in names.split()]


def _record(fields: list[Any]) -> np.dtype[Any]:
    """Padded to whole cache lines, so that the vectors of an array of them stay aligned."""
    return np.dtype([*fields, ("padding", uint8, 64 - np.dtype(fields).itemsize % 64)])


COMPONENT = _record(
    [
        ("quantization", int32, 128),  # For two blocks side by side, as `coefficients` has them.
        *_integers("h v"),  # Blocks in an MCU, across and down.
        *_integers("size"),  # The side of a block in samples: 8, or fewer when scaled.
        *_integers("rows columns"),  # Of samples, in the whole image.
        *_integers("prediction"),  # The last DC coefficient.
        *_integers("dc_table ac_table pair_table"),
    ],
)

LANE = _record(
    [
        # A slot is a coefficient's place in the coded order of a run: 64 × block + zig-zag index.
        ("selectors", uint16, 64 * RUN_BLOCKS + 32),  # Each slot's table, and one to stop at.
        ("destinations", uint16, 64 * RUN_BLOCKS),  # Each slot's place in `coefficients`.
        ("coefficients", int16, 64 * RUN_BLOCKS),  # Pairs of blocks, in 8 rows of 16.
        ("scan", uint8, SCAN_BYTES + RUN_BYTES + 64),  # Unstuffed. A damaged run overshoots.
        ("samples", uint8, 3 * SAMPLE_ROWS * (MAX_COLUMNS + 2 * MARGIN)),
        ("pixels", uint8, 2**21),  # A ring of rows, on their way to the resampler.
        ("resampling_tables", int32, 2**15),
        ("components", COMPONENT, 3),
        ("resampler", RESAMPLER),
        *_integers("job"),  # Or -1, while the lane is idle.
        *_integers("bit slot stop"),  # Where the run is in `scan` and `selectors`, and ends.
        *_integers("filled source at_marker"),  # Bytes in `scan`, and where the file goes on.
        *_integers("blocks_per_mcu mcus_across mcu_width mcu_height"),
        *_integers("row column mcus_left"),  # The run's first MCU, and how many we still need.
        *_integers("run is_wanted"),  # Its length, and whether it lies in the part below.
        *_integers("to_restart restarts"),  # MCUs left in the interval, and markers passed.
        *_integers("top_mcu bottom_mcu left_mcu right_mcu"),  # The part that is decoded.
        *_integers("components_wanted is_wide is_tall"),  # The last two: chroma is upsampled so.
        *_integers("top bottom left right"),  # The pixels that are needed of it.
        *_integers(
            "next_row is_whole"
        ),  # The first that isn't delivered, and if none is resampled.
        *_integers("sample_stride pixel_stride pixel_rows"),  # Of the two rings.
    ],
)

WORKSPACE = _record(
    [
        ("takes", int8, TABLES << LOOKUP_BITS),  # The Huffman tables' entries.
        ("zeros", int8, TABLES << LOOKUP_BITS),
        ("biases", uint16, TABLES << LOOKUP_BITS),
        ("sums", uint16, 4 * (3 * MAX_COLUMNS + MARGIN)),  # The resampler's scratch.
        ("rows", uint8, 4 * (3 * MAX_COLUMNS + MARGIN)),
        ("block_rows", uint8, 128),  # A pair of blocks' samples, on their way into place.
        ("code_lengths", int8, 1 << LOOKUP_BITS),  # For each entry of the table being paired,
        ("single_takes", int8, 1 << LOOKUP_BITS),  # and its entries as they were.
        ("single_zeros", int8, 1 << LOOKUP_BITS),
        ("lanes", LANE, LANES),
        ("code_limits", int32, 17 * TABLES),  # For each length, the code after its last.
        ("code_offsets", int32, 17 * TABLES),  # From a code to its symbol's place in HUFFVAL.
        ("specifications", uint8, SPECIFICATION_BYTES * TABLES),
    ],
)

_own = threading.local()


def workspace() -> NDArray[Any]:
    """This thread's, in an array of one."""
    if not hasattr(_own, "workspace"):
        # NumPy's own memory would come in huge pages, and a forked child needs a copy.
        memory = mmap.mmap(-1, WORKSPACE.itemsize, access=mmap.ACCESS_COPY)
        _own.workspace = np.frombuffer(memory, WORKSPACE)
    return _own.workspace  # type: ignore[no-any-return]
