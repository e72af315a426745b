"""Anything that `open_dataset` opens, as a source for `WriteImageShards`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from pipelines.labels.kinds import LABEL_KINDS
from pipelines.labels.stated_types import Typed, stated_columns
from pipelines.options import ShardOptions, drawn_splits, image_options
from pipelines.source_image import Loader, SourceBoxes, SourceImage, SourceMask
from pipelines.sources.opened import OpenedSource
from pipelines.sources.packed.scratch import Scratch, ScratchFile
from pipelines.sources.record_files import RecordFile, RecordSource
from pipelines.sources.selection import Place, Selection, Selector
from tfrecord_kit.checking.adopt import name_of
from tfrecord_kit.checking.contents import Contents, ExampleReader, contents_of
from tfrecord_kit.checking.slicing import part_of
from tfrecord_kit.dataset.model import StoredDataset, StoredShard
from tfrecord_kit.dataset.origins import origins_in
from tfrecord_kit.dataset.schema import RecordSchema
from tfrecord_kit.errors import OptionError, option
from tfrecord_kit.format.example import StoredFeatures
from tfrecord_kit.format.features import IGNORED, Column, Mask, Objects
from tfrecord_kit.images import decode_pixels

_MASK = "mask:"  # Before a version, it asks the loader for a record's mask.


@dataclass(frozen=True, kw_only=True)
class _DatasetContents:
    reader: ExampleReader
    names: tuple[str | None, ...]  # What each class is called now. None if it is left out.
    types: Mapping[str, Column | None]  # The columns to keep. None leaves a type to be found.
    mask_values: Mapping[str, NDArray[Any]]  # By a file's path, what its masks' values become.
    scales_deep: bool
    as_grey_pixels: bool

    def described(
        self, image: SourceImage, stored: StoredFeatures, file: RecordFile, number: int
    ) -> SourceImage:
        values, label = self.reader.columns(stored), self.reader.label(stored, file.shard)
        return replace(
            image,
            id=self.reader.id(stored, file.shard, number),
            label=None if label is None else self._label(label, image, file.shard),
            columns={
                name: Typed(values[name], column) if column else values[name]
                for name, column in self.types.items()
            },
        )

    def load(self, image: SourceImage, stored: StoredFeatures) -> Any:
        if image.version.startswith(_MASK):
            feature = cast(Mask, self.reader.schema.label)
            mask = feature.read(stored)
            return self.mask_values[image.path].take(feature.decode(mask.data, mask.pixels.shape))
        data = self.reader.image(stored, scales_deep=self.scales_deep)
        return decode_pixels(data, 1) if self.as_grey_pixels and isinstance(data, bytes) else data

    def _label(self, value: Any, image: SourceImage, shard: StoredShard) -> Any:
        schema = self.reader.schema
        kind = LABEL_KINDS[schema.task]
        if kind.has_masks:
            return SourceMask(image.path, image.size, _MASK + image.version, image.offset)
        if kind.is_spatial:
            return self._boxes(value, shard)
        if kind.is_numeric:
            return dict(zip(schema.targets, value, strict=True))
        names = filter(None, (self.names[n] for n in self.reader.class_numbers(value, shard)))
        return dict.fromkeys(names, 1) if kind.is_list else next(names, None)

    def _boxes(self, objects: Objects, shard: StoredShard) -> SourceBoxes:
        names = [self.names[shard.label_map[n] if shard.label_map else n] for n in objects.labels]
        corners = np.clip(list(compress(objects.boxes, names)), 0, 1)
        kept, crowd = list(filter(None, names)), list(compress(objects.crowd, names))
        return SourceBoxes.of(corners, kept, crowd, are_shares=True)


def open_records(
    stored: StoredDataset,
    selection: Selection,
    columns: Sequence[str],
    options: ShardOptions,
    scratch: Scratch,
    *,
    progress: bool,
) -> OpenedSource:
    if options.task not in (None, stored.schema.task):
        raise OptionError(
            f"{stored.root}: its task is {stored.schema.task}. Leave out {option('task')}. If "
            "other people's labels are tags, `tfrk adopt --task multilabel` says so."
        )
    stored = part_of(stored, selection.split)
    selection.check(stored, options)
    contents = contents_of(stored, survey=not selection.takes_all, progress=progress)
    schema = contents.reader.schema
    # Joined datasets may give one name to groups in different splits, which harms only a draw.
    groups = _groups(stored) if drawn_splits(options) or not stored.joined else {}
    selector = Selector(stored, contents, selection)
    selector.select(options, groups, progress=progress)
    names = _class_names(schema.classes, selector.classes, options)
    ids = getattr(schema.label, "source_ids", ())
    options = replace(
        _with_stored_form(options, schema),
        name=options.name or (stored.manifest.name if stored.manifest else name_of(stored)),
        task=schema.task,
        classes=options.classes or tuple(filter(None, names)) or None,
        source_ids={id: name for id, name in zip(ids, names, strict=False) if name} or None,
    )
    files = [
        RecordFile(
            shard,
            scratch=_scratch_for(shard, scratch),
            ignored=selector.ignored[shard.path],
            ids=contents.new_ids(shard),
            groups=by_path,
        )
        for shard, by_path in zip(stored.shards, _by_shard(groups, stored), strict=True)
    ]
    is_grey = schema.image.channels == 1
    source = RecordSource(
        contents=_DatasetContents(
            reader=contents.reader,
            names=names,
            types=_column_types(contents, columns, stored.root),
            mask_values=_mask_values(files, names, options),
            scales_deep=not (options.stretch or options.value_range),
            as_grey_pixels=is_grey and options.encoding == "raw",
        ),
        warnings=(*contents.warnings, *selector.warnings),
        stand_ins={f.path: f.shard for f in files if f.scratch and options.dry_run},
    )
    loader = Loader(load=source.load, channels=schema.image.channels, version=repr(schema.image))
    return OpenedSource(
        parts=files,
        list_part=source.list_file,
        loader=loader,
        options=options,
        reads=[stored.shard_root],
    )


def _with_stored_form(options: ShardOptions, schema: RecordSchema) -> ShardOptions:
    """Raw pixels stay raw, and images that have the size already aren't encoded again."""
    image, asked = schema.image, image_options(options)
    if asked.resize and asked.resize == image.size and not asked.encoding:
        options = replace(options, resize=None)
    if image.is_raw and image.size and not (asked.encoding or asked.short_side):
        return replace(options, encoding="raw")
    return options


