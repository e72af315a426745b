"""Parquet files with an image in each row, as Hugging Face's `datasets` writes them."""

import functools
import json
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import pyarrow
import pyarrow.compute
import pyarrow.parquet

from pipelines.options import ShardOptions
from pipelines.source_image import MISSING, Loader, SourceImage
from pipelines.sources.opened import OpenedSource
from pipelines.sources.other_commands import advice_for
from pipelines.sources.packed.fields import FieldChoices, FieldReader, choose_fields, flattened
from pipelines.sources.packed.masks import find_mask_key, for_masks, with_mask
from pipelines.sources.packed.parquet_pages import has_oversized_cell
from pipelines.sources.packed.scratch import (
    STAND_INS,
    Checksum,
    Scratch,
    ScratchFile,
    ScratchWriter,
    read_packed,
    read_stand_in,
)
from pipelines.sources.packed.split_files import find_split_files
from tfrecord_kit.errors import DataError, OptionError, option
from tfrecord_kit.storage import Entry, is_bucket, join, map_requests, storage_for
from tfrecord_kit.storage.archives.kinds import failed_download

_ENDINGS = (".parquet", ".parq", ".pq")
_PART_BYTES = 256_000_000
_BATCH_BYTES = 16_000_000
_MAX_BATCH_ROWS = 1000
_MAX_DISTINCT = 100
_READ_BYTES = 8 << 20


class ParquetPart(NamedTuple):
    """Row groups that one worker reads."""

    path: str
    row_groups: list[int]
    num_rows: int
    split: str
    first: int  # The position in the split of its first row.
    scratch: ScratchFile


class _Footer(NamedTuple):
    types: dict[str, Any]  # By key, nested ones included.
    features: dict[str, dict[str, Any]]  # What Hugging Face says of each.
    row_groups: list[tuple[int, Counter[str]]]  # The rows, and the bytes of each top column.


def open_parquet(
    src: str, choices: FieldChoices, options: ShardOptions, scratch: Scratch
) -> OpenedSource:
    files = find_split_files(src, "Parquet", lambda name: name.lower().endswith(_ENDINGS))
    footers = dict(zip(files.splits, map_requests(_footer, files.splits, near=src), strict=True))
    types = {key: kind for footer in footers.values() for key, kind in footer.types.items()}
    pictures = list({k.removesuffix("/bytes"): None for k in types if _is_binary(types[k])})
    mask_key = find_mask_key(src, pictures, types.keys() - pictures, choices, options)
    if mask_key:
        choices, options = for_masks(choices, options)
    image_keys = {
        file: _image_key(file, footer, choices.image_key, mask_key)
        for file, footer in footers.items()
    }
    (first_file, image_key), *_ = image_keys.items()
    for file, key in image_keys.items():
        if key != image_key:
            raise _mixed_error(first_file, file, "their column of images")
    keys = [
        key
        for key, kind in types.items()
        if key != image_key and not (pyarrow.types.is_struct(kind) or _is_binary(kind))
    ]
    read = (image_key, mask_key) if mask_key else (image_key,)
    files = files._replace(warnings=(*files.warnings, *_left_out_warnings(src, footers, read)))
    values_of = functools.partial(_distinct_values, footers=footers, splits=files.splits)
    reader = choose_fields(src, keys, _class_names(footers), values_of, choices, options, files)
    parts, positions = [], Counter[str]()
    for file, split in files.splits.items():
        for groups, num_rows, num_bytes in _runs(footers[file], read):
            unpacked = scratch.file_for((file, groups, *read), num_bytes=num_bytes)
            first = positions[split]
            parts.append(ParquetPart(file.path, groups, num_rows, split, first, unpacked))
            positions[split] += num_rows
    if not parts:
        raise DataError(f"{src}: it has no rows. Check the path.")
    first_images = functools.partial(_first_images, parts[0].path, image_key)
    load = functools.partial(read_stand_in, first_images=first_images)
    return OpenedSource(
        parts=parts,
        list_part=functools.partial(_list_part, read=read, reader=reader, root=files.root),
        loader=Loader(load=load if options.dry_run else read_packed, version=""),
        options=replace(options, name=options.name or files.name, classes=reader.classes),
        reads=[src],
    )


@contextmanager
def _opened(path: str) -> Iterator[Any]:
    with storage_for(path).open(path) as stream:
        try:
            # Buffered, so that a row group is read a page at a time.
            yield pyarrow.parquet.ParquetFile(
                stream, buffer_size=_READ_BYTES, pre_buffer=False, page_checksum_verification=True
            )
        except (pyarrow.ArrowException, OSError, UnicodeError, OverflowError) as error:
            raise DataError(f"{path}: the file is {_fault(path, error)}.") from None


