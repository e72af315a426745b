"""The file in which `tfrk export` says what its folders and tables alone can't."""

from dataclasses import asdict, dataclass
from typing import Literal

import msgspec

from tfrecord_kit.errors import DataError
from tfrecord_kit.format.features import Column, Task
from tfrecord_kit.storage import join, storage_for

NOTES_FILE = "tfrk-export.json"
TABLE_FILE = "metadata.csv"


@dataclass(frozen=True, kw_only=True)
class ExportNotes:
    """`tfrk shard` takes these as the defaults of its options."""

    build: str  # Of the dataset that was exported.
    is_complete: bool = False
    command: str = "images"  # The `shard` command that reads the export.
    task: Task = "classification"
    channels: Literal[1, 3] = 3
    classes: tuple[str, ...] = ()
    empty_classes: tuple[str, ...] = ()  # They have no folder.
    # The headings in TABLE_FILE. With no `path_column`, the folders say everything.
    path_column: str = ""
    split_column: str = ""
    label_columns: tuple[str, ...] = ()
    columns: tuple[Column, ...] = ()

    def write(self, folder: str) -> None:
        text = msgspec.json.format(msgspec.json.encode(asdict(self)))
        storage_for(folder).write(join(folder, NOTES_FILE), text + b"\n")


def find_export_notes(folder: str) -> ExportNotes | None:
    path, storage = join(folder, NOTES_FILE), storage_for(folder)
    if storage.stat(path) is None:
        return None
    try:
        return msgspec.json.decode(storage.read(path), type=ExportNotes)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise DataError(
            f"{path}: the file is damaged ({error}). Export the dataset again, or delete the file "
            "and give the options yourself."
        ) from None
