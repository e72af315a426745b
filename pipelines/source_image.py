"""What a source hands to `WriteImageShards`: references to images, never their bytes."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tfrecord_kit.errors import DataError, StorageError, option
from tfrecord_kit.images import check_file_size
from tfrecord_kit.storage import Entry, is_remote, storage_for

MISSING = ("missing", "there is no such file")
BROKEN_LINK = ("broken_link", "a link to a file that doesn't exist")
CHECKSUM_PREFIX = "xxh3:"
_SECONDS_BEFORE_RETRIES = (0.1, 0.5)


class SourceBoxes(NamedTuple):
    """An image's label for detection. Make one with `of`."""

    packed: bytes  # Millions of boxes take little room so.
    names: tuple[str, ...]
    crowd: bytes
    size: tuple[int, int]
    are_shares: bool

    @classmethod
    def of(
        cls,
        corners: ArrayLike,
        names: Sequence[str],
        crowd: Sequence[bool] | None = None,
        size: tuple[int, int] = (0, 0),
        are_shares: bool = False,
    ) -> "SourceBoxes":
        """x1, y1, x2, y2 for each box. `size` is the (height, width) that they were drawn on."""
        packed = np.asarray(corners, np.float64).reshape(len(names), 4).tobytes()
        flags = bytes(len(names)) if crowd is None else bytes(map(bool, crowd))
        return cls(packed, tuple(names), flags, size, are_shares)

    def corners(self) -> NDArray[np.float64]:
        return np.frombuffer(self.packed).reshape(-1, 4)

    @property
    def fingerprint(self) -> bytes:
        return self.packed + ascii(self[1:]).encode()


class SourceMask(NamedTuple):
    """An image's label for segmentation: where the source's `Loader` finds its mask."""

    path: str
    size: int | None = None
    version: str = ""
    offset: int = 0
    painted: tuple[str, ...] = ()  # If it is yet to be painted: the background, and its classes.
    # What the pipeline finds in it.
    values: Any = None
    checksum: int = 0

    def as_image(self, id: str) -> "SourceImage":
        path, size, version, offset = self[:4]
        return SourceImage(id=id, path=path, size=size, version=version, offset=offset)

    @property
    def fingerprint(self) -> bytes:
        return str(self.checksum or self.version).encode()


@dataclass(frozen=True, kw_only=True, slots=True)
class SourceImage:
    """One input. The pipeline looks up a file's size and version unless both are given."""

    id: str  # Unique and stable: it decides the image's split and its place in the order.
    path: str
    # The class's name. For other tasks: the tags' names, or a number, or numbers, perhaps by name,
    # or its `SourceBoxes` or `SourceMask`.
    label: str | float | Sequence[Any] | Mapping[str, float] | None = None
    # More to store, by name: text, a number, an array of numbers, or None for a missing value.
    columns: Mapping[str, Any] | None = field(default=None, hash=False)
    split: str | None = None  # None stands for "train".
    group: str | None = None  # Images of one group are drawn into the same split or fold.
    size: int | None = None
    version: str = ""  # Changes with the contents, as `Entry.version` does.
    offset: int = 0  # For a `Loader` of images that share a file.
    ignored: str | None = None  # A reason to only count this file.
    rejected: tuple[str, str] | None = None  # A (reason, detail) that is known without reading.
    warnings: tuple[str, ...] = ()  # The summary shows each once, however many images have it.


class ImagePage(NamedTuple):
    """Image files that differ only in id, path, size and version. They plan faster together."""

    first: SourceImage
    ids: list[str]
    entries: list[Entry]


def num_files(listed: SourceImage | ImagePage) -> int:
    return len(listed.ids) if isinstance(listed, ImagePage) else 1


def photo_of(id: str) -> str | None:
    """Roboflow's augmented copies of a photo share the name before `.rf.`. None for other files."""
    photo, mark, _ = id.rpartition("/")[2].partition(".rf.")
    return photo if mark else None


def checksum_in(version: str) -> int | None:
    """The image's `source_hash`, if that is what its version is."""
    digits = version.removeprefix(CHECKSUM_PREFIX)
    return None if digits == version else int(digits, 16)


def read_file(image: SourceImage) -> bytes:
    """The whole file, as it was when it was listed."""
    assert image.size is not None
    check_file_size(image.size)
    data = _read_with_retries(Entry(image.path, image.size, image.version))
    if data is None:
        change = "changed" if storage_for(image.path).stat(image.path) else "vanished"
        raise DataError(
            f"{image.path}: the file {change} while the job ran. Once the source is at rest, run "
            f"the command again with {option('overwrite', True)}."
        )
    return data


def _read_with_retries(entry: Entry) -> bytes | None:
    storage = storage_for(entry.path)
    for pause in () if is_remote(entry.path) else _SECONDS_BEFORE_RETRIES:  # Its client retries..
        try:
            return storage.read_unchanged(entry)
        except StorageError:
            time.sleep(pause)
    return storage.read_unchanged(entry)


@dataclass(frozen=True, kw_only=True)
class Loader:
    """How to fetch an image that isn't one whole file.

    `load` returns encoded bytes or uint8 HWC pixels, or raises `RejectedImage`. It is pickled,
    and called from many threads. Change `version` whenever it would give other images for the
    same `SourceImage`s. Without it and theirs, a dataset never counts as up to date.
    """

    load: Callable[[SourceImage], Any] = read_file
    channels: Literal[1, 3] = 3
    version: str | None = None
