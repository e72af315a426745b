"""The limit: libjpeg-turbo decodes JPEGs from memory on every core, and nothing else happens."""

import itertools
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import simplejpeg

from benchmarks.harness.written import examples_in
from tfrecord_kit.common.machine import usable_cores

Batch = tuple[Any, list[int]]


def batches(shards: list[str], *, batch_size: int) -> Iterator[Batch]:
    examples = list(examples_in(map(Path, shards)))
    height, width, *_ = simplejpeg.decode_jpeg_header(examples[0][0])
    in_flight = 2 * usable_cores()
    # Reused, since even allocating would be more than decoding.
    buffers = np.empty((in_flight + 1, batch_size, height, width, 3), np.uint8)
    endless = itertools.cycle(examples)
    pending: deque[Future[Batch]] = deque()
    with ThreadPoolExecutor(usable_cores()) as pool:
        for images in itertools.cycle(buffers):
            pending.append(pool.submit(_decode, [*itertools.islice(endless, batch_size)], images))
            if len(pending) > in_flight:
                yield pending.popleft().result()


def _decode(examples: list[tuple[bytes, int]], images: Any) -> Batch:
    for (jpeg, _), image in zip(examples, images, strict=True):
        # TensorFlow's defaults: the fast DCT, and smooth chroma.
        simplejpeg.decode_jpeg(jpeg, fastdct=True, buffer=image)
    return images, [label for _, label in examples]
