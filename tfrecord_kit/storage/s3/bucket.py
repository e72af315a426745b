"""Storage in Amazon S3. A folder is a prefix that some object has."""

import base64
import errno
import io
import shutil
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, BinaryIO, cast

from tfrecord_kit.common.threads import ordered_map
from tfrecord_kit.errors import OptionError, StorageError
from tfrecord_kit.storage.base import Entry
from tfrecord_kit.storage.pages import NameRange, Page, pages, prefix_of
from tfrecord_kit.storage.remote import (
    PARALLEL_REQUESTS,
    RemoteStorage,
    open_in_ranges,
    range_header,
)
from tfrecord_kit.storage.s3.client import RefusedError, request, split_path

_PART_BYTES = 16 << 20
_MOST_COPIED_BY_S3 = 5 << 30


class S3Storage(RemoteStorage):
    is_known_to_tensorflow = False

    def stat(self, path: str) -> Entry | None:
        name = split_path(path)[1]
        if name and not name.endswith("/"):
            try:
                return _file(path)
            except FileNotFoundError:
                pass
            except RefusedError as error:
                # A policy for `folder/*` forbids the name `folder` itself.
                if error.status != 403 or not _holds_anything(path):
                    raise
        return Entry(path, is_dir=True) if _holds_anything(path) or not name else None

    def list_dir(self, folder: str) -> Iterator[Entry]:
        return _entries(folder, delimiter="/")

    def _files_under(self, folder: str) -> Iterator[Entry]:
        return _entries(folder, delimiter="")

    def read(self, path: str, offset: int = 0, length: int | None = None) -> bytes:
        return _download(path, offset, length)

    def read_unchanged(self, entry: Entry) -> bytes | None:
        with suppress(FileNotFoundError):
            return _download(entry.path, 0, None, IfMatch=_etag(entry))
        return None

    def open(self, path: str) -> BinaryIO:
        entry = _file(path)
        return open_in_ranges(partial(_download, path, IfMatch=_etag(entry)), entry.size)

    @contextmanager
    def writer(self, path: str) -> Iterator[BinaryIO]:
        stream = _Writer(path)
        try:
            yield cast(BinaryIO, stream)
            stream.finish()
        except BaseException:
            stream.abort()
            raise

    def create(self, path: str, data: bytes) -> bool:
        return self.write_if_unchanged(path, data, None)

    def write_if_unchanged(self, path: str, data: bytes, seen: Entry | None) -> bool:
        mark, condition = _new_mark(), {"IfMatch": _etag(seen)} if seen else {"IfNoneMatch": "*"}
        try:
            _call(path, "write", "put_object", **_body(data), Metadata=mark, **condition)
        except FileNotFoundError:
            return False
        except RefusedError as error:
            if error.status != 412:
                raise
            return _has_mark(path, mark)
        return True

    def copy(self, source: str, path: str) -> None:
        if _file(source).size <= _MOST_COPIED_BY_S3:
            _call(path, "write", "copy_object", CopySource=_address(source))
            return
        with self.open(source) as original, self.writer(path) as stream:
            shutil.copyfileobj(original, stream, _PART_BYTES)

    def delete(self, path: str) -> None:
        with suppress(FileNotFoundError):
            _call(path, "delete", "delete_object")

    def delete_tree(self, folder: str) -> None:
        for page in _pages_of(folder, ""):
            paths = [f"s3://{split_path(folder)[0]}/{item['name']}" for item in page.objects]
            list(ordered_map(self.delete, paths, threads=PARALLEL_REQUESTS, max_items=len(paths)))


class _Writer(io.BufferedIOBase):
    """Sends a small object in one request, and a large one in parts."""

    def __init__(self, path: str) -> None:
        self._call, self._path = partial(_call, path, "write"), path
        self._held, self._mark = bytearray(), _new_mark()
        self._upload_id: str | None = None
        self._parts: list[dict[str, Any]] = []

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return len(self._parts) * _PART_BYTES + len(self._held)

    def write(self, data: Any) -> int:
        view = memoryview(data)
        self._held += view
        while len(self._held) > _PART_BYTES:
            self._send_part()
        return view.nbytes

    def finish(self) -> None:
        if self._upload_id is None:
            self._call("put_object", **_body(self._held))
            return
        self._send_part()
        parts = {"Parts": self._parts}
        try:
            self._call("complete_multipart_upload", UploadId=self._upload_id, MultipartUpload=parts)
        except RefusedError as error:
            if error.code != "NoSuchUpload" or not _has_mark(self._path, self._mark):
                raise

    def abort(self) -> None:
        """Frees the parts, which S3 would keep and charge for."""
        if self._upload_id:
            with suppress(StorageError, FileNotFoundError):
                self._call("abort_multipart_upload", UploadId=self._upload_id)

    def _send_part(self) -> None:
        if self._upload_id is None:
            self._upload_id = self._call(
                "create_multipart_upload", ChecksumAlgorithm="CRC32", Metadata=self._mark
            )["UploadId"]
        body, part = _body(self._held[:_PART_BYTES]), {"PartNumber": len(self._parts) + 1}
        etag = self._call("upload_part", UploadId=self._upload_id, **part, **body)["ETag"]
        self._parts.append({**part, "ETag": etag, "ChecksumCRC32": body["ChecksumCRC32"]})
        del self._held[:_PART_BYTES]


