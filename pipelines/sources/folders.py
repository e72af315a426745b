"""Lists the images of a folder."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, repeat

from pipelines.source_image import BROKEN_LINK, ImagePage, SourceImage, num_files
from tfrecord_kit.common.threads import batched
from tfrecord_kit.errors import StorageError
from tfrecord_kit.images import SNIFF_BYTES, has_image_extension, sniff_format
from tfrecord_kit.storage import (
    Entry,
    base_name,
    is_remote,
    join,
    map_requests,
    parent,
    storage_for,
)
from tfrecord_kit.storage.listing import is_hidden

_PAGE = 1000


class SplitDoubt(str):
    """Among an image's warnings: the error to raise, unless a table gives the image its split."""


@dataclass(frozen=True, kw_only=True)
class ListingTask:
    """A share of the listing, which any worker can do, and what its images are."""

    path: str
    split: str | None = None
    label: str | None = None
    ignored: str | None = None
    warnings: tuple[str, ...] = ()
    recursive: bool = True
    files: tuple[Entry, ...] | None = None  # If they are listed already.


@dataclass(frozen=True, kw_only=True)
class ImageFolder:
    """SRC, without links that lead in circles, and without DEST if that lies inside."""

    root: str
    dest: str | None

    def list_images(self, tasks: list[ListingTask]) -> Iterator[SourceImage]:
        return _unpaged(self.list_pages(tasks))

    def list_pages(self, tasks: list[ListingTask]) -> Iterator[ImagePage | SourceImage]:
        """In a bucket, the first pages of many tasks are fetched at once."""

        def begun(task: ListingTask) -> Iterator[ImagePage | SourceImage]:
            rest, first, count = self._pages(task), [], 0
            while count < 2 * _PAGE and (listed := next(rest, None)):
                first.append(listed)
                count += num_files(listed)
            return chain(first, rest)

        return chain.from_iterable(map_requests(begun, tasks, near=self.root))

    @property
    def storage_path(self) -> str:
        """Tells what kind of storage the files are in."""
        return self.root

    def starts_like_an_image(self, path: str) -> bool:
        with suppress(FileNotFoundError):
            return sniff_format(storage_for(path).read(path, 0, SNIFF_BYTES)) is not None
        return False

    def id_of(self, path: str) -> str:
        return path.removeprefix(join(self.root, "x")[:-1])

    def holds_images(self, folder: str) -> bool:
        if is_hidden(base_name(folder)):
            return False
        return any(not image.ignored for image in self.images(ListingTask(path=folder), page=32))

    def images(self, task: ListingTask, page: int = _PAGE) -> Iterator[SourceImage]:
        return _unpaged(self._pages(task, page))

    def _pages(self, task: ListingTask, page: int = _PAGE) -> Iterator[ImagePage | SourceImage]:
        """Files that need more than their task to describe them come singly."""
        skipped = len(join(self.root, "x")) - 1
        for entries in batched(self.files(task), page):
            ids, plain, nameless = [], [], []
            for entry in entries:
                id = entry.path[skipped:]
                if is_hidden(id):
                    yield replace(_image(id, entry, task), ignored="hidden")
                elif not has_image_extension(id):
                    nameless.append(_image(id, entry, task))
                elif entry.version and not entry.is_broken_link:
                    ids.append(id)
                    plain.append(entry)
                else:
                    yield _image(id, entry, task)
            if ids:
                yield ImagePage(_image(ids[0], plain[0], task), ids, plain)
            yield from map_requests(self._sniffed, nameless, near=self.storage_path)

    def _sniffed(self, image: SourceImage) -> SourceImage:
        """The name tells nothing, so the first bytes decide."""
        if image.rejected == BROKEN_LINK:  # It may have led to a whole class, on another disk.
            return replace(image, ignored="broken_link")
        if image.size and self.starts_like_an_image(image.path):
            return image
        return replace(image, ignored="not_an_image")

    def files(self, task: ListingTask) -> Iterable[Entry]:
        if task.files is not None:
            return task.files
        if not task.recursive:
            return (entry for entry in self.children(task.path) if not entry.is_dir)
        if not is_remote(task.path):
            return self._walk(task.path)
        entries = storage_for(task.path).walk(task.path)
        return (entry for entry in entries if not entry.path.startswith(f"{self.dest}/"))

    def _walk(self, top: str) -> Iterator[Entry]:
        folders = [top]
        while folders:
            folder = folders.pop()
            hidden = is_hidden(folder[len(self.root) :])
            with suppress(*[StorageError] if hidden else []):  # Such as another user's trash.
                for entry in self.children(folder):
                    if entry.is_dir:
                        folders.append(entry.path)
                    else:
                        yield entry

    def children(self, folder: str) -> Iterator[Entry]:
        for entry in storage_for(folder).list_dir(folder):
            if entry.path.endswith("//"):  # In a bucket, a//b lies in a, as it would on a disk.
                yield from self.children(entry.path)
            elif not (entry.is_dir and self._is_off_limits(entry.path)):
                yield entry

    def _is_off_limits(self, folder: str) -> bool:
        if is_remote(folder):
            return folder == self.dest
        target = os.path.realpath(folder)
        if self.dest and target == os.path.realpath(self.dest):
            return True
        above = folder
        while above != self.root and os.path.islink(folder):
            above = parent(above)
            if os.path.commonpath([target, os.path.realpath(above)]) == target:
                return True
        return False


def _image(id: str, entry: Entry, like: ListingTask | SourceImage) -> SourceImage:
    return SourceImage(
        id=id,
        path=entry.path,
        label=like.label,
        split=like.split,
        size=entry.size,
        version=entry.version,
        ignored=like.ignored,
        rejected=BROKEN_LINK if entry.is_broken_link else None,
        warnings=like.warnings,
    )


def _unpaged(listed: Iterable[ImagePage | SourceImage]) -> Iterator[SourceImage]:
    for each in listed:
        if isinstance(each, ImagePage):
            yield from map(_image, each.ids, each.entries, repeat(each.first))
        else:
            yield each
