"""Storage on a web server, which can be read by name, but neither listed nor written."""

import errno
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import BinaryIO, NoReturn

import requests
from urllib3.exceptions import HTTPError

from tfrecord_kit.common.threads import ordered_map
from tfrecord_kit.errors import OptionError, StorageError
from tfrecord_kit.storage.base import Entry
from tfrecord_kit.storage.remote import (
    PARALLEL_REQUESTS,
    RemoteStorage,
    open_in_ranges,
    per_process,
    range_header,
)
from tfrecord_kit.storage.retries import RetryPolicy, is_passing

_ABSENT = (403, 404, 410)  # A bucket that can't be listed answers 403 for a missing name.
_PAGES = ("text/html", "application/xml")  # A public bucket lists itself in XML.
_LINE_FAILURES = (requests.ConnectionError, requests.Timeout, HTTPError)


class WebStorage(RemoteStorage):
    can_list = is_known_to_tensorflow = False

    def stat(self, path: str) -> Entry | None:
        """Knows no folders. A web page, which may stand for one or for an error, is no file."""
        with suppress(FileNotFoundError):
            headers = _get(path, 0, 1)[1]
            if path.endswith(".xml") or not headers.get("Content-Type", "").startswith(_PAGES):
                return _entry(path, headers)
        return None

    def find(self, paths: Collection[str]) -> dict[str, Entry]:
        entries = ordered_map(self.stat, paths, threads=PARALLEL_REQUESTS, may_stall=True)
        return {entry.path: entry for entry in entries if entry}

    def list_dir(self, folder: str) -> Iterator[Entry]:
        return iter(())

    _files_under = list_dir

    def read(self, path: str, offset: int = 0, length: int | None = None) -> bytes:
        return _get(path, offset, length)[0] if length != 0 else b""

    def read_unchanged(self, entry: Entry) -> bytes | None:
        with suppress(FileNotFoundError):
            return _read_version(entry, 0, None)
        return None

    def open(self, path: str) -> BinaryIO:
        entry = _entry(path, _get(path, 0, 1)[1])
        return open_in_ranges(partial(_read_version, entry), entry.size)

    def _refuse(self, path: str, *_: object) -> NoReturn:
        raise OptionError(f"{path}: a web server can only be read. Write to a disk or a bucket.")

    writer = create = delete = delete_tree = _refuse  # type: ignore[assignment]

    def copy(self, source: str, path: str) -> None:
        self._refuse(path)


def _connect() -> tuple[requests.Session, RetryPolicy]:
    session, policy = requests.Session(), RetryPolicy()
    for scheme in ("https://", "http://"):
        session.mount(scheme, requests.adapters.HTTPAdapter(pool_maxsize=8 * PARALLEL_REQUESTS))
    session.headers["Accept-Encoding"] = "identity"  # Offsets count the file's own bytes.
    session.hooks["response"].append(policy.note_contact)
    return session, policy


_connection, _ = per_process(_connect)


def _get(url: str, offset: int, length: int | None) -> tuple[bytes, Mapping[str, str]]:
    """A range of a file, and the response's headers."""
    session, policy = _connection()
    asked = {"Range": range_header(offset, length)} if offset or length else {}

    def send() -> tuple[bytes, Mapping[str, str]]:
        with session.get(url, headers=asked, stream=True, timeout=policy.timeout) as response:
            if response.status_code == 416:  # Past the end.
                return b"", {"Content-Range": response.headers.get("Content-Range", "*/0")}
            response.raise_for_status()
            is_part = response.status_code == 206
            if offset and not is_part:
                raise StorageError(
                    f"{url}: the server can't send a part of a file.\n"
                    "Download the dataset, or use a server that answers Range requests."
                )
            data = response.raw.read(None if is_part else length, decode_content=True)
            return data, response.headers

    try:
        return policy.retry(send, _may_pass)
    except (requests.RequestException, HTTPError) as error:
        status = _status_of(error)
        if status in _ABSENT:
            raise FileNotFoundError(errno.ENOENT, f"The server answers {status}", url) from error
        cause = f"answers {status}" if status else f"can't be reached ({error})"
        fix = "Put the login in ~/.netrc." if status == 401 else "Check the address, or try later."
        raise StorageError(f"{url}: the server {cause}.\n{fix}") from error


def _status_of(error: Exception) -> int:
    return int(getattr(getattr(error, "response", None), "status_code", 0))


def _may_pass(error: Exception) -> bool:
    return isinstance(error, _LINE_FAILURES) or is_passing(_status_of(error))


def _entry(url: str, headers: Mapping[str, str]) -> Entry:
    size = headers.get("Content-Range", headers.get("Content-Length", "")).rpartition("/")[2]
    if not size.isdecimal():
        raise StorageError(f"{url}: the server doesn't tell the file's size. Download it first.")
    mark = headers.get("ETag") or headers.get("Last-Modified")
    return Entry(url, int(size), f":{mark}" if mark else "")


def _read_version(entry: Entry, offset: int, length: int | None) -> bytes:
    data, headers = _get(entry.path, offset, length)
    if data and entry.version and _entry(entry.path, headers) != entry:
        raise FileNotFoundError(errno.ENOENT, "Replaced while being read", entry.path)
    return data