def _class_names(
    stored: tuple[str, ...], kept: tuple[str, ...], options: ShardOptions
) -> tuple[str | None, ...]:
    """`classes` names classes that have only numbers. Otherwise it only orders them."""
    given, is_kept = options.classes or (), set(kept).__contains__
    are_numbers = stored == tuple(map(str, range(len(stored))))
    is_named = are_numbers and len(given) >= len(stored) and not set(kept) <= set(given)
    return tuple(
        (given[n] if is_named else name) if is_kept(name) else None for n, name in enumerate(stored)
    )


def _mask_values(
    files: list[RecordFile], names: tuple[str | None, ...], options: ShardOptions
) -> dict[str, NDArray[Any]]:
    if not LABEL_KINDS[options.task].has_masks:
        return {}
    numbers = {name: number for number, name in enumerate(options.classes or ())}
    if unlisted := [name for name in names if name and name not in numbers]:
        raise OptionError(
            f"{option('classes')} lacks the class {unlisted[0]!r}. Add it, or choose the classes "
            f"with {option('keep_classes')}."
        )
    values = [numbers[name] if name else IGNORED for name in names]
    tables = {}
    for label_map in {file.shard.label_map for file in files}:
        own = [values[n] for n in label_map] if label_map else values
        tables[label_map] = table = np.full(len(values) + IGNORED + 1, IGNORED, np.uint16)
        table[: len(own)], table[IGNORED] = own, IGNORED
    return {file.path: tables[file.shard.label_map] for file in files}


def _column_types(contents: Contents, chosen: Sequence[str], root: str) -> dict[str, Column | None]:
    columns = contents.reader.schema.columns
    types: dict[str, Column | None] = {
        name: None if name in contents.with_gaps and column.dtype == "int64" else column
        for name, column in columns.items()
    }
    if not chosen:
        return types
    stated = stated_columns(list(filter(None, chosen)))
    for name in stated.keys() - columns.keys():
        raise OptionError(
            f"{root}: there is no column {name!r}. Give {option('columns')} some of: "
            f"{', '.join(columns) or 'none'}."
        )
    return {name: column or types[name] for name, column in stated.items()}


def _groups(stored: StoredDataset) -> dict[Place, str]:
    """The groups that our datasets were written with, which a new draw must keep together."""
    groups = {}
    for member in stored.members or [stored]:
        paths = {shard.listed.name: shard.path for shard in member.shards if shard.listed}
        number = 0
        for origin in origins_in(member):
            number = number + 1 if origin.offset else 0
            if origin.group:
                groups[paths[origin.shard], number] = origin.group
    return groups


def _by_shard(groups: dict[Place, str], stored: StoredDataset) -> list[dict[int, str]]:
    by_path: dict[str, dict[int, str]] = {shard.path: {} for shard in stored.shards}
    for (path, number), group in groups.items():
        by_path.get(path, {})[number] = group
    return [by_path[shard.path] for shard in stored.shards]


def _scratch_for(shard: StoredShard, scratch: Scratch) -> ScratchFile | None:
    part = shard.entry, shard.kept
    return scratch.file_for(part, num_bytes=shard.num_bytes) if shard.compression else None
