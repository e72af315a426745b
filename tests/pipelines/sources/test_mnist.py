import functools
import gzip
import hashlib
import pickle
import struct
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from pipelines import shard_mnist
from pipelines.sources import mnist
from tests.support.cli import run, run_json
from tests.support.sharding import pretend_release
from tests.support.sources import stored_examples
from tfrecord_kit import open_dataset
from tfrecord_kit.errors import DataError, OptionError, StorageError
from tfrecord_kit.images import decode_pixels
from tfrecord_kit.storage import retries

RNG = np.random.default_rng(0)
ARRAYS = {
    "train-images": RNG.integers(0, 256, (12, 6, 5), dtype=np.uint8),
    "train-labels": np.arange(12, dtype=np.uint8) % 3,
    "t10k-images": RNG.integers(0, 256, (4, 6, 5), dtype=np.uint8),
    "t10k-labels": np.array([2, 0, 1, 2], np.uint8),
}
EXPECTED = {
    f"{split}/{n:05d}": (image.tobytes(), ARRAYS[f"{prefix}-labels"][n])
    for split, prefix in (("train", "train"), ("test", "t10k"))
    for n, image in enumerate(ARRAYS[f"{prefix}-images"])
}


def idx(array):
    return struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape) + array.tobytes()


def write_files(folder, joint="-", gzipped=True):
    folder.mkdir()
    for stem, array in ARRAYS.items():
        name = f"{stem}{joint}idx{array.ndim}-ubyte{'.gz' * gzipped}"
        (folder / name).write_bytes(gzip.compress(idx(array)) if gzipped else idx(array))
    return folder


