"""The order of the examples is the first release's. These are the ids that it gave."""

import importlib.util
import zlib
from itertools import islice

import pytest

from tests.support.datasets import write_dataset
from tfrecord_kit import Host, Shuffle, open_dataset

SMALL = {"window_bytes": 9000}
# Name: what is opened, the options, the host, and a CRC32 of the ids of the first 40 batches.
CASES = {
    "one window": ("a", {}, (0, 1), 0xB0360099),
    "small windows": ("a", {"shuffle": SMALL, "seed": -5}, (0, 1), 0x65A9F8EC),
    "second host": (
        "a",
        {"shuffle": SMALL | {"streams": 6, "block_bytes": 500}},
        (1, 2),
        0xFCA9A60A,
    ),
    "far step": ("a", {"shuffle": SMALL, "start_step": 10**9}, (0, 1), 0x983ACDEA),
    "glob": ("b/*.tfrecord-*", {"shuffle": SMALL}, (0, 1), 0x9B392178),
    "glob, third host": ("b/*.tfrecord-*", {"shuffle": SMALL}, (2, 3), 0x8534BA3C),
    "list": (["b", "a"], {"shuffle": SMALL | {"block_bytes": 500}, "seed": 3}, (0, 1), 0xBCB80C8B),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("released")
    # BMP, since the order follows from the records' sizes, and no library can change these.
    write_dataset(root / "a", {"train": [25, 0, 40]}, encoding="bmp", size=(2, 4), block_bytes=400)
    write_dataset(root / "b", {"train": [*range(3, 41, 2)]}, encoding="bmp", size=(2, 4))
    return root


def digest_of(folder, name, engine):
    where, options, (index, count), _ = CASES[name]
    data = open_dataset([folder / w for w in where] if isinstance(where, list) else folder / where)
    options = options | {"shuffle": Shuffle(**options.get("shuffle", {}))}
    options |= {"batch_size": 18, "with_ids": True}
    if engine == "native":
        batches = data.train_arrays(host=Host(index=index, count=count), **options)
    else:
        import tensorflow as tf

        context = tf.distribute.InputContext(count, index, count)
        options["engine"] = None if "*" in where else "graph"  # It refuses loose BMPs.
        batches = data.train_batches(input_context=context, **options).as_numpy_iterator()
    return zlib.crc32(b" ".join(id_ for batch in islice(batches, 40) for id_ in batch[-1]))


@pytest.mark.parametrize("engine", ["graph", "native"])
@pytest.mark.parametrize("name", CASES)
def test_each_engine_gives_the_released_order(folder, name, engine):
    if engine == "graph" and not importlib.util.find_spec("tensorflow"):
        pytest.skip("needs TensorFlow")

    assert digest_of(folder, name, engine) == CASES[name][-1]
