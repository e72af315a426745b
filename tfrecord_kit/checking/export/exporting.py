"""Writes a dataset's images as files, and its other features beside them."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain
from typing import BinaryIO

from tfrecord_kit.checking.contents import Contents, contents_of, placed_records
from tfrecord_kit.checking.export.file_names import FileNames
from tfrecord_kit.checking.export.layouts import LAYOUTS, FolderLayout, OutputFile
from tfrecord_kit.checking.export.table import ExportTable
from tfrecord_kit.checking.slicing import count_kept, part_of
from tfrecord_kit.common.machine import usable_cores
from tfrecord_kit.common.progress import Progress
from tfrecord_kit.common.threads import ordered_map
from tfrecord_kit.dataset.model import Splits, StoredDataset
from tfrecord_kit.dataset.opening import open_stored
from tfrecord_kit.dataset.record_files import PathOrPaths
from tfrecord_kit.errors import OptionError
from tfrecord_kit.format.example import BadRecordError
from tfrecord_kit.format.export_notes import NOTES_FILE, TABLE_FILE, ExportNotes, find_export_notes
from tfrecord_kit.format.split_names import usual_split
from tfrecord_kit.images import ImageOptions, RejectedImage, normalise_pixels, sniff_format
from tfrecord_kit.storage import absolute, base_name, is_remote, join, parent, storage_for
from tfrecord_kit.storage.listing import is_hidden

_IDS_FILE = "ids.csv"  # The table, where `tfrk shard images` isn't to read it.
_BYTES_AHEAD = 256_000_000
_FILES_PER_TASK, _BYTES_PER_TASK = 32, 4_000_000


@dataclass(frozen=True)
class ExportReport:
    path: str
    splits: dict[str, int]  # How many images each has.
    table: str
    command: str  # The `tfrk shard` command that makes it a dataset again.
    warnings: tuple[str, ...]


def export_dataset(
    path: PathOrPaths,
    folder: str | os.PathLike[str],
    *,
    split: Splits | None = None,
    image_key: str | None = None,
    label_key: str | None = None,
    progress: bool = False,
) -> ExportReport:
    """`folder` must be new or empty, or hold an unfinished export of the same dataset."""
    stored = part_of(open_stored(path, image_key=image_key, label_key=label_key), split)
    folder = absolute(folder)
    _check_is_free(folder, stored)
    contents = contents_of(stored, progress=progress)
    export = _Export(stored, contents)
    export.notes.write(folder)
    total = sum(count_kept(shard) or 0 for shard in stored.shards) or None
    with (
        Progress("Exporting", total=total, enabled=progress) as bar,
        storage_for(folder).writer(join(folder, export.table_file)) as table,
    ):
        _write_files(folder, export.files(table, bar))
    empty = tuple(name for name in export.notes.classes if name not in export.classes_seen)
    replace(export.notes, is_complete=True, empty_classes=empty).write(folder)
    counts = {name: export.counts[name] for name in stored.ordered_splits}
    return ExportReport(folder, counts, export.table_file, export.notes.command, contents.warnings)


def _check_is_free(folder: str, stored: StoredDataset) -> None:
    storage, notes = storage_for(folder), find_export_notes(folder)
    if notes and not notes.is_complete and notes.build == stored.build:
        return
    entry = storage.stat(folder)
    if (entry and not entry.is_dir) or any(
        not is_hidden(base_name(each.path)) for each in storage.list_dir(folder)
    ):
        raise OptionError(f"{folder}: it holds files already. Choose a new or empty folder.")


class _Export:
    """Goes through the records in order, so that the same dataset always gives the same names."""

    def __init__(self, stored: StoredDataset, contents: Contents) -> None:
        self._stored, self._contents, self._names = stored, contents, FileNames()
        self.counts: Counter[str] = Counter()
        self.classes_seen: set[str] = set()
        schema = contents.reader.schema
        for name in (NOTES_FILE, TABLE_FILE, _IDS_FILE):
            self._names.new("", name)
        self._layout = LAYOUTS.get(schema.task, FolderLayout)(stored, schema, self._names)
        self.notes = ExportNotes(
            build=stored.build,
            command=self._layout.command,
            task=schema.task,
            channels=schema.image.channels,
            classes=schema.classes,
        )
        needs_table = type(self._layout) is FolderLayout and not self._folders_say_all()
        self._table = ExportTable(schema, has_labels=needs_table and schema.width > 0)
        self.table_file = TABLE_FILE if needs_table else _IDS_FILE
        if needs_table:
            self.notes = self._table.described(self.notes)

    def _folders_say_all(self) -> bool:
        stored, layout, surveys = self._stored, self._layout, self._contents.surveys.values()
        return (
            bool(layout.class_folders)
            and not self._contents.reader.schema.columns
            and all(name == folder for (_, name), folder in layout.class_folders.items())
            and all(usual_split(split) == split for split in stored.splits)
            and not any(map(stored.unlabelled, stored.splits))
            and not any(None in survey.classes for survey in surveys)
        )

    def files(self, table: BinaryIO, bar: Progress) -> Iterator[OutputFile]:
        reader, layout = self._contents.reader, self._layout
        table.write(self._table.header())
        for shard in self._stored.shards:
            new_ids = self._contents.new_ids(shard)
            for record in placed_records(shard):
                with record.parsed() as stored:
                    id = new_ids.get(record.number) or reader.id(stored, shard, record.number)
                    label, columns = reader.label(stored, shard), reader.columns(stored)
                    numbers = (
                        reader.class_numbers(label, shard) if layout.command == "images" else ()
                    )
                    classes = [reader.schema.classes[number] for number in numbers]
                    try:
                        data = reader.image(stored)
                    except RejectedImage as error:
                        raise BadRecordError(f"holds an image that is {error.reason}") from None
                    format = (sniff_format(data) or "jpeg") if isinstance(data, bytes) else "png"
                    folder = layout.folder(shard.split, classes)
                    image = OutputFile(
                        f"{folder}/{self._names.new_image(folder, id, format)}", data
                    )
                    beside = layout.label_files(image, label, columns, shard)
                table.write(self._table.row(image.path, id, shard.split, label, classes, columns))
                self.counts[shard.split] += 1
                self.classes_seen.update(classes)
                bar.advance()
                yield from (image, *beside)
        yield from layout.last_files()


def _write_files(root: str, files: Iterator[OutputFile]) -> None:
    storage, made = storage_for(root), set[str]()

    def write(task: list[OutputFile]) -> None:
        for name, data in task:
            path = join(root, name)
            if not isinstance(data, bytes):
                data = normalise_pixels(data, ImageOptions(encoding="png")).data
            if is_remote(root):
                storage.write(path, data)
                continue
            # Not through `storage`, whose wait for the disk after each file would take the time.
            if (folder := parent(path)) not in made:
                os.makedirs(folder, exist_ok=True)
                made.add(folder)
            with open(path, "wb") as stream:
                stream.write(data)

    tasks = _tasks(files, 1 if is_remote(root) else _FILES_PER_TASK)
    threads = max(storage.parallel_requests, usable_cores())
    done = ordered_map(write, tasks, threads=threads, max_bytes=_BYTES_AHEAD, bytes_of=_bytes_of)
    with closing(done):
        for _ in done:
            pass


def _tasks(files: Iterator[OutputFile], most: int) -> Iterator[list[OutputFile]]:
    for first in files:
        task, size = [], 0
        for file in chain([first], files):
            task.append(file)
            size += _bytes_of([file])
            if len(task) == most or size > _BYTES_PER_TASK:
                break
        yield task


def _bytes_of(task: list[OutputFile]) -> int:
    return sum(len(data) if isinstance(data, bytes) else data.size for _, data in task)
