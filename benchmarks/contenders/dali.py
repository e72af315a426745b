"""NVIDIA DALI with its CPU operators. Runs in the peers' environment."""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from nvidia.dali import fn, pipeline_def, tfrecord, types

_FEATURES = {
    "image": tfrecord.FixedLenFeature((), tfrecord.string, ""),
    "label": tfrecord.FixedLenFeature([1], tfrecord.int64, -1),
}
_FRAMING_BYTES = 16


def batches(
    shards: list[str], *, batch_size: int, augment: str, threads: int, scratch: str
) -> Iterator[tuple[Any, Any]]:
    indexes = [_write_index(Path(shard), Path(scratch)) for shard in shards]
    pipeline = _pipeline(
        shards, indexes, augment, batch_size=batch_size, num_threads=threads, device_id=None, seed=0
    )
    pipeline.build()
    while True:
        images, labels = pipeline.run()
        # A view of DALI's own buffer where the batch is contiguous, so that it pays for no copy.
        dense = images.as_tensor() if images.is_dense_tensor() else images.as_array()
        yield np.asarray(dense), labels.as_array()


@pipeline_def
def _pipeline(shards: list[str], indexes: list[str], augment: str) -> tuple[Any, Any]:
    example = fn.readers.tfrecord(
        path=shards, index_path=indexes, features=_FEATURES, random_shuffle=True, initial_fill=2048
    )
    if augment == "crop and flip":
        images = fn.decoders.image_random_crop(
            example["image"],
            device="cpu",
            use_fast_idct=True,
            random_area=[0.08, 1.0],
            random_aspect_ratio=[3 / 4, 4 / 3],
        )
        images = fn.resize(
            images, size=[224, 224], interp_type=types.INTERP_LINEAR, antialias=False
        )
    else:
        images = fn.decoders.image(example["image"], device="cpu", use_fast_idct=True)
    if augment == "centre":
        images = fn.resize_crop_mirror(images, resize_shorter=256, crop=[224, 224])
    if "flip" in augment:
        images = fn.flip(images, horizontal=fn.random.coin_flip())
    if augment == "flip and saturation":
        images = fn.saturation(images, saturation=fn.random.uniform(range=[0, 2]))
    return images, example["label"]


def _write_index(shard: Path, folder: Path) -> str:
    lines, offset = [], 0
    with shard.open("rb") as stream:
        while header := stream.read(8):
            length = struct.unpack("<Q", header)[0] + _FRAMING_BYTES
            lines.append(f"{offset} {length}\n")
            offset = stream.seek(offset + length)
    index = folder / f"{shard.name}.idx"
    index.write_text("".join(lines))
    return str(index)
