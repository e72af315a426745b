"""A picture of labelled samples: as they are stored, or as a model would be given them."""

import io
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont, ImageOps

from tfrecord_kit.checking.inspect.overlays import annotated, colour_of
from tfrecord_kit.checking.inspect.sliced import sliced_records
from tfrecord_kit.checking.scan.record_check import (
    CheckedRecord,
    check_record,
    expected_schema,
    id_text,
)
from tfrecord_kit.common.text import parse_image_size, printable
from tfrecord_kit.dataset.foreign.inference import image_keys_error
from tfrecord_kit.dataset.model import Inventory, StoredShard
from tfrecord_kit.dataset.schema import RecordSchema
from tfrecord_kit.errors import DataError
from tfrecord_kit.format.compression import SNIFF_BYTES
from tfrecord_kit.format.example import BadRecordError
from tfrecord_kit.format.features import Label, Spatial
from tfrecord_kit.format.salvage.files import ScannedRecord, compression_of
from tfrecord_kit.format.salvage.scanner import Damage
from tfrecord_kit.images import RejectedImage, decode_pixels
from tfrecord_kit.images.image_file import Pixels
from tfrecord_kit.storage import absolute, storage_for

COLUMNS, _SAMPLES = 8, 32
_TILE, _CAPTION, _MARGIN = 160, 22, 6
_ANNOTATED_COLUMNS, _ANNOTATED_TILE = 6, 300  # Boxes are small.


class Tile(NamedTuple):
    image: Image.Image
    caption: str
    legend: dict[int, str]  # The classes that are drawn in it.


def stored_tiles(inventory: Inventory, split: str) -> list[Tile]:
    schema = expected_schema(inventory)
    if not schema.has_image_key:
        raise image_keys_error(inventory)
    tiles = []
    sampled = _spread(inventory.present_in(split))
    if inventory.is_sliced(split):  # Its records are in no order, so the first will do.
        sampled = (found for *_, found in islice(sliced_records(inventory, split), _SAMPLES))
    for found in sampled:
        if not isinstance(found.record, Damage):
            with suppress(BadRecordError, RejectedImage):
                tiles.append(_stored_tile(check_record(found.record, schema, split), schema))
    if not tiles:
        raise DataError(
            f"{inventory.root}: split {split!r} has no image that can be decoded. "
            "`tfrk inspect --head 1` shows what a record holds."
        )
    return tiles


def augmented_tiles(
    path: str, split: str, augment: Sequence[str], image_size: str | None
) -> list[Tile]:
    """The first training batch, from the real reader."""
    from tfrecord_kit.reading.image_dataset import open_dataset, stored_of

    data = open_dataset(path)
    label = stored_of(data).schema.label
    side = _ANNOTATED_TILE if isinstance(label, Spatial) else _TILE
    size = parse_image_size(image_size) if image_size else data.image_size or (side, side)
    batches = data.train_arrays(split, batch_size=_SAMPLES, image_size=size, augment=augment)
    images, labels = next(iter(batches))
    if isinstance(label, Spatial):
        arrays = labels if isinstance(labels, dict) else {"mask": labels}
        return [
            _annotated_tile(image, label, {name: values[n] for name, values in arrays.items()})
            for n, image in enumerate(images)
        ]
    return [
        tile_of(image, _delivered_caption(label, row))
        for image, row in zip(images, labels, strict=True)
    ]


