"""Storage in Google Cloud Storage. A folder is a prefix that some object has."""

import base64
import errno
import gzip
import io
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, BinaryIO, cast

from google.api_core.exceptions import PreconditionFailed, RequestRangeNotSatisfiable
from google.cloud.storage import Blob
from google.cloud.storage.fileio import BlobWriter

from tfrecord_kit.common.threads import ordered_map
from tfrecord_kit.errors import OptionError, StorageError
from tfrecord_kit.storage.base import Entry
from tfrecord_kit.storage.gcs.client import connection, split_path
from tfrecord_kit.storage.gcs.credentials import check_tensorflow_can_read
from tfrecord_kit.storage.gcs.listing import holds_anything, pages_of
from tfrecord_kit.storage.remote import PARALLEL_REQUESTS, RemoteStorage, open_in_ranges

_UPLOAD_CHUNK_BYTES = 16 << 20
_MOST_UNZIPPED_FOR_A_PART = 16 << 20


class GcsStorage(RemoteStorage):
    def check_tensorflow_can_read(self, path: str) -> None:
        check_tensorflow_can_read(path)

    def stat(self, path: str) -> Entry | None:
        name = split_path(path)[1]
        if name and not name.endswith("/"):
            with suppress(FileNotFoundError):
                blob = _described(path)
                entry = _entry(path, blob.size, blob.generation, blob.crc32c)
                return _as_unzipped(entry) if blob.content_encoding == "gzip" else entry
        return Entry(path, is_dir=True) if holds_anything(path) or not name else None

    def list_dir(self, folder: str) -> Iterator[Entry]:
        return _entries(folder, delimiter="/")

    def _files_under(self, folder: str) -> Iterator[Entry]:
        return _entries(folder)

    def read(self, path: str, offset: int = 0, length: int | None = None) -> bytes:
        return _download(path, offset, length)

    def read_image_range(self, path: str, offset: int, length: int) -> bytes:
        data = connection().fast_path.download_range(*split_path(path), offset, length)
        return _download(path, offset, length) if data is None else data

    def read_unchanged(self, entry: Entry) -> bytes | None:
        generation = int(entry.version)
        data = connection().fast_path.download(*split_path(entry.path), generation)
        with suppress(FileNotFoundError):
            return _download(entry.path, generation=generation) if data is None else data
        return None

    def open(self, path: str) -> BinaryIO:
        blob = _described(path)
        if blob.content_encoding == "gzip":
            return io.BytesIO(_download(path))
        return open_in_ranges(partial(_download, path, generation=blob.generation), blob.size)

    @contextmanager
    def writer(self, path: str) -> Iterator[BinaryIO]:
        stream = _Writer(path)
        yield cast(BinaryIO, stream)
        stream.finish()

    def create(self, path: str, data: bytes) -> bool:
        return self.write_if_unchanged(path, data, None)

    def write_if_unchanged(self, path: str, data: bytes, seen: Entry | None) -> bool:
        blob = _blob(path)
        # A retry after a lost response meets its own object, and tells so by this mark.
        blob.metadata = mark = {"tfrk-creator": uuid.uuid4().hex}
        with connection().explained(path, "write"), suppress(PreconditionFailed):
            _upload(blob, data, if_generation_match=int(seen.version) if seen else 0)
            return True
        with suppress(FileNotFoundError):
            return bool(_described(path).metadata == mark)
        return False

    def copy(self, source: str, path: str) -> None:
        gcs, original, blob, token = connection(), _described(source), _blob(path), None
        with gcs.explained(path, "write"):
            # GCS copies by itself, and may take several calls over a large object.
            while token := blob.rewrite(original, token=token, **gcs.limits)[0]:
                pass

    def delete(self, path: str) -> None:
        gcs = connection()
        with suppress(FileNotFoundError), gcs.explained(path, "delete"):
            _blob(path).delete(**gcs.limits)

    def delete_tree(self, folder: str) -> None:
        bucket = split_path(folder)[0]
        for page in pages_of(folder):
            paths = [f"gs://{bucket}/{item['name']}" for item in page.objects]
            list(ordered_map(self.delete, paths, threads=PARALLEL_REQUESTS, max_items=len(paths)))


class _ResumableUpload(BlobWriter):
    def __del__(self) -> None:
        """Being collected would close the upload, and so publish a part of the object."""


