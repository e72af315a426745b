"""A folder that `tfrk export` wrote, which brings the defaults that give the dataset back."""

from dataclasses import replace

from pipelines.labels.class_names import clean_class_name, sorted_classes
from pipelines.labels.label_file import LabelFile
from pipelines.options import ShardOptions
from tfrecord_kit.errors import DataError
from tfrecord_kit.format.export_notes import TABLE_FILE, ExportNotes, find_export_notes
from tfrecord_kit.storage import base_name, join, storage_for
from tfrecord_kit.storage.listing import is_hidden


def finished_export(src: str, command: str | None = None) -> ExportNotes | None:
    notes = find_export_notes(src)
    if notes and not notes.is_complete:
        raise DataError(f"{src}: `tfrk export` didn't finish writing it. Run that command again.")
    if notes and command not in (None, notes.command):
        raise DataError(
            f"{src}: it was exported for {notes.task}. Use `tfrk shard {notes.command}`."
        )
    return notes


def with_export_defaults(
    src: str, notes: ExportNotes, tables: list[LabelFile], options: ShardOptions
) -> tuple[list[LabelFile], ShardOptions]:
    """Other tables, or other labels, are the user's own business."""
    (table, *others) = tables
    is_own = table.path is None or (notes.path_column and base_name(str(table.path)) == TABLE_FILE)
    if others or not is_own or table.label_column or options.task not in (None, notes.task):
        return tables, options
    if not notes.path_column:
        return tables, replace(options, classes=options.classes or _class_folders(src, notes))
    table = replace(
        table,
        path=table.path or join(src, TABLE_FILE),
        path_column=table.path_column or notes.path_column,
        split_column=notes.split_column if table.split_column is None else table.split_column,
        label_column=notes.label_columns or "",
        columns=table.columns or notes.columns,
    )
    classes = options.classes or notes.classes or None
    return [table], replace(options, task=notes.task, classes=classes)


def _class_folders(src: str, notes: ExportNotes) -> tuple[str, ...]:
    """The classes in their order, after any folders were added, renamed or removed."""

    def folders_in(path: str) -> list[str]:
        entries = storage_for(path).list_dir(path)
        return [e.path for e in entries if e.is_dir and not is_hidden(base_name(e.path))]

    found = {clean_class_name(base_name(p)) for split in folders_in(src) for p in folders_in(split)}
    kept = [name for name in notes.classes if name in found or name in notes.empty_classes]
    return *kept, *sorted_classes(found.difference(kept))
