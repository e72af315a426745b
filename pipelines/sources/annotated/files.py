"""The files of a download, in a folder or an archive, and which image a name stands for."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import takewhile

from pipelines.job.monitor import JobMonitor
from pipelines.source_image import Loader, SourceImage, read_file
from pipelines.sources.folders import ImageFolder, ListingTask
from pipelines.sources.packed.archive_tree import ArchiveFolder
from pipelines.sources.packed.archives import ImageArchive, list_archive, open_archive
from tfrecord_kit.errors import DataError, option
from tfrecord_kit.format.split_names import joined_split, other_words, split_in
from tfrecord_kit.format.text_file import class_name, decode_text
from tfrecord_kit.images import RejectedImage, has_image_extension
from tfrecord_kit.storage import base_name, join, map_requests, parent, storage_for
from tfrecord_kit.storage.archives.tars import open_tar

_TRAIN_AND_VAL = re.compile(r"(?i)train(ing)?[ _+-]?(and)?[ _-]?val")


class _DownloadFolder(ImageFolder):
    def starts_like_an_image(self, path: str) -> bool:
        """Each image may have an annotation file, which would otherwise be fetched twice."""
        return not path.endswith((".txt", ".xml", ".json")) and super().starts_like_an_image(path)


@dataclass(frozen=True, kw_only=True)
class Files:
    """Some files of one folder or archive, by their paths in it."""

    root: str
    by_id: dict[str, SourceImage]
    loader: Loader
    archive: ImageArchive | None = None
    members: ArchiveFolder | None = None

    @classmethod
    def of_folder(cls, root: str, dest: str) -> "Files":
        entry = storage_for(root).stat(root)
        if entry is None or not entry.is_dir:
            cause = "this is no folder or archive" if entry else "there is no such folder"
            raise DataError(f"{root}: {cause}. Give the download as it came, or unpacked.")
        listed = _DownloadFolder(root=root, dest=dest).images(ListingTask(path=root))
        return cls(root=root, by_id=_sorted(listed), loader=Loader())

    @classmethod
    def of_file(cls, path: str) -> "Files":
        file = SourceImage(id=base_name(path), path=path, ignored="not_an_image")
        return cls(root=parent(path), by_id={file.id: file}, loader=Loader())

    @classmethod
    def of_archive(cls, root: str, archive: ImageArchive) -> "Files":
        folder, warnings = open_archive(archive, JobMonitor())
        listed = list_archive(archive, folder, [ListingTask(path=folder.root)], warnings)
        return cls(
            root=root,
            by_id=_sorted(listed),
            loader=archive.loader(),
            archive=archive,
            members=folder,
        )

    def only(self, ids: Iterable[str]) -> "Files":
        return replace(self, by_id={id: self.by_id[id] for id in ids})

    def under(self, path: str) -> "Files":
        return self.only(id for id in self.by_id if not path or f"{id}/".startswith(f"{path}/"))

    def named(self, pattern: str) -> list[str]:
        """The files, other than images and hidden ones, whose whole name fits in any case."""
        fits = re.compile(pattern, re.IGNORECASE).fullmatch
        others = (id for id, file in self.by_id.items() if file.ignored == "not_an_image")
        return [id for id in others if fits(base_name(id))]

    @cached_property
    def images(self) -> list[str]:
        return [id for id, file in self.by_id.items() if not file.ignored]

    def path_of(self, id: str) -> str:
        return join(self.root, id)

    def read(self, ids: Collection[str]) -> Iterator[tuple[str, bytes]]:
        """Each id with its file's bytes, in any order. A tar takes one pass for all of them."""
        if not (ids and self.archive and self.archive.tar and self.members):
            yield from zip(ids, map_requests(self._read, ids, near=self.root), strict=True)
            return
        wanted = defaultdict(list)
        for id in ids:
            if placed := self.members.member_at(f"{self.members.root}/{id}"):
                wanted[placed.member.name].append(id)
        with open_tar(self.archive.tar.path, self.archive.tar.kind) as tar:
            for member in tar.members():
                if member.name in wanted:
                    data = b"".join(tar.chunks(member.size))
                    yield from ((id, data) for id in wanted[member.name])

    def texts(self, ids: Collection[str], encoding: str | None) -> Iterator[tuple[str, str]]:
        return ((id, decode_text(data, self.path_of(id), encoding)) for id, data in self.read(ids))

    def _read(self, id: str) -> bytes:
        file = self.by_id[id]
        if self.loader.load is read_file:  # It would hold the file to an image's limits.
            return storage_for(file.path).read(file.path)
        try:
            return bytes(self.loader.load(file)) if file.size else b""
        except RejectedImage as error:
            raise DataError(f"{self.path_of(id)}: {error} Unpack the archive first.") from None

    def find(self, name: str, near: str, split: str | None = None) -> str | None:
        """The image that the file `near` means by a name, which may lack its ending.

        Such names often have the folders of another machine, or none. The best fit wins.
        """
        name = class_name(name).replace("\\", "/")
        split = split or split_of(near)
        found = next(filter(None, map(self._by_key.get, _keys_of(name))), [])
        if found and split == "train" and split_of(name) != "test":
            # Splits number their images alike, so a missing one may have a namesake there.
            found = [id for id in found if split_of(id) != "test"]
        if len(found) < 2:
            return next(iter(found), None)

        def fit(id: str) -> tuple[int, ...]:
            parts, beside = id.split("/"), near.split("/")
            return (
                _shared(parts[-2::-1], name.split("/")[-2::-1]),
                split is not None and split_of(id) == split,
                _shared(parts, beside),
                len({*parts} & {*beside}),
                not re.search(r"(?i)mask|segmentation|label|annot|visual", parts[-2:][0]),
                parts[-1] == base_name(name),
                stem_of(id) == stem_of(name),
            )

        best, second = sorted(found, key=fit, reverse=True)[:2]
        if fit(best) == fit(second):
            raise DataError(
                f"{self.root}: {near} names the image {name}, which could be {best} or {second}. "
                f"Give their folder with {option('images')}, or remove one."
            )
        return best

    @cached_property
    def _by_key(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for id in self.images:
            for key in _keys_of(class_name(id)):
                found[key].append(id)
        return found


def stem_of(path: str) -> str:
    """A file's name without its folders, and without its ending if that is an image's."""
    name = path.rpartition("/")[2]
    return name.rpartition(".")[0] if has_image_extension(name) else name


def _keys_of(path: str) -> list[str]:
    """With its folder first, since every video may have a frame of this name."""
    stem = stem_of(path).casefold()
    return [f"{path.rsplit('/', 2)[-2]}/{stem}", stem] if "/" in path else [stem]


def split_of(path: str) -> str | None:
    """The split that a file's folders name."""
    return _folder_split(path.rpartition("/")[0])


def split_named(name: str) -> str | None:
    """The split that a file or folder is named for. `trainval` is none."""
    return None if _TRAIN_AND_VAL.search(name) else split_in(name) or _plain_split(name)


def _plain_split(name: str) -> str | None:
    return None if other_words(name) else joined_split(name)


@lru_cache(maxsize=4096)
def _folder_split(folder: str) -> str | None:
    inner_first = folder.split("/")[::-1]
    names = sorted(inner_first, key=lambda name: bool(other_words(name)))
    return next(filter(None, map(split_named, names)), None)


def _shared(one: list[str], other: list[str]) -> int:
    pairs = zip(one, other, strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))


def _sorted(files: Iterable[SourceImage]) -> dict[str, SourceImage]:
    return {file.id: file for file in sorted(files, key=lambda file: file.id)}
