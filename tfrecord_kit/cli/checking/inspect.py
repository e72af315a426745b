"""`tfrk inspect`: what a dataset holds."""

from typing import TYPE_CHECKING, Any

import click

from tfrecord_kit.cli.checking.grid_flag import png_name
from tfrecord_kit.cli.checking.summary_text import show_record, show_summary
from tfrecord_kit.cli.help_pages import examples
from tfrecord_kit.cli.output import json_option, remark, show_json, warn
from tfrecord_kit.cli.training.flags import NAMES
from tfrecord_kit.common.text import plural

if TYPE_CHECKING:
    from tfrecord_kit.dataset.model import Inventory


@click.command(
    epilog=examples(
        "tfrk inspect out/photos",
        "tfrk inspect out/photos --grid samples.png",
        "tfrk inspect 'records/*.tfrec' --head 2",
    )
)
@click.argument("path")
@click.option("--head", type=click.IntRange(1), metavar="N", help="Print the first N records.")
@click.option(
    "--grid", metavar="OUT.png", callback=png_name, help="Draw a grid of images with their labels."
)
@click.option(
    "--augment",
    type=NAMES["type"],
    metavar="[NAMES]",
    is_flag=False,
    flag_value="flip,saturation",
    help="Draw the grid as a model would see it: flip,saturation, or the names that you give.",
)
@click.option("--image-size", metavar="N|HxW", help="The model's input size, for --augment.")
@click.option(
    "--split",
    metavar="NAME",
    help="The split or slice for --head and --grid.  [default: the first]",
)
@json_option
def inspect(
    path: str,
    head: int | None,
    grid: str | None,
    augment: tuple[str, ...] | None,
    image_size: str | None,
    split: str | None,
    as_json: bool,
) -> None:
    """Show the splits, classes, image sizes and features of any TFRecords.

    PATH is a dataset, a file, a folder or a quoted glob, local or in a bucket.
    """
    from tfrecord_kit.checking.inspect.summary import summarise
    from tfrecord_kit.dataset.locating import locate
    from tfrecord_kit.dataset.members import ambiguities
    from tfrecord_kit.dataset.opening import open_stored

    _check_flags(head, grid, augment is not None, image_size, split)
    inventory = locate(path)
    warnings = [*inventory.doubts, *ambiguities(inventory)]
    for warning in warnings:
        warn(warning)
    inventory = open_stored(path) if split and inventory.is_sliced(split) else inventory
    extras: dict[str, Any] = {}
    if grid:
        _draw(path, inventory, split or inventory.ordered_splits[0], grid, augment, image_size)
        extras["grid"] = grid
    if head:
        from tfrecord_kit.checking.inspect.head import first_records

        records = first_records(inventory, head, split)
        if as_json:
            extras["records"] = list(records)
        for record in records:
            show_record(record)
    if (head or grid) and not as_json:
        return  # Without a manifest, the summary would have to read everything.
    summary = summarise(inventory, progress=True)
    found = summary["warnings"]
    if count := summary["num_problems"]:
        found.append(
            f"found {plural(count, 'problem')}, so the counts may be off. Run `tfrk verify`."
        )
    (show_json if as_json else show_summary)(summary | extras | {"warnings": warnings + found})
    for warning in found:
        warn(warning)
    if count:
        raise SystemExit(1)


def _draw(
    path: str,
    inventory: "Inventory",
    split: str,
    out: str,
    augment: tuple[str, ...] | None,
    image_size: str | None,
) -> None:
    from tfrecord_kit.checking.inspect.grid import augmented_tiles, save_grid, stored_tiles

    if augment is None:
        tiles = stored_tiles(inventory, split)
    else:
        tiles = augmented_tiles(path, split, augment, image_size)
    save_grid(tiles, out)
    remark(f"Drew {plural(len(tiles), 'sample')} in {out}")


def _check_flags(
    head: int | None, grid: str | None, augment: bool, size: str | None, split: str | None
) -> None:
    if augment and not grid:
        raise click.UsageError("--augment changes the picture, so it needs --grid OUT.png.")
    if size and not augment:
        raise click.UsageError("--image-size applies only with --augment.")
    if split and not (head or grid):
        raise click.UsageError("--split applies only with --head or --grid.")
