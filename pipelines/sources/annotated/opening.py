"""Finds a download's images and annotations, which may each be given apart."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from pipelines.options import ShardOptions
from pipelines.sources.annotated.download import Download
from pipelines.sources.annotated.files import Files
from pipelines.sources.packed.archives import find_archive
from pipelines.sources.packed.scratch import Scratch
from tfrecord_kit.errors import DataError, OptionError
from tfrecord_kit.storage import absolute, base_name, join, parent, storage_for
from tfrecord_kit.storage.archives.kinds import archive_kind, enclosing_file

Path = str | os.PathLike[str]


@contextmanager
def open_download(
    src: str,
    dest: str,
    options: ShardOptions,
    *,
    images: Path | None,
    annotations: Path | None,
    encoding: str | None,
) -> Iterator[Download]:
    """`images` and `annotations` are paths within `src`, or else anywhere."""
    if src == dest:
        raise OptionError(f"{dest}: this is the source too. Choose a new folder for the dataset.")
    if _is_plain_file(src):  # The annotations' own file.
        is_nested = base_name(parent(src)).lower() == "annotations"
        annotations, src = annotations or src, parent(parent(src)) if is_nested else parent(src)
    scratch = Scratch(dest, options)
    with ExitStack() as stack:

        def listed(root: str) -> Files:
            archive = find_archive(root, scratch, encoding)
            stack.enter_context(scratch.reserved())
            return Files.of_archive(root, archive) if archive else Files.of_folder(root, dest)

        def chosen(path: Path | None) -> tuple[Files, Files]:
            """All that lies with the path, and what it names."""
            if part := source if path is None else _within(source, path):
                return source, part
            path = absolute(str(path))
            files = Files.of_file(path) if _is_plain_file(path) else listed(path)
            return files, files

        source = listed(src)
        whole, image_files = chosen(images)
        if not image_files.images:
            raise DataError(f"{image_files.root}: there are no images. Check the path.")
        yield Download(
            source=source,
            whole=whole,
            images=image_files,
            annotations=chosen(annotations)[1],
            are_chosen=annotations is not None,
            options=options,
            scratch=scratch,
            encoding=encoding,
        )


def _within(source: Files, path: Path) -> Files | None:
    for each in (join(source.root, os.fspath(path)), path):
        inner = f"{absolute(each)}/".removeprefix(f"{source.root}/").rstrip("/")
        names = [inner]
        if source.archive and "/" in inner[1:]:  # It may start with the lone folder at the top.
            names.append(inner[1:].partition("/")[2])
        for part in map(source.under, names):
            if part.by_id:
                return part
    return None


def _is_plain_file(path: str) -> bool:
    entry = storage_for(path).stat(path)
    return bool(entry and not entry.is_dir and enclosing_file(path) and not archive_kind(path))
