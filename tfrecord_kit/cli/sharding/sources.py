"""`tfrk shard mnist` and `tfrk shard tfds`."""

import logging
import os
from typing import Any

import click

from tfrecord_kit.cli.help_pages import SectionedCommand, examples
from tfrecord_kit.cli.loading import debugging
from tfrecord_kit.cli.sharding.options import SECTIONS, columns_option, read_classes, shard_options
from tfrecord_kit.cli.sharding.start import load_pipelines
from tfrecord_kit.cli.sharding.summary import show_summary


@click.command(
    cls=SectionedCommand, sections=SECTIONS, epilog=examples("tfrk shard mnist out/mnist")
)
@click.argument("dest")
@click.option(
    "--source", metavar="DIR_OR_URL", help="Where the four files are.  [default: download MNIST]"
)
@shard_options
def mnist(dest: str, as_json: bool, beam_args: tuple[str, ...], **options: Any) -> None:
    """Write a dataset from MNIST, or files in its format.

    The TFRecord files go to the folder DEST. The pixels are stored raw, with one channel, unless
    --encoding says otherwise. --classes names the labels 0, 1, 2 and so on.
    """
    warnings = read_classes(options, options.pop("text_encoding"))
    load_pipelines(beam_args)
    from pipelines import shard_mnist

    summary = shard_mnist(dest, beam_args=beam_args, progress=True, **options)
    show_summary(summary, as_json, warnings)


@click.command(
    cls=SectionedCommand,
    sections=SECTIONS,
    epilog=examples("tfrk shard tfds cifar100 out/cifar100 --label-key coarse_label"),
)
@click.argument("dataset", metavar="NAME")
@click.argument("dest")
@click.option("--data-dir", metavar="DIR", help="Where TFDS keeps datasets.  [default: its own]")
@click.option("--image-key", metavar="KEY", help="The image feature, if there are several.")
@click.option("--label-key", metavar="KEY", help="The label feature, if there are several.")
@columns_option
@shard_options
def tfds(
    dataset: str, dest: str, as_json: bool, beam_args: tuple[str, ...], **options: Any
) -> None:
    """Write a dataset from one of TensorFlow Datasets (TFDS).

    NAME is a name such as cifar10 or imagenette/160px-v2:1.0.0, or the folder of a prepared
    version. TFDS downloads and prepares the dataset if it hasn't yet. The TFRecord files go to
    the folder DEST.
    """
    warnings = read_classes(options, options.pop("text_encoding"))
    load_pipelines(beam_args)
    if not debugging():
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")  # Preparing may import TensorFlow.
        logging.getLogger("absl").setLevel(logging.ERROR)
    from pipelines import shard_tfds

    summary = shard_tfds(dataset, dest, beam_args=beam_args, progress=True, **options)
    show_summary(summary, as_json, warnings)
