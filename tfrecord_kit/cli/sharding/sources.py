"""`tfrk shard mnist` and `tfrk shard tfds`."""

import logging
import os
from typing import Any

import click

from tfrecord_kit.cli.help_pages import SectionedCommand, examples
from tfrecord_kit.cli.loading import debugging
from tfrecord_kit.cli.sharding.options import SECTIONS, columns_option, shard_options
from tfrecord_kit.cli.sharding.start import run_job


@click.command(
    cls=SectionedCommand, sections=SECTIONS, epilog=examples("tfrk shard mnist out/mnist")
)
@click.argument("dest")
@click.option(
    "--source", metavar="DIR_OR_URL", help="Where the four files are.  [default: download MNIST]"
)
@shard_options
def mnist(**options: Any) -> None:
    """Write a dataset from MNIST, or files in its format.

    The TFRecord files go to the folder DEST. The pixels are stored raw, with one channel, unless
    --encoding says otherwise. --classes names the labels 0, 1, 2 and so on.
    """
    run_job(lambda pipelines: pipelines.shard_mnist, options, options.pop("text_encoding"))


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
def tfds(**options: Any) -> None:
    """Write a dataset from one of TensorFlow Datasets (TFDS).

    NAME is a name such as cifar10 or imagenette/160px-v2:1.0.0, or the folder of a prepared
    version. TFDS downloads and prepares the dataset if it hasn't yet. The TFRecord files go to
    the folder DEST.
    """
    if not debugging():
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")  # Preparing may import TensorFlow.
        logging.getLogger("absl").setLevel(logging.ERROR)
    run_job(lambda pipelines: pipelines.shard_tfds, options, options.pop("text_encoding"))
