"""Each reader as a Stream, for the rows to choose from, and the work that they are all given."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmarks.harness.context import Context
from benchmarks.harness.environments import ffcv_python, peer_python
from benchmarks.harness.residents import Stream
from benchmarks.inputs import datasets
from tfrecord_kit.common.machine import usable_cores

Work = dict[str, Any]
"""Options of our reader."""

LOADER_PEERS = "torchvision", "albumentations"
BATCH = 128
PLAIN: Work = {"batch_size": BATCH, "image_size": 192}
FLIP_AND_SATURATION: Work = PLAIN | {"augment": ["flip", "saturation"]}
CROP: Work = {"batch_size": BATCH, "image_size": 224, "augment": ["random_resized_crop", "flip"]}
CENTRE: Work = {"batch_size": BATCH, "image_size": 224, "crop_fraction": 0.875}
RAND_AUGMENT: Work = CROP | {"augment": [*CROP["augment"], "rand_augment"]}


def arrays(dataset: Path | str, work: Work) -> Stream:
    return _stream("ours.reader:arrays", dataset=dataset, **work)


def mixture(function: str, weights: dict[str, int], work: Work) -> Stream:
    return _stream(f"ours.mixture:{function}", weights=weights, **work)


def eval_arrays(dataset: Path, work: Work) -> Stream:
    return _stream("ours.reader:eval_arrays", dataset=dataset, **work)


def batches(dataset: Path | str, work: Work) -> Stream:
    return _stream("ours.reader:batches", dataset=dataset, **work)


def native_batches(dataset: Path | str, work: Work) -> Stream:
    return _stream("ours.reader:batches", dataset=dataset, engine="native", **work)


def graph_batches(dataset: Path | str, work: Work) -> Stream:
    return _stream("ours.reader:graph_batches", dataset=dataset, **work)


def in_the_step(dataset: Path, work: Work) -> Stream:
    return _stream("ours.in_the_step:batches", dataset=dataset, **work)


def torch_loop(dataset: Path, work: Work, *, workers: int) -> Stream:
    return _stream("ours.torch_loop:batches", dataset=dataset, workers=workers, **work)


def codelab(shards: list[Path] | list[str], *, cache: bool = False) -> Stream:
    return _stream("tensorflow.codelab:batches", shards=shards, batch_size=BATCH, cache=cache)


def resnet(shards: list[Path]) -> Stream:
    return _stream("tensorflow.resnet:batches", shards=shards, batch_size=BATCH)


def tfds(dataset: Path, batch_size: int = BATCH) -> Stream:
    return _stream("tensorflow.tfds:batches", dataset=dataset, batch_size=batch_size)


def libjpeg_turbo(shards: list[Path]) -> Stream:
    return _stream("libjpeg_turbo:batches", shards=shards, batch_size=BATCH)


def dali(context: Context, shards: list[Path], augment: str) -> Stream:
    return _peer(
        "dali", shards=shards, augment=augment, threads=usable_cores(), scratch=context.scratch()
    )


def torchvision(context: Context, photos: Path | None = None, **work: bool) -> Stream:
    photos = photos or datasets.original_photos(context)
    return _peer("torchvision", photos=photos, workers=usable_cores(), **work)


def grain(context: Context, workers: str, photos: Path | None = None, **work: bool) -> Stream:
    """`workers` is "threads" or "processes"."""
    records = datasets.array_record(context, photos or datasets.original_photos(context))
    return _peer("grain", records=records, **{workers: usable_cores()}, **work)


def turboloader(context: Context) -> Stream:
    return _peer("turboloader", archive=datasets.tar(context), threads=usable_cores())


def ffcv(context: Context, dataset: Path, augment: str) -> Stream:
    beton = datasets.beton(context, dataset)
    stream = _peer("ffcv", beton=beton, augment=augment, threads=usable_cores())
    return replace(stream, python=ffcv_python)


def loader_peers(module: str, **arguments: Any) -> dict[str, Stream]:
    """Each of LOADER_PEERS behind a DataLoader, as that module sets them up."""
    workers = usable_cores()
    return {
        name: _peer(module, library=name, workers=workers, **arguments) for name in LOADER_PEERS
    }


def in_batches_of(size: int, stream: Stream) -> Stream:
    return replace(
        stream, arguments=stream.arguments | {"batch_size": size}, warm_up_images=16 * size
    )


def _stream(function: str, **arguments: Any) -> Stream:
    return Stream(f"benchmarks.contenders.{function}", arguments)


def _peer(module: str, **arguments: Any) -> Stream:
    function = f"benchmarks.contenders.{module}:batches"
    return Stream(function, {"batch_size": BATCH, **arguments}, python=peer_python)
