"""Reading: images a second beside each peer."""

from dataclasses import replace
from pathlib import Path

from benchmarks.contenders import streams
from benchmarks.contenders.streams import CENTRE, CROP, FLIP_AND_SATURATION, PLAIN, RAND_AUGMENT
from benchmarks.harness.context import Context
from benchmarks.harness.environments import jax_stack_python, tpu_stack_python
from benchmarks.harness.residents import Stream
from benchmarks.harness.rounds import Row
from benchmarks.harness.targets import Slowdown, Speedup
from benchmarks.inputs import datasets

_MNIST = {"batch_size": 200, "image_size": 28}
_FILLS_A_CACHE = 2 * datasets.FLOWERS
_CROP_PEERS = (
    *("TPU ResNet", "DALI", "torchvision"),
    *("Grain, threads", "Grain, processes", "TurboLoader", "FFCV"),
)
_FEWER_PEERS = "DALI", "FFCV", "Grain, threads", "torchvision"
_LARGE_BATCH = 8  # So that a turn has many batches of 12-megapixel photos.
_ENGINES = {"native": streams.native_batches, "graph": streams.graph_batches}
_FLOATS = ("float32", "float16", "bfloat16")
_TORCH_LOOPS = {"ours, DataLoader": 0, "ours, DataLoader with 2 workers": 2}


def _augmented(context: Context) -> dict[str, Stream]:
    flowers = datasets.flowers_192(context)
    shards = datasets.train_shards(flowers)
    return {
        "ours": streams.arrays(flowers, FLIP_AND_SATURATION),
        "ours, tf.data": streams.batches(flowers, FLIP_AND_SATURATION),
        "ours, float32": streams.native_batches(
            flowers, FLIP_AND_SATURATION | {"dtype": "float32"}
        ),
        "ours, graph": streams.graph_batches(flowers, FLIP_AND_SATURATION),
        "codelab": streams.codelab(shards),
        "DALI": streams.dali(context, shards, "flip and saturation"),
        "FFCV": streams.ffcv(context, flowers, "flip and saturation"),
    }


def _plain(context: Context) -> dict[str, Stream]:
    flowers = datasets.flowers_192(context)
    shards = datasets.train_shards(flowers)
    return {
        "ours": streams.arrays(flowers, PLAIN),
        "ours, graph": streams.graph_batches(flowers, PLAIN),
        "libjpeg-turbo": streams.libjpeg_turbo(shards),
        "DALI": streams.dali(context, shards, "none"),
        "FFCV": streams.ffcv(context, flowers, "none"),
        "TFDS": streams.tfds(flowers),
    }


def _mixture(context: Context) -> dict[str, Stream]:
    weights = {str(datasets.half_of_the_flowers(context, half)): 3 - 2 * half for half in (0, 1)}
    return {
        "ours": streams.mixture("mixed", weights, FLIP_AND_SATURATION),
        "ours, its parts": streams.mixture("apart", weights, FLIP_AND_SATURATION),
    }


def _in_floats(context: Context) -> dict[str, Stream]:
    flowers = datasets.flowers_192(context)
    return {
        f"{engine}, {dtype}": batches(flowers, FLIP_AND_SATURATION | {"dtype": dtype})
        for engine, batches in _ENGINES.items()
        for dtype in ("uint8", *_FLOATS)
    }


def _with_columns(context: Context) -> dict[str, Stream]:
    flowers, work = datasets.flowers_with_columns(context), PLAIN | {"columns": ["age", "sex"]}
    return {
        "ours": streams.arrays(flowers, work),
        "ours, no columns": streams.arrays(flowers, PLAIN),
        "ours, graph": streams.graph_batches(flowers, work),
        "ours, graph, no columns": streams.graph_batches(flowers, PLAIN),
    }


def _cropped(context: Context) -> dict[str, Stream]:
    originals = datasets.original_flowers(context)
    shards = datasets.train_shards(originals)
    return {
        "ours": streams.arrays(originals, CROP),
        "ours, graph": streams.graph_batches(originals, CROP),
        "TPU ResNet": streams.resnet(shards),
        "DALI": streams.dali(context, shards, "crop and flip"),
        "torchvision": streams.torchvision(context),
        "Grain, threads": streams.grain(context, "threads"),
        "Grain, processes": streams.grain(context, "processes"),
        "TurboLoader": streams.turboloader(context),
        "FFCV": streams.ffcv(context, originals, "crop and flip"),
    }


