"""Fetches a small file over HTTP, into memory."""

import http.client
import time
import urllib.error
import urllib.request

from tfrecord_kit.common.text import format_bytes
from tfrecord_kit.errors import StorageError, option

_SECONDS_OF_SILENCE = 30
_SECONDS_BEFORE_RETRIES = (0.5, 2.0)
_ABSENT = (403, 404)  # A bucket that can't be listed answers 403 for a missing name.


def is_url(location: str) -> bool:
    return location.lower().startswith(("http://", "https://"))


def download(url: str, *, max_bytes: int) -> bytes:
    """Raises FileNotFoundError if the server has no such file."""
    pauses = list(_SECONDS_BEFORE_RETRIES)
    while True:
        try:
            return _fetch(url, max_bytes)
        except (OSError, http.client.HTTPException, ValueError) as error:
            if isinstance(error, urllib.error.HTTPError):
                error.close()
                if error.code in _ABSENT:
                    raise FileNotFoundError(url) from None
            if not pauses:
                raise StorageError(
                    f"{url}: the download failed ({error}). Try again, or fetch the files another "
                    f"way and give their folder as {option('source')}."
                ) from error
            time.sleep(pauses.pop(0))


def _fetch(url: str, max_bytes: int) -> bytes:
    with urllib.request.urlopen(url, timeout=_SECONDS_OF_SILENCE) as response:
        promised = response.length or 0
        data: bytes = b"" if promised > max_bytes else response.read(max_bytes + 1)
    if max(promised, len(data)) > max_bytes:
        raise StorageError(f"{url}: the file is over {format_bytes(max_bytes)}. Check the address.")
    if len(data) < promised:
        raise ConnectionError(f"it broke off after {len(data):,} of {promised:,} bytes")
    return data
