"""`tfrk demo`: the other commands in turn, each shown as a person would type it."""

import shlex
import subprocess
import sys

import click

from tfrecord_kit.cli.help_pages import examples
from tfrecord_kit.cli.output import show


@click.command(epilog=examples("tfrk demo", "tfrk demo photos --out out/my-demo"))
@click.argument("images", required=False)
@click.option(
    "--out",
    default="out/demo",
    show_default=True,
    metavar="DIR",
    help="The folder to write everything to.",
)
def demo(images: str | None, out: str) -> None:
    """Write a small dataset, inspect it, profile it, and train a model briefly.

    IMAGES is a folder with a sub-folder for each class. Without it, the demo draws its own.
    """
    from tfrecord_kit import open_dataset
    from tfrecord_kit.storage import absolute, join

    out = absolute(out)
    data, run = join(out, "dataset"), join(out, "run")
    images = _drawn_into(join(out, "shapes")) if images is None else absolute(images)
    split = [] if _has_validation_folder(images) else ["--val-fraction", "0.2"]

    _tfrk("shard", "images", images, data, "--resize", "96", *split, "--overwrite")
    _tfrk("inspect", data)
    batch = "--batch-size", str(min(16, open_dataset(data).num_examples() or 1))
    as_in_training = "--engine", "native", "--augment", "flip,saturation"
    _tfrk("profile", data, *as_in_training, "--seconds", "20", "--no-advice")
    briefly = "--image-size", "32", "--epochs", "4", "--steps-per-epoch", "40"
    _tfrk("train", "squeezenet", data, "--out", run, *batch, *briefly, "--overwrite")
    show()
    show(f"The dataset is in {data}")
    show(f"The model, its metrics.json and its pictures are in {run}")


def _drawn_into(folder: str) -> str:
    from tfrecord_kit.images.shapes import draw_shapes
    from tfrecord_kit.storage import join, storage_for

    for name, jpeg in draw_shapes():
        storage_for(folder).create(join(folder, name), jpeg)
    return folder


def _has_validation_folder(images: str) -> bool:
    from tfrecord_kit.format.split_names import usual_split
    from tfrecord_kit.storage import base_name, storage_for

    children = storage_for(images).list_dir(images)
    return any(usual_split(base_name(child.path)) == "validation" for child in children)


def _tfrk(*arguments: str) -> None:
    show()
    show(f"$ tfrk {shlex.join(arguments)}")
    # A process each: a TPU must be started before anything else uses TensorFlow.
    if subprocess.call([sys.executable, "-P", "-m", "tfrecord_kit", *arguments]):
        raise SystemExit(1)
