"""Which files count as the user's, and which an operating system or a tool left there."""

from collections.abc import Collection, Iterator

from tfrecord_kit.storage import storage_for
from tfrecord_kit.storage.base import Entry

_SYSTEM_NAMES = {
    *("__macosx", "@eadir", "$recycle.bin", "system volume information", "lost+found"),
    *("thumbs.db", "ehthumbs.db", "desktop.ini"),
}


def is_hidden(path: str) -> bool:
    """Whether any part of a name, or of a path below the user's folder, is hidden."""
    return "/." in f"/{path}" or not _SYSTEM_NAMES.isdisjoint(path.lower().split("/"))


def visible_files(folder: str, *, skip: Collection[str] = ()) -> Iterator[Entry]:
    """Files at any depth, in any order. `skip` has more names to treat as hidden."""

    def is_left_out(name: str) -> bool:
        return name in skip or is_hidden(name)

    return storage_for(folder).walk(folder, leave_out=is_left_out)
