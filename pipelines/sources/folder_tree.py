"""Looks into the top folders of a source, and remembers what it saw."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress, islice
from typing import NamedTuple

from pipelines.sources.folders import ImageFolder, ListingTask
from tfrecord_kit.format.text_file import class_name
from tfrecord_kit.images import has_image_extension
from tfrecord_kit.storage import Entry, base_name, map_requests, parent
from tfrecord_kit.storage.listing import is_hidden

_ENTRIES_PER_PEEK = 32
_TEXT_ENDINGS = (".txt", ".csv", ".tsv", ".lst", ".list")
_MAX_TEXT_DEPTH = 5


class OpenFolder(NamedTuple):
    """A folder's sub-folders, and the tasks that list whatever lies beside them."""

    folders: list[str]
    loose: list[ListingTask]  # Its own files, and whatever lay beside the wrappers above it.


class FolderTree:
    """A folder that is named in `classes` stays a class, whatever it looks like."""

    def __init__(self, source: ImageFolder, classes: Sequence[str] | None) -> None:
        self.source, self.classes = source, set(classes or ())
        self.open = functools.cache(self._open)
        self._first_entries = functools.cache(self._list_first_entries)
        self._texts: dict[str, list[str]] = {}  # Those of each folder that was opened.
        self.holds_images = functools.cache(source.holds_images)

    def with_images(self, folders: Iterable[str], limit: int | None = None) -> list[str]:
        return list(islice(filter(self.holds_images, folders), limit))

    def lone_folder(self, opened: OpenFolder) -> str | None:
        found = self.with_images(opened.folders, limit=2)
        return found[0] if len(found) == 1 else None

    def folders_in(self, path: str) -> dict[str, str]:
        """The paths of a folder's sub-folders, by their names."""
        return {name_of(folder): folder for folder in self.unwrapped(path).folders}

    def holds_classes(self, path: str) -> bool:
        """Whether several of a folder's sub-folders have images."""
        return len(self.with_images(self.unwrapped(path).folders, limit=2)) > 1

    def unwrapped(self, path: str) -> OpenFolder:
        """Opens a folder, or the one in it that repeats its name, as in seg_train/seg_train/."""
        opened = self.open(path)
        if not any(map(_is_named_like_parent, opened.folders)):
            return opened
        lone = self.lone_folder(opened)
        if lone and _is_named_like_parent(lone) and name_of(lone) not in self.classes:
            return self.step_into(lone, opened)
        return opened

    def step_into(self, folder: str, outer: OpenFolder) -> OpenFolder:
        inner = self.unwrapped(folder)
        beside = [ListingTask(path=path) for path in outer.folders if path != folder]
        return inner._replace(loose=[*inner.loose, *outer.loose, *beside])

    def peek(self, path: str) -> list[str]:
        """The visible sub-folders among the first entries. A class is too long to list twice."""
        return sorted(entry.path for entry in self._first_entries(path) if entry.is_dir)

    def text_files(self, folder: str | None = None, depth: int = 0) -> Iterator[str]:
        """Those in the folders opened so far, and in any beside them that aren't for images."""
        folder = folder or self.source.root
        inner = self.open(folder).folders if depth < _MAX_TEXT_DEPTH else []
        yield from self._texts.get(folder, ())
        wanted = list(map_requests(self._may_hold_lists, inner, near=self.source.root))
        for path in compress(inner, wanted):
            yield from self.text_files(path, depth + 1)

    def _may_hold_lists(self, path: str) -> bool:
        if path in self._texts:
            return True
        names = [entry.path for entry in self._first_entries(path)]
        if not names or any(map(has_image_extension, names)):
            return False
        return any(map(_is_text, names)) or not self.holds_images(path)

    def _open(self, path: str) -> OpenFolder:
        folders, has_files = [], False
        self._texts[path] = []
        for entry in self.source.children(path):
            if entry.is_dir:
                folders.append(entry.path)
            else:
                has_files = True
                if _is_text(entry.path) and not is_hidden(base_name(entry.path)):
                    self._texts[path].append(entry.path)
        loose = [ListingTask(path=path, recursive=False)] if has_files else []
        return OpenFolder(sorted(folders), loose)

    def _list_first_entries(self, path: str) -> list[Entry]:
        if is_hidden(base_name(path)):
            return []
        entries = islice(self.source.children(path), _ENTRIES_PER_PEEK)
        return [entry for entry in entries if not is_hidden(base_name(entry.path))]


def name_of(folder: str) -> str:
    return class_name(base_name(folder))


def _is_text(path: str) -> bool:
    return path.lower().endswith(_TEXT_ENDINGS)


def _is_named_like_parent(folder: str) -> bool:
    return name_of(folder).casefold() == name_of(parent(folder)).casefold()
