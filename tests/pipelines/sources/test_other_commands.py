import pytest

from pipelines import shard_images, shard_mnist, shard_parquet, shard_webdataset
from tests.support.archives import make_archive
from tests.support.sharding import make_files, photo
from tfrecord_kit.errors import DataError, OptionError

PETS = {"cats/cat.1.jpg": photo(1), "cats/cat.2.jpg": photo(2), "dogs/dog.1.jpg": photo(3)}
SAMPLES = {"0.cls": b"0", "0.jpg": photo(0), "1.cls": b"1", "1.jpg": photo(1)}
HUB = {"data/train-00000-of-00001.parquet": b"PAR1", "assets/logo.jpg": photo(0)}


def mnist(src, dest):
    shard_mnist(dest, source=src)


@pytest.mark.parametrize(
    ("shard", "name", "files", "advice"),
    [
        (shard_images, "src", HUB, "`tfrk shard parquet`"),
        (shard_images, "a.zip", HUB, "Unpack it first. .* `tfrk shard parquet`"),
        (shard_images, "src", {"0.tar": b"x"}, "`tfrk shard webdataset`"),
        (shard_images, "a.tar", SAMPLES, "`tfrk shard webdataset`"),
        (shard_images, "src", {"t10k-images-idx3-ubyte.gz": b"x"}, "`tfrk shard mnist"),
        (
            shard_images,
            "src",
            {"a.tfrecord-0-of-1": b"x", "dataset_info.json": b"{}"},
            "shard tfds",
        ),
        (shard_images, "src", {"a.tfrec": b"x"}, "tfrk shard records"),
        (shard_webdataset, "a.tar", {"LICENSE.txt": b"CC"} | PETS, "`tfrk shard images`"),
        (shard_webdataset, "src", PETS, "`tfrk shard images`"),
        (shard_webdataset, "src", HUB, "`tfrk shard parquet`"),
        (shard_parquet, "a.tar", SAMPLES, "`tfrk shard webdataset`"),
        (shard_parquet, "src", PETS, "`tfrk shard images`"),
        (mnist, "src", HUB, "`tfrk shard parquet`"),
    ],
)
def test_a_source_is_pointed_to_the_command_that_reads_it(tmp_path, shard, name, files, advice):
    src = (make_archive if "." in name else make_files)(tmp_path / name, files)

    with pytest.raises((DataError, OptionError), match=advice):
        shard(src, tmp_path / "out")