def save_grid(tiles: list[Tile], out: str) -> None:
    side = tiles[0].image.width
    width, height = side + _MARGIN, side + _CAPTION + _MARGIN
    columns = min(COLUMNS if side == _TILE else _ANNOTATED_COLUMNS, len(tiles))
    legend = sorted({entry for tile in tiles for entry in tile.legend.items()})
    bottom, entries = -(-len(tiles) // columns) * height + _MARGIN, 2 * columns
    size = columns * width + _MARGIN, bottom + -(-len(legend) // entries) * _CAPTION
    sheet = Image.new("RGB", size, "white")
    draw, font = ImageDraw.Draw(sheet), _font()

    def write(text: str, left: int, top: int, room: int) -> None:
        text = printable(text)[:80]
        while draw.textlength(text, font) > room:
            text = text[:-2] + "…"
        draw.text((left, top), text, "black", font)

    for place, tile in enumerate(tiles):
        left, top = _MARGIN + place % columns * width, _MARGIN + place // columns * height
        sheet.paste(tile.image, (left, top))
        write(tile.caption, left, top + side + 3, side)
    for place, (number, name) in enumerate(legend):
        left, top = _MARGIN + place % entries * width // 2, bottom + place // entries * _CAPTION
        draw.rectangle((left, top, left + 14, top + 14), colour_of(number))
        write(name, left + _CAPTION, top, side // 2 - _CAPTION)
    stream = io.BytesIO()
    sheet.save(stream, "png")
    storage_for(out).write(absolute(out), stream.getvalue())


def _spread(files: list[StoredShard]) -> Iterator[ScannedRecord]:
    """Records from evenly spaced places, so that sorted shards still show every class."""
    ends = np.cumsum([0, *(file.num_bytes for file in files)])
    places = np.arange(_SAMPLES if ends[-1] else 0) * ends[-1] // _SAMPLES
    owners = np.searchsorted(ends, places, side="right") - 1
    for owner, count in Counter(owners.tolist()).items():
        file = files[owner]
        if compression_of(storage_for(file.path).read(file.path, length=SNIFF_BYTES)):
            yield from islice(file.salvage(), count)
            continue
        reached = 0
        for start in (places[owners == owner] - ends[owner]).tolist():
            for found in islice(file.salvage(max(start, reached)), 1):
                reached = found.offset + 1
                yield found


def pixels_of(checked: CheckedRecord, schema: RecordSchema) -> Pixels:
    image = checked.image or b""
    if schema.image.is_raw and checked.header:
        return np.frombuffer(image, np.uint8).reshape(*checked.header[1:3], -1)
    if schema.image.all_plain:
        return schema.decode(image)
    return decode_pixels(image, value_range=schema.image.value_range, turn=schema.turns_images)


def tile_of(pixels: Pixels, caption: str) -> Tile:
    return Tile(ImageOps.pad(_scaled(pixels, _TILE), (_TILE, _TILE), color="white"), caption, {})


def _stored_tile(checked: CheckedRecord, schema: RecordSchema) -> Tile:
    pixels, label = pixels_of(checked, schema), schema.label
    if not isinstance(label, Spatial):
        return tile_of(pixels, _caption(label, checked.label, checked.class_name))
    arrays = label.as_example(checked.label, (pixels.shape[0], pixels.shape[1]))
    tile = _annotated_tile(pixels, label, arrays)
    return tile if label.is_given(checked.label) else tile._replace(caption="no label")


def _annotated_tile(pixels: Pixels, label: Spatial, arrays: dict[str, Any]) -> Tile:
    image, numbers = annotated(_scaled(pixels, _ANNOTATED_TILE), arrays, pixels.shape)
    names = {n: label.classes[n] if label.classes else str(n) for n in sorted(numbers)}
    image = ImageOps.pad(image, (_ANNOTATED_TILE, _ANNOTATED_TILE), color="white")
    return Tile(image, ", ".join(names.values()) or f"no {label.unit}s", names)


def _scaled(pixels: Pixels, side: int) -> Image.Image:
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).convert("RGB")
    scale = side / max(image.size)
    # Small images keep their pixels visible.
    method = Image.Resampling.NEAREST if scale >= 2 else Image.Resampling.LANCZOS
    return image.resize([max(1, round(length * scale)) for length in image.size], method)


def _caption(label: Label | None, value: Any, given_name: bytes = b"") -> str:
    if label is None or not (label.is_single_class and label.is_given(value)):
        return label.caption(value) if label else "no label"
    name = label.caption(value) if label.classes else id_text(given_name)
    return str(value) if name in ("", str(value)) else f"{value}: {name}"


def _delivered_caption(label: Label | None, row: NDArray[Any]) -> str:
    if not (label and label.classes and row.ndim):
        return _caption(label, row.tolist())
    largest = [n for n in np.argsort(-row)[:2] if row[n] >= 0.005]  # Mixed classes, or tags.
    return ", ".join(f"{row[n]:.0%} {label.classes[n]}" for n in largest)


def _font() -> Any:
    try:
        return ImageFont.truetype("DejaVuSans.ttf", 13)  # It has more scripts than Pillow's own.
    except OSError:
        return ImageFont.load_default(13)