def _beside_crop_peers(context: Context, photos: Path, *, evaluation: bool) -> dict[str, Stream]:
    """The peers that were quickest at `read-crop`, and torchvision."""
    dataset, work = datasets.sharded(context, photos), "centre" if evaluation else "crop and flip"
    ours = streams.eval_arrays(dataset, CENTRE) if evaluation else streams.arrays(dataset, CROP)
    return {
        "ours": ours,
        "DALI": streams.dali(context, datasets.train_shards(dataset), work),
        "FFCV": streams.ffcv(context, dataset, work),
        "Grain, threads": streams.grain(context, "threads", photos, evaluation=evaluation),
        "torchvision": streams.torchvision(context, photos, evaluation=evaluation),
    }


def _evaluated(context: Context) -> dict[str, Stream]:
    return _beside_crop_peers(context, datasets.photos_420(context), evaluation=True)


def _large(context: Context) -> dict[str, Stream]:
    readers = _beside_crop_peers(context, datasets.large_photos(context, 200), evaluation=False)
    return {name: streams.in_batches_of(_LARGE_BATCH, stream) for name, stream in readers.items()}


def _rand_augmented(context: Context) -> dict[str, Stream]:
    return {
        "ours": streams.arrays(datasets.original_flowers(context), RAND_AUGMENT),
        "torchvision": streams.torchvision(context, rand_augment=True),
    }


def _into_torch(context: Context) -> dict[str, Stream]:
    originals = datasets.original_flowers(context)
    ours = {"ours": streams.arrays(originals, CROP)} | {
        name: streams.torch_loop(originals, CROP, workers=workers)
        for name, workers in _TORCH_LOOPS.items()
    }
    return {
        **{name: replace(stream, python=jax_stack_python) for name, stream in ours.items()},
        "torchvision": streams.torchvision(context),
    }


def _on_the_tpu_stack(context: Context) -> dict[str, Stream]:
    flowers = datasets.flowers_192(context)
    readers = {
        "ours, tf.data": streams.batches(flowers, FLIP_AND_SATURATION),
        "ours, graph": streams.graph_batches(flowers, FLIP_AND_SATURATION),
        "codelab": streams.codelab(datasets.train_shards(flowers)),
    }
    return {name: replace(stream, python=tpu_stack_python) for name, stream in readers.items()}


def _cached(context: Context) -> dict[str, Stream]:
    flowers, work = datasets.flowers_192(context), FLIP_AND_SATURATION | {"cache": "decoded"}
    readers = {
        "ours": streams.arrays(flowers, work),
        "ours, graph": streams.graph_batches(flowers, work),
        "codelab": streams.codelab(datasets.train_shards(flowers), cache=True),
    }
    return {
        name: replace(stream, warm_up_images=_FILLS_A_CACHE) for name, stream in readers.items()
    }


def _on_device(context: Context) -> dict[str, Stream]:
    flowers = datasets.flowers_192(context)
    return {
        "ours, in the reader": streams.graph_batches(flowers, FLIP_AND_SATURATION),
        "ours, in the step": streams.in_the_step(flowers, FLIP_AND_SATURATION),
        "ours, the host's part": streams.graph_batches(flowers, PLAIN),
    }


def _mnist(context: Context) -> dict[str, Stream]:
    digits = datasets.mnist(context)
    return {
        "ours": streams.arrays(digits, _MNIST),
        "ours, graph": streams.graph_batches(digits, _MNIST),
        "TFDS": streams.tfds(datasets.tfds_mnist(context), _MNIST["batch_size"]),
    }


