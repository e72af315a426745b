"""Refuses a backup or annotations among class folders, by names and sizes, as a dry run must."""

import re

from pipelines.sources.folder_tree import FolderTree, name_of
from pipelines.sources.folders import ListingTask
from tfrecord_kit.errors import DataError, option
from tfrecord_kit.storage import base_name

_ANNOTATIONS = ("masks", "labels", "annotations")
_BACKUP = re.compile(r"[\W_]*(backups?|bak)[\W\d_]*", re.IGNORECASE)
_COPY = re.compile(r"(.+?)[\W_]+(backup|bak|copy)[\W\d_]*|(?:copy of|backup)[ _-](.+)", re.I)
_MAYBE_COPY = re.compile(r"(.+?)(?:[\W_]+(?:old|orig|original)| \(\d+\)| \d)", re.IGNORECASE)


def check_no_backup(tree: FolderTree, folders: list[str]) -> None:
    """`folders` are about to become classes."""
    by_name = {name_of(path): path for path in folders}
    lowered = {name.lower(): path for name, path in by_name.items() if name not in tree.classes}
    if "images" in lowered and (others := lowered.keys() & _ANNOTATIONS):
        raise DataError(
            f"{tree.source.id_of(lowered['images'])} would become a class, but "
            f"{tree.source.id_of(lowered[min(others)])} seems to hold its annotations. To store "
            "the images alone, give their folder as the source. If these are classes, list all "
            f"classes in {option('classes')}."
        )
    for name, path in by_name.items():
        cause = None if name in tree.classes else _why_no_class(tree, path, by_name)
        if cause and tree.holds_images(path):
            raise DataError(
                f"{tree.source.id_of(path)} would become a class, but {cause}. Move it out of the "
                f"source. If it is a class, list all classes in {option('classes')}."
            )


def _why_no_class(tree: FolderTree, path: str, siblings: dict[str, str]) -> str | None:
    name = name_of(path)
    if _BACKUP.fullmatch(name) and len(siblings) > 1:
        return "it is named like a backup"
    if (copy := _COPY.fullmatch(name)) and (original := copy[1] or copy[3]) in siblings:
        return f"it is named like a backup of {original}"
    if (copy := _MAYBE_COPY.fullmatch(name)) and copy[1] in siblings:
        own, originals = images_in(tree, path), images_in(tree, siblings[copy[1]])
        if len(own & originals) > len(own) / 2:
            return f"it repeats the names and sizes of the images in {copy[1]}, as a backup does"
    inside = [name_of(folder) for folder in tree.peek(path)]
    repeated = [
        each
        for each in inside
        if each in siblings and each not in map(name_of, tree.peek(siblings[each]))
    ]
    if len(repeated) > len(inside) / 2 and not name.isdecimal():  # 0/1/ may be a numbered part.
        return f"it holds the class {repeated[0]} again, as a backup or another split does"
    return None


def images_in(tree: FolderTree, folder: str) -> set[tuple[str, int | None]]:
    """Their names and sizes."""
    images = tree.source.images(ListingTask(path=folder))
    return {(base_name(image.id), image.size) for image in images if not image.ignored}
