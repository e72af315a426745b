"""Grain over ArrayRecord, with OpenCV. Runs in the peers' environment.

As a program it writes the file that it reads: SRC DEST. A record is a label's byte, then a JPEG.
"""

import math
import sys
from pathlib import Path
from typing import Any

import cv2
import grain
import numpy as np
from array_record.python.array_record_module import ArrayRecordWriter

_SIZE = 224

cv2.setNumThreads(0)  # Grain's own threads or processes fill the cores.


def batches(
    records: str, *, batch_size: int, threads: int = 0, processes: int = 0, evaluation: bool = False
) -> Any:
    source = grain.MapDataset.source(grain.sources.ArrayRecordDataSource(records))
    examples = (
        source.seed(0).shuffle().repeat().random_map(_centre if evaluation else _crop_and_flip)
    )
    # Batched first, so that a thread's task is a whole batch.
    options = grain.ReadOptions(num_threads=threads, prefetch_buffer_size=2 * threads)
    stream = examples.batch(batch_size).to_iter_dataset(options)
    return stream.mp_prefetch(
        grain.MultiprocessingOptions(num_workers=processes, per_worker_buffer_size=2)
    )


def _decoded(record: bytes) -> Any:
    jpeg = np.frombuffer(record, np.uint8, offset=1)
    return cv2.imdecode(jpeg, cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION)


def _centre(record: bytes, _: np.random.Generator) -> tuple[Any, int]:
    image = _decoded(record)
    side = round(min(image.shape[:2]) * 0.875)
    top, left = ((length - side) // 2 for length in image.shape[:2])
    return cv2.resize(image[top : top + side, left : left + side], (_SIZE, _SIZE)), record[0]


def _crop_and_flip(record: bytes, random: np.random.Generator) -> tuple[Any, int]:
    image = cv2.resize(_random_crop(_decoded(record), random), (_SIZE, _SIZE))
    return cv2.flip(image, 1) if random.random() < 0.5 else image, record[0]


def _random_crop(image: Any, random: np.random.Generator) -> Any:
    rows, columns = image.shape[:2]
    for _attempt in range(10):
        area, aspect = rows * columns * random.uniform(0.08, 1), (4 / 3) ** random.uniform(-1, 1)
        height, width = round(math.sqrt(area / aspect)), round(math.sqrt(area * aspect))
        if height <= rows and width <= columns:
            top, left = random.integers(rows - height + 1), random.integers(columns - width + 1)
            return image[top : top + height, left : left + width]
    return image


def write(source: Path, dest: str) -> None:
    writer = ArrayRecordWriter(dest, "group_size:1,uncompressed")  # The best for random access.
    for label, folder in enumerate(sorted(source.iterdir())):
        for photo in sorted(folder.iterdir()):
            writer.write(bytes([label]) + photo.read_bytes())
    writer.close()


if __name__ == "__main__":
    write(Path(sys.argv[1]), sys.argv[2])