class Handler(SimpleHTTPRequestHandler):
    def copyfile(self, source, outputfile):
        self.server.breaks -= 1
        outputfile.write(source.read(10 if self.server.breaks >= 0 else -1))

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def mirror(tmp_path, monkeypatch):
    """Stands in for the public mirror in every test, so that none can reach it."""
    folder = write_files(tmp_path / "mirror")
    handler = functools.partial(Handler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.breaks, server.folder = 0, folder
        monkeypatch.setattr(mnist, "MIRROR", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(retries, "_FIRST_PAUSE_SECONDS", 0.001)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(("joint", "gzipped"), [("-", True), (".", False)])
def test_idx_files_of_either_spelling_come_back_exactly(tmp_path, joint, gzipped):
    source = write_files(tmp_path / "idx", joint, gzipped)
    (source / "t10k-images-idx3-ubyte").mkdir()

    summary = run_json("shard", "mnist", tmp_path / "out", "--source", source)

    manifest, examples = stored_examples(tmp_path / "out")
    assert (summary["written"], summary["rejected"], summary["shards"]) == (16, 0, 2)
    assert (manifest.image.encoding, manifest.image.channels, manifest.image.size) == (
        "raw",
        1,
        (6, 5),
    )
    assert examples == EXPECTED


def test_the_other_options_apply_too(tmp_path, mirror):
    options = {"classes": ["shirt", "bag", "boot"], "encoding": "png", "val_fraction": 0.5}

    shard_mnist(tmp_path / "out", source=mirror.folder, **options)

    manifest, examples = stored_examples(tmp_path / "out")
    assert manifest.classes == ("shirt", "bag", "boot")
    assert set(manifest.splits) == {"train", "validation", "test"}
    decoded = {id: (decode_pixels(png)[..., 0].tobytes(), n) for id, (png, n) in examples.items()}
    assert decoded == EXPECTED


def test_too_few_class_names_are_refused(tmp_path, mirror):
    with pytest.raises(OptionError, match=r"2 names.*from 0 to 2"):
        shard_mnist(tmp_path / "out", source=mirror.folder, classes=["a", "b"])


IMAGES = idx(ARRAYS["train-images"])


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (idx(ARRAYS["train-labels"]), "magic number is 0x00000801"),
        (b"<html>Not found</html>", "magic number"),
        (IMAGES[:-1], "short: it holds 359 of the 360 bytes"),
        (IMAGES + b"x", "longer than the 360 bytes"),
        (b"", "too short"),
        (gzip.compress(IMAGES)[:-20], "gzip data is cut off"),
        (gzip.compress(IMAGES)[:-8] + bytes(8), "gzip data is cut off or damaged"),
        (struct.pack(">4I", 0x803, 2**32 - 1, 28, 28), "over 1 GB"),
        (idx(ARRAYS["t10k-images"]), "12 labels for the 4 images"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_and_nothing_is_written(tmp_path, mirror, contents, message):
    (mirror.folder / "train-images-idx3-ubyte.gz").write_bytes(contents)

    result = run("shard", "mnist", tmp_path / "out", "--source", mirror.folder)

    assert result.exit_code == 1
    assert "train-images-idx3-ubyte.gz" in result.stderr
    assert message in result.stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("over_http", [False, True])
def test_a_missing_file_is_named(tmp_path, mirror, over_http):
    (mirror.folder / "t10k-labels-idx1-ubyte.gz").unlink()

    with pytest.raises(DataError, match="there is no t10k-labels-idx1-ubyte"):
        shard_mnist(tmp_path / "out", source=mnist.MIRROR if over_http else mirror.folder)


def test_a_download_is_retried_and_checked(tmp_path, mirror, monkeypatch):
    checksums = {stem: hashlib.sha256(a.tobytes()).hexdigest() for stem, a in ARRAYS.items()}
    monkeypatch.setattr(mnist, "_CHECKSUMS", checksums)
    mirror.breaks = 3

    shard_mnist(tmp_path / "out")

    assert stored_examples(tmp_path / "out")[1] == EXPECTED


def test_a_download_that_is_not_mnist_is_refused_unless_its_url_was_given(tmp_path):
    with pytest.raises(DataError, match=r"train-images-idx3-ubyte\.gz: .* checksum"):
        shard_mnist(tmp_path / "out")

    assert shard_mnist(tmp_path / "out", source=mnist.MIRROR + "/").written == 16


def test_a_download_that_keeps_breaking_says_what_to_do(tmp_path, mirror, monkeypatch):
    monkeypatch.setattr(retries, "_RETRY_SECONDS", 0.01)
    mirror.breaks = 9999

    with pytest.raises(StorageError, match=r"(?s)IncompleteRead.*--source"):
        shard_mnist(tmp_path / "out")


def test_another_process_fetches_the_same_files_or_fails(mirror, monkeypatch):
    monkeypatch.setattr(mnist, "_ARRAYS", {})
    digits = pickle.loads(pickle.dumps(mnist._open_digits(mnist.MIRROR, None, verify=False)))
    first, *_, last = *digits.list_split("train"), *digits.list_split("test")
    mnist._ARRAYS.clear()
    (mirror.folder / "t10k-images-idx3-ubyte.gz").write_bytes(idx(~ARRAYS["t10k-images"]))

    assert digits.load(first).tobytes() == EXPECTED["train/00000"][0]
    with pytest.raises(DataError, match="changed while the job ran"):
        digits.load(last)


def test_the_source_and_the_dataset_may_be_in_a_bucket(gcs, mirror):
    gcs.upload(mirror.folder, "idx")

    shard_mnist(gcs.path("out"), source=gcs.path("idx"))

    assert stored_examples(gcs.path("out"))[1] == EXPECTED


def test_the_real_mnist_passes_the_checksums_and_comes_back_pixel_for_pixel(
    tmp_path, mirror, shared_data
):
    for file in (shared_data / "mnist").glob("*.gz"):
        (mirror.folder / file.name).write_bytes(file.read_bytes())

    shard_mnist(tmp_path / "out")

    data = open_dataset(tmp_path / "out")
    for split, prefix, count in (("train", "train", 60_000), ("test", "t10k", 10_000)):
        pixels = gzip.decompress((mirror.folder / f"{prefix}-images-idx3-ubyte.gz").read_bytes())
        labels = gzip.decompress((mirror.folder / f"{prefix}-labels-idx1-ubyte.gz").read_bytes())
        batches = data.eval_batches(split, batch_size=count, with_ids=True)
        ((images, read_labels, _, ids),) = batches.as_numpy_iterator()
        order = np.argsort(ids)
        assert images.shape == (count, 28, 28, 1)
        assert images[order].tobytes() == pixels[16:]
        assert read_labels[order].tolist() == list(labels[8:])


@pytest.mark.parametrize(
    "change",
    [np.invert, lambda images: images.reshape(-1, 5, 6)],
    ids=["pixels", "shape"],
)
def test_other_images_are_another_job(tmp_path, mirror, monkeypatch, change):
    with monkeypatch.context() as patch:
        pretend_release(patch, "earlier")
        shard_mnist(tmp_path / "out", source=mirror.folder)
    assert shard_mnist(tmp_path / "out", source=mirror.folder).unchanged

    (mirror.folder / "t10k-images-idx3-ubyte.gz").write_bytes(idx(change(ARRAYS["t10k-images"])))

    with pytest.raises(DataError, match="other inputs or options"):
        shard_mnist(tmp_path / "out", source=mirror.folder)
