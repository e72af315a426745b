"""Our own reader on datasets with planted faults. A fix may shard the images anew."""

import functools
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.harness.context import run
from benchmarks.planted import data
from benchmarks.planted.cases import BATCH
from tfrecord_kit import open_dataset


@dataclass
class Reading:
    folder: Path
    options: dict[str, Any]

    def __iter__(self):
        return iter(self._batches)

    @functools.cached_property
    def _batches(self):
        # The faults are planted in the slower engine, so that changing it is among the fixes.
        return open_dataset(self.folder).train_batches(**{"engine": "graph"} | self.options)


@functools.cache
def _sharded(side: int, count: int, flags: str) -> Path:
    source, out = data.image_folder(side, count), data.new_folder() / "out"
    run(sys.executable, "-m", "tfrecord_kit", "shard", "images", source, out, *shlex.split(flags))
    return out


def _reading(fixes, side: int, count: int, flags: str, **options: Any) -> Reading:
    for change in fixes.of("resize", "raw", "larger_shards"):
        flags += change.how.partition("tfrk shard images SRC DEST")[2]
    for change in fixes.of("cache_encoded", "cache_decoded"):
        options["cache"] = change.kind.removeprefix("cache_")
    if fixes.of("engine"):
        options["engine"] = "native"
    return Reading(_sharded(side, count, flags), options | fixes.arguments("parallelism"))


def reader_large_jpegs(fixes):
    """1,024 px, to be read at 128."""
    return _reading(fixes, 1024, 256, "", batch_size=BATCH, image_size=128)


def reader_augmentation(fixes):
    """Raw pixels, and three changes of colour."""
    flags, augment = "--resize 96 --encoding raw", "hue,saturation,contrast"
    return _reading(fixes, 96, 1024, flags, batch_size=BATCH * 4, augment=augment)


def reader_tiny_shards(fixes):
    """Shards of 2 KB."""
    flags = "--resize 16 --encoding raw --shard-size 2KB"
    return _reading(fixes, 16, 2048, flags, batch_size=BATCH * 8)