def _fault(path: str, error: Exception) -> str:
    storage = storage_for(path)
    start, entry = storage.read(path, length=512), storage.stat(path)
    end = storage.read(path, max(0, entry.size - 4)) if entry else b""
    if b"PARE" in (start[:4], end) or "ncrypt" in str(error):
        return "encrypted. Save it again without encryption"
    if not start.startswith(b"PAR1"):
        return failed_download(start) or f"not Parquet. {advice_for(path, tried='parquet')[:-1]}"
    cause = f"damaged ({str(error).strip():.200})" if end == b"PAR1" else "cut off"
    return f"{cause}. Download or copy it again"


def _footer(file: Entry) -> _Footer:
    with _opened(file.path) as parquet:
        schema, groups = parquet.schema_arrow, []
        for group in map(parquet.metadata.row_group, range(parquet.num_row_groups)):
            sizes = Counter[str]()
            for column in map(group.column, range(group.num_columns)):
                sizes[column.path_in_schema.partition(".")[0]] += column.total_uncompressed_size
            groups.append((group.num_rows, sizes))
        types = dict(_types(schema))
    try:
        described = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
        features = dict(_features(described.get("info", described).get("features") or {}))
    except (ValueError, AttributeError, RecursionError) as error:
        raise DataError(
            f"{file.path}: its Hugging Face metadata can't be read ({error}). Save it again."
        ) from None
    return _Footer(types, features, groups)


