"""Predicts how many bytes each image will take in its shard, so that shards come out even."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from pipelines.job.encoder import ImageEncoder
from pipelines.job.memory import READ_AHEAD_BYTES
from pipelines.planning.rows import Row
from tfrecord_kit.common.threads import ordered_map
from tfrecord_kit.images import MAX_FILE_BYTES, ImageOptions, RejectedImage

_RECORD_OVERHEAD = 110  # Framing, the feature names and the numbers.
_USUALLY_COPIED = (".jpg", ".jpeg", ".png")


def known_bytes_and_bin(row: Row, *, copying: bool) -> tuple[int, int | None]:
    """What is known of a record's size, and the size bin from which to predict the rest."""
    if row.match and row.origin:
        return row.origin.record_bytes, None
    if row.match and row.rejected:  # An update gives it no room in the pool.
        return 0, None
    if row.rejected or not 0 < row.size <= MAX_FILE_BYTES:
        return 1, None
    overhead = _RECORD_OVERHEAD + len(row.id) + (len(repr(row.columns)) if row.columns else 0)
    if copying and row.id.lower().endswith(_USUALLY_COPIED):
        return overhead + row.size, None
    return overhead, _bin_of(row.size)


def is_copying(options: ImageOptions) -> bool:
    return not (options.resize or options.short_side or options.encoding or options.quality)


@dataclass(frozen=True)
class SizeModel:
    """The stored size of a re-encoded image, from the bin of its file's size."""

    ratio: float = 1.0
    # A shrunk image's size follows its detail, which a larger file only hints at.
    line: tuple[float, float] | None = None  # Slope and intercept over the bins.
    bounds: tuple[int, int] = (0, 0)

    def predict(self, size_bin: int) -> int:
        if self.line is None:
            return round(self.ratio * _size_of(size_bin))
        slope, intercept = self.line
        return min(max(round(slope * size_bin + intercept), self.bounds[0]), self.bounds[1])


def measure(rows: Sequence[Row], encoder: ImageEncoder, threads: int) -> list[tuple[int, int]]:
    """The (size bin, stored bytes) of each of these images that isn't rejected."""

    def stored_bytes(row: Row) -> int | None:
        try:
            return len(encoder.normalise(encoder.load(row.image())).data)
        except RejectedImage:
            return None

    sizes = ordered_map(
        stored_bytes, rows, threads=threads, max_bytes=READ_AHEAD_BYTES, bytes_of=lambda r: r.size
    )
    pairs = zip(rows, sizes, strict=True)
    return [(_bin_of(row.size), stored) for row, stored in pairs if stored is not None]


def fit(sample: Sequence[tuple[int, int]], options: ImageOptions) -> SizeModel:
    if not sample:
        return SizeModel()
    bins, sizes = zip(*sample, strict=True)
    if not (options.resize or options.short_side):
        return SizeModel(ratio=sum(sizes) / sum(map(_size_of, bins)))
    slope = max(statistics.linear_regression(bins, sizes).slope, 0) if len(set(bins)) > 1 else 0
    intercept = statistics.fmean(sizes) - slope * statistics.fmean(bins)
    return SizeModel(line=(slope, intercept), bounds=(min(sizes), max(sizes)))


def _bin_of(size: int) -> int:
    """Eight bins to each doubling."""
    doublings = size.bit_length() - 1
    return 8 * doublings + ((size << 3 >> doublings) & 7)


def _size_of(size_bin: int) -> float:
    return (1 << size_bin // 8) * (1 + (size_bin % 8 + 0.5) / 8)
