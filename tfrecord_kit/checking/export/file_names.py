"""Names for files and folders, made from ids and classes, that are safe on any disk."""

import re
import unicodedata

from tfrecord_kit.images import has_image_extension
from tfrecord_kit.storage.listing import is_hidden

_FORBIDDEN = re.compile(r'[\\/:*?"<>|\x00-\x1f\x7f-\x9f\ud800-\udfff]')
_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d) *(\..*)?", re.IGNORECASE)  # On Windows.
_MAX_BYTES = 200
_EXTENSIONS = {"jpeg": ("jpg", "jpeg"), "tiff": ("tif", "tiff"), "jpeg2000": ("jp2",)}


def safe_name(text: str) -> str:
    """One part of a path. It leads nowhere else, and isn't hidden."""
    name = _FORBIDDEN.sub("_", unicodedata.normalize("NFC", text))
    name = name.encode()[:_MAX_BYTES].decode(errors="ignore").strip().rstrip(". ")
    return f"_{name}" if not name or is_hidden(name) or _DEVICE.fullmatch(name) else name


class FileNames:
    """Gives out each name once in a folder, even where the disk ignores case and accents' forms."""

    def __init__(self) -> None:
        self._taken: dict[tuple[str, str], int] = {}  # With the last number that was tried.

    def new(self, folder: str, text: str, extension: str = "") -> str:
        """The stem is unique too, since a mask is matched with its image by that."""
        wanted = stem = safe_name(text)
        first = folder, _folded(wanted)
        while any((folder, _folded(name)) in self._taken for name in (stem, stem + extension)):
            self._taken[first] = self._taken.get(first, 1) + 1
            stem = f"{wanted}~{self._taken[first]}"
        self._taken[folder, _folded(stem)] = 1
        return stem + extension

    def new_image(self, folder: str, id: str, format: str) -> str:
        """The last part of the id, with an extension that tells the truth."""
        stem, own = re.split(r"[/\\]", id.rstrip("/\\"))[-1], ""
        if has_image_extension(stem):
            stem, _, own = stem.rpartition(".")
        usual = _EXTENSIONS.get(format, (format,))
        return self.new(folder, stem, f".{own if own.lower() in usual else usual[0]}")


def _folded(name: str) -> str:
    return name.lower() if name.isascii() else unicodedata.normalize("NFKD", name.upper().lower())
