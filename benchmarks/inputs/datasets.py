"""The folders and datasets that rows share. Each is made from the real data once."""

import csv
import itertools
import shutil
import sys
import tarfile
from pathlib import Path

from benchmarks.harness.context import TFRK, Context, run
from benchmarks.harness.environments import ffcv_python, peer_python
from benchmarks.harness.written import examples_in

FLOWERS = 3670
_SMOKE_PHOTOS = 200


def photos(context: Context, count: int = FLOWERS) -> Path:
    """Untouched photos in a folder per class, repeated under new names up to `count`."""
    originals = jpegs_in(context.source("flowers_original"))
    return context.prepared(f"photos_{count}", lambda folder: _repeat(originals, count, folder))


def original_photos(context: Context) -> Path:
    """The folder that `original_flowers` is made from."""
    return photos(context, context.sized(FLOWERS, smoke=_SMOKE_PHOTOS))


def tar(context: Context) -> Path:
    """Those photos in a tar, with no entries for folders."""
    source = original_photos(context)

    def build(folder: Path) -> None:
        with tarfile.open(
            folder / "photos.tar", "w", format=tarfile.USTAR_FORMAT, dereference=True
        ) as archive:
            for photo in jpegs_in(source):
                archive.add(photo, photo.relative_to(source))

    return context.prepared("tar", build) / "photos.tar"


def zip_file(context: Context) -> Path:
    """Those photos, deflated."""
    source = original_photos(context)

    def build(folder: Path) -> None:
        shutil.make_archive(str(folder / "photos"), "zip", source)

    return context.prepared("zip", build) / "photos.zip"


def photos_420(context: Context) -> Path:
    """The photos at 4:2:0, as cameras and most of the web have them."""
    source = context.source("flowers_original")

    def build(folder: Path) -> None:
        distinct = context.scratch()
        run_apart("benchmarks.inputs.synthetic:write_subsampled", source, distinct)
        _repeat(jpegs_in(distinct), context.sized(FLOWERS, smoke=_SMOKE_PHOTOS), folder)

    return context.prepared("photos_420", build)


def sharded(context: Context, photos: Path) -> Path:
    return _sharded(context, f"{photos.name}_shards", "images", photos)


def array_record(context: Context, source: Path) -> Path:
    """A folder of photos in Grain's format."""
    name = "photos.array_record"

    def build(folder: Path) -> None:
        run(peer_python(), "-m", "benchmarks.contenders.grain", source, folder / name)

    return context.prepared(f"{source.name}_array_record", build) / name


def stored_photos(context: Context, dataset: Path) -> Path:
    """The JPEGs of a dataset's training split, in a folder per class."""

    def build(folder: Path) -> None:
        for number, (jpeg, label) in enumerate(examples_in(train_shards(dataset))):
            (folder / str(label)).mkdir(exist_ok=True)
            (folder / str(label) / f"{number}.jpg").write_bytes(jpeg)

    return context.prepared(f"{dataset.name}_photos", build)


def beton(context: Context, dataset: Path) -> Path:
    """The JPEGs of a dataset's training split, in FFCV's format."""
    name = "photos.beton"

    def build(folder: Path) -> None:
        jpegs = stored_photos(context, dataset)
        run(ffcv_python(), "-m", "benchmarks.contenders.ffcv", jpegs, folder / name)

    return context.prepared(f"{dataset.name}_beton", build) / name


def large_photos(context: Context, count: int) -> Path:
    """12-megapixel photos in a folder per class."""
    source = context.source("flowers_original")

    def build(folder: Path) -> None:
        distinct = context.scratch()
        run_apart("benchmarks.inputs.synthetic:write_mosaics", source, distinct)
        _repeat(jpegs_in(distinct), count, folder)

    return context.prepared(f"large_photos_{count}", build)


def tiny_files(context: Context, count: int) -> Path:
    def build(folder: Path) -> None:
        distinct = context.scratch()
        run_apart("benchmarks.inputs.synthetic:write_tiny_images", distinct)
        _repeat(jpegs_in(distinct), count, folder)

    return context.prepared(f"tiny_files_{count}", build)


def flowers_192(context: Context) -> Path:
    """A dataset of the flowers at 192 px, of which 19% validate."""
    source = photos(context, _SMOKE_PHOTOS) if context.smoke else context.source("flowers")
    options = "--resize", 192, "--val-fraction", 0.19, "--keep-duplicates"
    return _sharded(context, "flowers_192", "images", source, options=options)