def _types(fields: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for field in fields:
        yield prefix + field.name, field.type
        if pyarrow.types.is_struct(field.type):
            yield from _types(field.type, f"{prefix}{field.name}/")


def _features(feature: Any, key: str = "") -> Iterator[tuple[str, dict[str, Any]]]:
    """A list is described by its items."""
    if isinstance(feature, list):
        for item in feature[:1]:
            yield from _features(item, key)
    elif not isinstance(feature.get("_type"), str):
        for name, inner in feature.items():
            yield from _features(inner, f"{key}/{name}" if key else name)
    elif "feature" in feature:
        yield from _features(feature["feature"], key)
    else:
        yield key, feature


def _class_names(footers: dict[Entry, _Footer]) -> dict[str, list[str]]:
    found: dict[str, tuple[Entry, list[str]]] = {}
    for file, footer in footers.items():
        for key, feature in footer.features.items():
            if isinstance(feature.get("names"), list) and feature["names"] and key in footer.types:
                names = list(map(str, feature["names"]))
                if found.setdefault(key, (file, names))[1] != names:
                    raise _mixed_error(found[key][0], file, f"the classes of {key!r}")
    return {key: names for key, (_, names) in found.items()}


def _mixed_error(one: Entry, other: Entry, what: str) -> DataError:
    return DataError(
        f"{one.path} and {other.path} differ in {what}. Give the folder of one dataset, or a "
        "pattern for its files."
    )


def _is_binary(kind: Any) -> bool:
    return str(kind) in ("binary", "large_binary", "binary_view")


def _image_key(file: Entry, footer: _Footer, given: str | None, mask_key: str | None) -> str:
    types = {key: kind for key, kind in footer.types.items() if key != mask_key}
    structs = [key for key in types if f"{key}/bytes" in types]
    bare = [key for key in types if _is_binary(types[key]) and not key.endswith("/bytes")]
    paths = [key for key in types if "string" in str(types[key]) and not types[key].num_fields]
    if given in (*structs, *bare, *paths):
        return given
    declared = {key: feature["_type"] for key, feature in footer.features.items()}
    fitting = [key for key in structs if declared.get(key, "Image") == "Image"] or bare
    if not given and (len(fitting) == 1 or "image" in fitting):
        return fitting[0] if len(fitting) == 1 else "image"
    cause = f"{given!r} is no column of images" if given else "no one column holds the images"
    if not (fitting or paths):
        raise DataError(f"{file.path}: none of its columns holds images, or paths of images.")
    raise OptionError(
        f"{file.path}: {cause}. Give {option('image_key')}: {' or '.join(fitting or paths)}."
    )


def _left_out_warnings(
    src: str, footers: dict[Entry, _Footer], read: tuple[str, ...]
) -> Iterator[str]:
    columns = {
        key.removesuffix("/bytes"): None
        for footer in footers.values()
        for key, kind in footer.types.items()
        if "binary" in str(kind) and not pyarrow.types.is_struct(kind)
    }
    if others := [key for key in columns if key not in read]:
        yield (
            f"{src}: only the images of {read[0]!r} are stored. The images, masks or other bytes "
            f"of {', '.join(map(repr, others))} are left out."
        )


def _distinct_values(
    key: str, *, footers: dict[Entry, _Footer], splits: dict[Entry, str]
) -> set[tuple[str, Any]]:
    """Those of a whole column, up to a number that no column of splits has."""

    def values_in(file: Entry) -> set[tuple[str, Any]]:
        values: set[Any] = set()
        top, *inner = key.split("/")
        for batch in _batches(file.path, {key}, _MAX_BATCH_ROWS):
            is_top = key in batch.schema.names
            column = batch[key] if is_top else pyarrow.compute.struct_field(batch[top], inner)
            if column.type.num_fields or len(values) > _MAX_DISTINCT:
                break
            values.update(column.unique().to_pylist())
        return {(splits[file], value) for value in values}

    files = [file for file, footer in footers.items() if key in footer.types]
    return set().union(*map_requests(values_in, files, near=files[0].path))


def _runs(footer: _Footer, read: tuple[str, ...]) -> Iterator[tuple[list[int], int, int]]:
    """Row groups, with their rows and their bytes of images."""
    groups, num_rows, num_bytes = [], 0, 0
    for number, (rows, sizes) in enumerate(footer.row_groups):
        groups.append(number)
        num_rows += rows
        num_bytes += sum(sizes[key.partition("/")[0]] for key in read)
        if num_rows and (num_bytes >= _PART_BYTES or number == len(footer.row_groups) - 1):
            yield groups, num_rows, num_bytes
            groups, num_rows, num_bytes = [], 0, 0


def _rows(
    path: str, keys: set[str], batch_size: int, row_groups: list[int] | None = None
) -> Generator[dict[str, Any], None, None]:
    for batch in _batches(path, keys, batch_size, row_groups):
        yield from map(flattened, batch.to_pylist())


def _batches(
    path: str, keys: set[str], batch_size: int, row_groups: list[int] | None = None
) -> Iterator[Any]:
    with _opened(path) as parquet:
        tops = keys | {key.partition("/")[0] for key in keys}
        columns = [name for name in parquet.schema_arrow.names if name in tops]
        for number in range(parquet.num_row_groups) if row_groups is None else row_groups:
            _check_cell_sizes(path, parquet.metadata.row_group(number), columns)
            yield from parquet.iter_batches(batch_size, [number], columns, use_threads=False)


def _check_cell_sizes(path: str, group: Any, columns: list[str]) -> None:
    for chunk in map(group.column, range(group.num_columns)):
        name = next((c for c in columns if f"{chunk.path_in_schema}.".startswith(f"{c}.")), None)
        if name and has_oversized_cell(path, chunk):
            raise DataError(
                f"{path}: a cell of the column {name!r} is over the limit of 512 MB. Save the "
                "file again without that row."
            )


def _list_part(
    part: ParquetPart, *, read: tuple[str, ...], reader: FieldReader, root: str
) -> Iterator[SourceImage]:
    """`read` has the column of the images, and any of masks."""
    batch_size = _BATCH_BYTES * part.num_rows // max(part.scratch.num_bytes, 1)
    batch_size = min(max(batch_size, 1), _MAX_BATCH_ROWS)
    rows = _rows(part.path, {*read, *reader.keys}, batch_size, part.row_groups)
    position = part.first - 1
    with part.scratch.writer() as scratch:
        for position, row in enumerate(rows, start=part.first):
            image = SourceImage(id=f"{part.split}/{position}", path=part.path, split=part.split)
            image, *masks = [
                _placed(image, _image_in(row, key), scratch, part.scratch.path, root)
                for key in read
            ]
            image = reader.described(image, row, part.path)
            yield with_mask(image, masks[0]) if masks else image
    if position + 1 != part.first + part.num_rows:
        raise DataError(f"{part.path}: the file lacks some of its rows. Download or copy it again.")


def _image_in(row: dict[str, Any], key: str) -> Any:
    """Its bytes, or else its path."""
    return row.get(f"{key}/bytes") or row.get(f"{key}/path") or row.get(key)


def _placed(
    image: SourceImage, value: Any, scratch: ScratchWriter, scratch_path: str, root: str
) -> SourceImage:
    if isinstance(value, bytes):
        offset, version = scratch.position, str(Checksum(value))
        scratch.add(value)
        return replace(image, path=scratch_path, size=len(value), version=version, offset=offset)
    if not isinstance(value, str) or not value:
        return replace(image, rejected=(MISSING[0], "The row has no image."))
    if "://" in value and not is_bucket(value):
        detail = f"The row has only the address {value:.200}. Save the dataset with its images."
        return replace(image, rejected=(MISSING[0], detail))
    return replace(image, path=value if is_bucket(value) else join(root, value))


@functools.lru_cache(maxsize=1)
def _first_images(path: str, image_key: str) -> list[bytes]:
    with closing(_rows(path, {image_key}, STAND_INS)) as rows:
        values = (_image_in(row, image_key) for row in islice(rows, STAND_INS))
        return [value for value in values if isinstance(value, bytes)]