def _address(path: str) -> dict[str, str]:
    bucket, name = split_path(path)
    if not name:
        raise OptionError(f"{path}: this is a bucket, and a file is needed. Add the file's name.")
    return {"Bucket": bucket, "Key": name}


def _call(path: str, action: str, operation: str, **arguments: Any) -> Any:
    return request(path, action, lambda s3: getattr(s3, operation)(**_address(path), **arguments))


def _body(data: bytes | bytearray) -> dict[str, Any]:
    checksum = base64.b64encode(zlib.crc32(data).to_bytes(4)).decode()
    return {"Body": bytes(data), "ChecksumAlgorithm": "CRC32", "ChecksumCRC32": checksum}


def _new_mark() -> dict[str, str]:
    """Metadata by which a retry after a lost response knows the object as its own."""
    return {"tfrk-creator": uuid.uuid4().hex}


def _has_mark(path: str, mark: dict[str, str]) -> bool:
    with suppress(FileNotFoundError):
        return [*_described(path)["Metadata"].values()] == [*mark.values()]
    return False


def _described(path: str) -> Any:
    try:
        return _call(path, "read", "head_object")
    except RefusedError as error:
        if error.status in (301, 400, 403):
            _download(path, 0, 1)  # Only the answer to this has a body, which gives the cause.
        raise


def _file(path: str) -> Entry:
    described = _described(path)
    return _entry(path, described["ContentLength"], described)


def _entry(path: str, size: int, described: dict[str, Any]) -> Entry:
    # The ETag alone stays the same when a lock's holder writes the same bytes again.
    return Entry(path, size, f"{int(described['LastModified'].timestamp())}:{described['ETag']}")


def _etag(entry: Entry) -> str:
    return entry.version.partition(":")[2]


def _download(path: str, offset: int, length: int | None, **condition: str) -> bytes:
    """An object or a range of it. With IfMatch, one that was replaced counts as missing."""
    if length == 0:
        return b""
    is_part = offset or length
    what = {"Range": range_header(offset, length)} if is_part else {"ChecksumMode": "ENABLED"}
    arguments = _address(path) | what | condition
    try:
        return request(path, "read", lambda s3: bytes(s3.get_object(**arguments)["Body"].read()))
    except RefusedError as error:
        if error.status == 412:
            raise FileNotFoundError(errno.ENOENT, "Replaced while being read", path) from error
        if error.status != 416:
            raise
        return b""


def _entries(folder: str, delimiter: str) -> Iterator[Entry]:
    root = f"s3://{split_path(folder)[0]}/"
    for page in _pages_of(folder, delimiter):
        for item in page.objects:
            if not item["name"].endswith("/"):  # The console's mark for an empty folder.
                yield _entry(root + item["name"], item["Size"], item)
        yield from page.folder_entries(root)


def _holds_anything(folder: str) -> bool:
    page = _fetch_page(folder, "", NameRange(), MaxKeys=1)
    return bool(page.objects or page.next_token)


def _pages_of(folder: str, delimiter: str) -> Iterator[Page]:
    return pages(partial(_fetch_page, folder, delimiter), prefix_of(split_path(folder)[1]))


def _fetch_page(folder: str, delimiter: str, span: NameRange, **limit: int) -> Page:
    """Names after the range's start, up to and with its end, which S3 itself can't be told."""
    bucket, name = split_path(folder)
    given = {"Delimiter": delimiter, "StartAfter": span.start, "ContinuationToken": span.token}
    arguments = {"Prefix": prefix_of(name), **{k: v for k, v in given.items() if v}, **limit}
    page = request(folder, "list", lambda s3: s3.list_objects_v2(Bucket=bucket, **arguments))
    objects = [item | {"name": item["Key"]} for item in page.get("Contents", ())]
    folders = [item["Prefix"] for item in page.get("CommonPrefixes", ())]
    last = max([item["name"] for item in objects] + folders, default="")

    def is_inside(name: str) -> bool:
        return (span.start or "") < name <= (span.end or last)

    return Page(
        [item for item in objects if is_inside(item["name"])],
        [*filter(is_inside, folders)],
        None if span.end and last >= span.end else page.get("NextContinuationToken"),
    )