def half_of_the_flowers(context: Context, half: int) -> Path:
    """Every other flower at 192 px, from number 0 or number 1 on."""
    source = photos(context, _SMOKE_PHOTOS) if context.smoke else context.source("flowers")

    def build(folder: Path) -> None:
        chosen = context.scratch()
        _repeat(files := jpegs_in(source)[half::2], len(files), chosen)
        run(TFRK, "shard", "images", chosen, folder, "--resize", 192, "--keep-duplicates")

    return context.prepared(f"flowers_half_{half}", build)


def flowers_with_columns(context: Context) -> Path:
    """The flowers at 192 px, each with a made-up number, `age`, and a category, `sex`."""
    source = photos(context, _SMOKE_PHOTOS) if context.smoke else context.source("flowers")

    def build(folder: Path) -> None:
        table = context.scratch() / "labels.csv"
        with table.open("w", newline="", encoding="utf-8") as stream:
            rows = csv.writer(stream)
            rows.writerow(["path", "label", "age", "sex"])
            for n, file in enumerate(jpegs_in(source)):
                rows.writerow([file.relative_to(source), file.parent.name, n / 50, "fm"[n % 2]])
        options = "--labels", table, "--columns", "age,sex", "--resize", 192
        run(TFRK, "shard", "images", source, folder, *options)

    return context.prepared("flowers_with_columns", build)


def original_flowers(context: Context, count: int = FLOWERS) -> Path:
    """A dataset of `count` untouched photos, 66 kB each, all for training."""
    count = context.sized(count, smoke=_SMOKE_PHOTOS)
    return _sharded(context, f"originals_{count}", "images", photos(context, count))


def annotated_photos(context: Context) -> Path:
    """The untouched photos with made-up objects, as `images`, `masks` and `annotations.json`."""
    source, build = original_photos(context), "benchmarks.inputs.synthetic:write_annotated"
    return context.prepared("annotated", lambda folder: run_apart(build, source, folder))


def annotated_flowers(context: Context, label: str) -> Path:
    """A dataset of those photos with their "boxes" or "masks"."""
    source = {"boxes": "coco", "masks": "masks"}[label], annotated_photos(context)
    return _sharded(context, f"flowers_{label}", *source, options=("--keep-duplicates",))


def mnist(context: Context) -> Path:
    return _sharded(context, "mnist", "mnist", options=("--source", context.source("mnist")))


def tfds_mnist(context: Context) -> Path:
    """MNIST's training digits as TFDS stores them, a PNG each."""
    source, count = context.source("mnist"), context.sized(60_000, smoke=1000)
    build = "benchmarks.contenders.tensorflow.tfds:write_mnist"
    folder = context.prepared("tfds_mnist", lambda folder: run_apart(build, source, folder, count))
    return folder / "digits" / "1.0.0"


def train_shards(dataset: Path) -> list[Path]:
    return sorted(dataset.glob("*-train.tfrecord-*"))


def jpegs_in(folder: Path) -> list[Path]:
    # By name, which mixes the classes, so that the first few are a fair sample.
    return sorted(folder.glob("*/*.jpg"), key=lambda path: (path.name, path.parent))


def run_apart(function: str, *arguments: object) -> None:
    """Calls "module:name" with strings, in another process, so that this one stays small."""
    call = "import pkgutil, sys; pkgutil.resolve_name(sys.argv[1])(*sys.argv[2:])"
    run(sys.executable, "-c", call, function, *arguments)


def _sharded(
    context: Context, name: str, *source: object, options: tuple[object, ...] = ()
) -> Path:
    return context.prepared(name, lambda folder: run(TFRK, "shard", *source, folder, *options))


def _repeat(files: list[Path], count: int, folder: Path) -> None:
    """Copies each file once, and makes its repeats hard links, which take no room."""
    copies: dict[Path, Path] = {}
    for label in {file.parent.name for file in files[:count]}:
        (folder / label).mkdir()
    for number, file in zip(range(count), itertools.cycle(files)):
        repeat = folder / file.parent.name / f"{number}.jpg"
        if file in copies:
            repeat.hardlink_to(copies[file])
        else:
            copies[file] = shutil.copyfile(file, repeat)