class _Writer(io.BufferedIOBase):
    """Sends a small object in one request, and streams a large one in chunks."""

    def __init__(self, path: str) -> None:
        self._path, self._blob = path, _blob(path)
        self._held = io.BytesIO()
        self._upload: _ResumableUpload | None = None

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return int((self._upload or self._held).tell())

    def write(self, data: Any) -> int:
        gcs = connection()
        with gcs.explained(self._path, "write"):
            count = int((self._upload or self._held).write(data))
            if self._upload is None and self._held.tell() > _UPLOAD_CHUNK_BYTES // 2:
                self._upload = _ResumableUpload(
                    self._blob, _UPLOAD_CHUNK_BYTES, checksum="crc32c", **gcs.limits
                )
                self._upload.write(self._held.getvalue())
                self._held.close()
        return count

    def finish(self) -> None:
        with connection().explained(self._path, "write"):
            if self._upload:
                self._upload.close()
            else:
                _upload(self._blob, self._held.getvalue())


def _blob(path: str) -> Blob:
    bucket, name = split_path(path)
    if not name:
        raise OptionError(f"{path}: this is a bucket, and a file is needed. Add the file's name.")
    return connection().bucket(bucket).blob(name)


def _described(path: str) -> Blob:
    gcs, blob = connection(), _blob(path)
    with gcs.explained(path, "read"):
        blob.reload(**gcs.limits)
    return blob


def _download(
    path: str, offset: int = 0, length: int | None = None, generation: int | None = None
) -> bytes:
    """An object or a range of it. With a `generation`, one that was replaced counts as missing."""
    if length == 0:
        return b""
    data, encoding = _download_as_stored(path, offset, length, generation)
    if encoding != "gzip":
        return data
    # Uploaded with `--gzip-local`. A range of the compressed bytes is of no use.
    if offset and _described(path).size > _MOST_UNZIPPED_FOR_A_PART:
        raise StorageError(
            f"{path}: it has Content-Encoding: gzip, so reading each part of it would fetch it "
            "all.\nUpload it again without --gzip-local, or copy it to a local folder."
        )
    if offset or length:
        data = _download_as_stored(path, 0, None, generation)[0]
    try:
        with gzip.open(io.BytesIO(data)) as stream:
            stream.seek(offset)
            return stream.read(length)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise StorageError(
            f"{path}: it has Content-Encoding: gzip, but can't be unzipped ({error}).\n"
            "Upload it again."
        ) from None


def _download_as_stored(
    path: str, offset: int, length: int | None, generation: int | None
) -> tuple[bytes, str | None]:
    """The bytes, and the object's Content-Encoding."""
    gcs, blob = connection(), _blob(path)
    with gcs.explained(path, "read"):
        try:
            data: bytes = gcs.repeat_if_damaged(
                lambda: blob.download_as_bytes(
                    start=offset if offset or length else None,
                    end=offset + length - 1 if length else None,
                    if_generation_match=generation,
                    raw_download=True,
                    single_shot_download=True,  # Resumed halfway, it would skip the checksum.
                    checksum="crc32c",
                    **gcs.limits,
                )
            )
        except RequestRangeNotSatisfiable:  # Past the stored bytes, which may unzip to more.
            return b"", _described(path).content_encoding
        except PreconditionFailed as error:
            raise FileNotFoundError(errno.ENOENT, "Replaced while being read", path) from error
    return data, blob.content_encoding


def _as_unzipped(entry: Entry) -> Entry:
    """A gzipped object's entry with its true size, which its last four bytes hold."""
    ending = _download_as_stored(entry.path, max(entry.size - 4, 0), None, None)[0][-4:]
    return entry._replace(size=int.from_bytes(ending, "little"), crc32c=None)


def _upload(blob: Blob, data: bytes, **conditions: int) -> None:
    gcs = connection()
    gcs.repeat_if_damaged(
        lambda: blob.upload_from_string(
            data,
            "application/octet-stream",
            checksum="crc32c",
            **gcs.limits,
            **conditions,
        )
    )


def _entries(folder: str, delimiter: str | None = None) -> Iterator[Entry]:
    root = f"gs://{split_path(folder)[0]}/"
    for page in pages_of(folder, delimiter):
        zipped = []
        for item in page.objects:
            if item["name"].endswith("/"):  # The console's mark for an empty folder.
                continue
            entry = _entry(
                root + item["name"], item["size"], item["generation"], item.get("crc32c")
            )
            if item.get("contentEncoding") == "gzip":
                zipped.append(entry)
            else:
                yield entry
        yield from ordered_map(_as_unzipped, zipped, threads=PARALLEL_REQUESTS)
        yield from page.folder_entries(root)


def _entry(path: str, size: int | str, generation: int | str, checksum: str | None) -> Entry:
    crc32c = int.from_bytes(base64.b64decode(checksum)) if checksum else None
    return Entry(path, int(size), str(generation), crc32c=crc32c)
