"""The flags that the `tfrk shard` subcommands share."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from tfrecord_kit.cli.output import json_option

F = TypeVar("F", bound=Callable[..., Any])

SECTIONS = {
    "Source": "--source --data-dir --image-key --images --annotations --before-exif",
    "Labels": (
        "--labels --path-column --label-column --label-key --task --columns --classes "
        "--uncertain --text-encoding"
    ),
    "Splits": (
        "--val-fraction --folds --stratify --group-column --split-column --keep-duplicates --seed"
    ),
    "How images are stored": (
        "--resize --fit --short-side --encoding --quality --value-range --stretch --keep-metadata"
    ),
    "Shards (the TFRecord files)": "--shard-size --min-shards --name",
    "Running the job": "--dry-run --update --allow-removals --overwrite --max-rejects --workers",
}


def read_classes(options: dict[str, Any], encoding: str | None) -> list[str]:
    """Replaces the path that `--classes` gave with the file's names, and returns any warning."""
    if options["classes"] is None:
        return []
    from tfrecord_kit.format.class_list import read_class_list
    from tfrecord_kit.format.text_file import encoding_warning
    from tfrecord_kit.storage import absolute

    path = absolute(options["classes"])
    options["classes"] = names = read_class_list(path, encoding)
    warning = None if encoding else encoding_warning(path, names)
    return [warning] if warning else []


def comma_list(help: str) -> dict[str, Any]:
    """The settings of a flag that takes names between commas, and may be repeated."""

    def names_in(_context: object, _option: object, lists: list[str]) -> list[str]:
        return [name.strip() for names in lists for name in names.split(",")]

    return {"metavar": "NAME,...", "multiple": True, "callback": names_in, "help": help}


def columns_option(command: F) -> F:
    """Adds `columns`, a list of names."""
    text = "Store these columns too. NAME:TYPE states text, category, int64 or float32."
    return click.option("--columns", **comma_list(text))(command)


def _count_or_share(text: str) -> int | float:
    try:
        if text.endswith("%"):
            return float(text[:-1]) / 100
        return int(text) if text.isdecimal() else float(text)
    except ValueError:
        raise ValueError(f"{text!r} is neither a number of files nor a share such as 5%.") from None


_OPTIONS: dict[str, dict[str, Any]] = {
    "classes": {
        "metavar": "FILE",
        "help": "A file with a class name on each line, starting with label 0.",
    },
    "text_encoding": {
        "metavar": "NAME",
        "help": "The encoding of the label file and the class list, such as cp1251.",
    },
    "val_fraction": {
        "type": float,
        "default": 0.0,
        "metavar": "F",
        "help": "Move this share of the training images, such as 0.2, to the validation split.",
    },
    "folds": {
        "type": int,
        "metavar": "K",
        "help": "Make K splits for cross-validation: fold0, fold1 and so on.",
    },
    "stratify": {"is_flag": True, "help": "Give each of those splits its share of each class."},
    "keep_duplicates": {
        "is_flag": True,
        "help": "Keep identical images in different splits, as a benchmark's counts need.",
    },
    "task": {
        "metavar": "TASK",
        "type": click.Choice(
            ["classification", "multilabel", "regression", "detection", "segmentation"]
        ),
        "help": "classification, multilabel (tags), regression, detection or segmentation.",
    },
    "uncertain": {
        "type": click.Choice(["absent", "present"]),
        "help": "What a tag of -1 means, in a table that also has 0.",
    },
    "resize": {
        "metavar": "N|HxW",
        "help": "Bring each image to this size.",
    },
    "fit": {
        "type": click.Choice(["crop", "pad", "stretch"]),
        "help": "How --resize reaches its size.  [default: pad with boxes or masks, else crop]",
    },
    "short_side": {
        "type": int,
        "metavar": "N",
        "help": "Shrink each image until its shorter side is N.",
    },
    "encoding": {
        "type": click.Choice(["jpeg", "png", "raw"]),
        "help": "Store every image this way. By default, good JPEGs and PNGs are copied.",
    },
    "quality": {
        "type": int,
        "metavar": "1-100",
        "help": "Encode every JPEG again, with this quality.",
    },
    "value_range": {
        "metavar": "LOW,HIGH",
        "help": "Black and white, in images of over 8 bits.  [default: found from the images]",
    },
    "stretch": {
        "is_flag": True,
        "help": "Scale each image of over 8 bits from its least value to its greatest.",
    },
    "keep_metadata": {"is_flag": True, "help": "Keep the EXIF and comments of a copied JPEG."},
    "shard_size": {"default": "100MB", "metavar": "SIZE", "help": "Aim for shards of this size."},
    "min_shards": {"default": 1, "metavar": "N", "help": "Give each split at least N shards."},
    "seed": {"default": 0, "metavar": "N", "help": "The seed for the images' order and splits."},
    "name": {
        "metavar": "NAME",
        "help": "The start of the shards' file names.  [default: the source's name]",
    },
    "max_rejects": {
        "type": _count_or_share,
        "metavar": "N|P%",
        "help": "Fail if more images than this are bad.  [default: 5%, and at least 10]",
    },
    "workers": {"type": int, "metavar": "N", "help": "The number of cores to use.  [default: all]"},
    "update": {"is_flag": True, "help": "Update the dataset in DEST after its source has changed."},
    "allow_removals": {
        "is_flag": True,
        "help": "Let --update remove a split, a class or over a tenth of the images.",
    },
    "overwrite": {"is_flag": True, "help": "Write afresh, and replace what DEST holds."},
    "dry_run": {"is_flag": True, "help": "Show the classes, splits and shards, and write nothing."},
}


def shard_options(command: F) -> F:
    """Adds `as_json`, `beam_args`, `text_encoding` and the fields of ShardOptions."""
    command = json_option(command)
    for name, settings in reversed(_OPTIONS.items()):
        flag = "--" + name.replace("_", "-")
        command = click.option(flag, show_default="default" in settings, **settings)(command)
    return click.argument("beam_args", nargs=-1, metavar="[-- BEAM_OPTIONS...]")(command)
