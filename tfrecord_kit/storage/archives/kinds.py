"""Tells archives by their first bytes, and finds the archive that a path leads into."""

import re
from typing import Literal

from tfrecord_kit.errors import DataError
from tfrecord_kit.storage import Entry, base_name, parent, storage_for

ArchiveKind = Literal["zip", "tar", "gzip", "bzip2", "xz", "zstd"]  # The last four hold a tar.

_SIGNATURES: dict[ArchiveKind, bytes] = {
    "tar": rb".{257}ustar",
    "zip": rb"PK(\x03\x04|\x05\x06|\x07\x08)",
    "gzip": rb"\x1f\x8b",
    "bzip2": rb"BZh[1-9](1AY&SY|\x17rE8P)",
    "xz": rb"\xfd7zXZ\0",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
}
_UNPACK_IT = "which can't be read here. Unpack it, and give the folder"
_OTHER_FILES = {
    rb"7z\xbc\xaf": f"a 7z archive, {_UNPACK_IT}",
    rb"Rar!\x1a": f"a RAR archive, {_UNPACK_IT}",
    rb"Salted__|age-encryption|-----BEGIN (PGP|AGE)": "encrypted. Decrypt it first",
    rb"PAR1": "a Parquet table. Use `tfrk shard parquet`",
}
_FAILED_DOWNLOADS = {
    rb"version https://git-lfs": "a Git LFS pointer. Run `git lfs pull` for the real one",
    rb"(?i)\s*<(!doctype|html|\?xml)": "a web page, as a failed download leaves. Download it again",
    rb"\Z": "empty. Download or copy it again",
}
_ENDING = r"\.(zip|tar(\.(gz|bz2|xz|zstd?))?|tgz|tbz2?|txz|tzst)"
_PART = re.compile(rf"(\.z\d\d+|{_ENDING}[._-](part[._-]?)?(\d+|a[a-z]+))\Z", re.IGNORECASE)


def archive_stem(name: str) -> str | None:
    """`photos.tar.gz` gives `photos`, and a name that is no archive's gives None."""
    match = re.search(rf"{_ENDING}\Z", name, re.IGNORECASE)
    return name[: match.start()] if match else None


def archive_kind(path: str) -> ArchiveKind | None:
    """The kind of archive, or None for another file. Refuses an archive that can't be read."""
    start = storage_for(path).read(path, length=512)
    if is_part(path):
        raise split_error(path)
    for kind, signature in _SIGNATURES.items():
        if re.match(signature, start, re.DOTALL):
            return kind
    if what := _first_match(_OTHER_FILES, start) or failed_download(start):
        raise DataError(f"{path}: the file is {what}.")
    if archive_stem(base_name(path)) is None:
        return None
    # The oldest tars have no signature, and a zip may follow other bytes.
    return "zip" if path.lower().endswith(".zip") else "tar"


def failed_download(start: bytes) -> str | None:
    """What a file with these first bytes is instead of what was wanted, and the fix."""
    return _first_match(_FAILED_DOWNLOADS, start)


def _first_match(descriptions: dict[bytes, str], start: bytes) -> str | None:
    return next((text for pattern, text in descriptions.items() if re.match(pattern, start)), None)


def is_part(path: str) -> bool:
    return _PART.search(path) is not None


def split_error(path: str) -> DataError:
    return DataError(
        f"{path}: this is one part of a split archive. Join the parts with `cat`, or, if they end "
        "in .z01 and .zip, with `zip -s 0 NAME.zip --out whole.zip`."
    )


def enclosing_file(path: str) -> Entry | None:
    """The file that `path` names or leads into: `a.zip` for `a.zip/train/labels.csv`."""
    storage = storage_for(path)
    while (entry := storage.stat(path)) is None and parent(path) != path:
        path = parent(path)
    return None if entry is None or entry.is_dir or entry.is_broken_link else entry