ROWS = [
    Row(
        name="read-augment",
        title="Read 192 px JPEGs, flip and saturation",
        unit="images/s",
        contenders=_augmented,
        targets=(
            Speedup(over="codelab", at_least=6, aim=10),
            Speedup(of="ours, tf.data", over="codelab", at_least=5, aim=8),
            Speedup(of="ours, float32", over="codelab"),
            Speedup(of="ours, graph", over="codelab", at_least=2.5),
            Speedup(over="DALI", at_least=2.5),
            Speedup(over="FFCV"),
        ),
    ),
    Row(
        name="read-plain",
        title="Read 192 px JPEGs, no augmentation",
        unit="images/s",
        contenders=_plain,
        targets=(
            Speedup(over="DALI", at_least=1.15),
            Speedup(over="libjpeg-turbo"),
            Speedup(over="FFCV", at_least=1.8, aim=2.5),
            Speedup(over="TFDS"),
            Speedup(of="ours, graph", over="DALI"),
        ),
    ),
    Row(
        name="read-float",
        title="Read 192 px JPEGs, flip and saturation, as floats",
        unit="images/s",
        contenders=_in_floats,
        targets=tuple(
            Speedup(of=f"{engine}, {dtype}", over=f"{engine}, uint8", at_least=0.75)
            for engine in _ENGINES
            for dtype in _FLOATS
        ),
    ),
    Row(
        name="read-columns",
        title="Read 192 px JPEGs with two columns",
        unit="images/s",
        contenders=_with_columns,
        targets=tuple(
            Slowdown(of=name, over=f"{name}, no columns", at_most=1.05)
            for name in ("ours", "ours, graph")
        ),
    ),
    Row(
        name="read-crop",
        title="Read photos, random resized crop to 224 px and flip",
        unit="images/s",
        contenders=_cropped,
        targets=(
            Speedup(over=_CROP_PEERS, at_least=2.5, aim=4),
            Speedup(of="ours, graph", over=_CROP_PEERS),
        ),
    ),
    Row(
        name="read-eval",
        title="Read 4:2:0 photos for evaluation, resized to 256 px and cropped to 224",
        unit="images/s",
        contenders=_evaluated,
        targets=(Speedup(over=_FEWER_PEERS, at_least=1),),
    ),
    Row(
        name="read-large",
        title="Read photos of 12 megapixels, random resized crop to 224 px and flip",
        unit="images/s",
        contenders=_large,
        targets=(Speedup(over=_FEWER_PEERS, at_least=1),),
    ),
    Row(
        name="read-randaugment",
        title="Read photos, crop, flip and RandAugment",
        unit="images/s",
        contenders=_rand_augmented,
        targets=(Speedup(over="torchvision", at_least=2, aim=3),),
    ),
    Row(
        name="read-torch",
        title="Read photos into a PyTorch loop, crop and flip",
        unit="images/s",
        contenders=_into_torch,
        targets=(
            *(Speedup(of=loop, over="ours", at_least=0.9) for loop in _TORCH_LOOPS),
            *(Speedup(of=loop, over="torchvision", at_least=1.5) for loop in _TORCH_LOOPS),
        ),
    ),
    Row(
        name="read-tpu-stack",
        title="Read 192 px JPEGs, flip and saturation, on the tensorflow-tpu wheel",
        unit="images/s",
        contenders=_on_the_tpu_stack,
        targets=(
            Speedup(of="ours, tf.data", over="codelab", at_least=2.5),
            Speedup(of="ours, graph", over="codelab", at_least=2),
        ),
    ),
    Row(
        name="read-cached",
        title="Read from a cache, flip and saturation",
        unit="images/s",
        contenders=_cached,
        targets=(
            Speedup(over="codelab", at_least=2, aim=4),
            Speedup(of="ours, graph", over="codelab", at_least=2, aim=4),
        ),
    ),
    Row(
        name="read-device",
        title="Flip and saturation moved into the training step",
        unit="images/s",
        contenders=_on_device,
        targets=(
            Speedup(of="ours, the host's part", over="ours, in the reader"),
            Speedup(of="ours, in the step", over="ours, in the reader"),
        ),
    ),
    Row(
        name="read-mixture",
        title="Read a mixture of two datasets, flip and saturation",
        unit="images/s",
        contenders=_mixture,
        targets=(Slowdown(of="ours", over="ours, its parts", at_most=1.1),),
    ),
    Row(
        name="read-mnist",
        title="Read MNIST, uncached",
        unit="images/s",
        contenders=_mnist,
        targets=(
            Speedup(over="TFDS", at_least=15),
            Speedup(of="ours, graph", over="TFDS", at_least=15),
        ),
    ),
]
