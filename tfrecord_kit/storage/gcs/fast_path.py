"""A first try at an object or a range, straight on the client's connection pool.

The layers above the pool cost more CPU than checking a photo does. This takes only a plain
success, with the right checksum if it has one, and leaves the rest to the client.
"""

import base64
from typing import Any
from urllib.parse import quote

import google_crc32c
import requests
import urllib3
from google.auth.exceptions import GoogleAuthError
from google.auth.transport.requests import Request


class FastPath:
    def __init__(
        self, session: Any, endpoint: str, timeout: tuple[float, float], billed_project: str | None
    ) -> None:
        root = requests.Request("GET", f"{endpoint}/download/storage/v1/b/").prepare()
        adapter = session.get_adapter(root.url)
        self.pool = adapter.get_connection_with_tls_context(root, session.verify, session.proxies)
        adapter.cert_verify(self.pool, root.url, session.verify, None)
        self._root = adapter.request_url(root, session.proxies)
        self._credentials, self._refresh = session.credentials, Request()
        self._query = "alt=media" + (
            f"&userProject={quote(billed_project)}" if billed_project else ""
        )
        self._timeout = urllib3.Timeout(connect=timeout[0], read=timeout[1])

    def download(self, bucket: str, name: str, generation: int) -> bytes | None:
        response = self._get(bucket, name, f"&ifGenerationMatch={generation}", {})
        if response is None or response.status != 200:
            return None
        data: bytes = response.data
        checksum = base64.b64encode(google_crc32c.value(data).to_bytes(4)).decode()
        return data if f"crc32c={checksum}" in response.headers.get("X-Goog-Hash", "") else None

    def download_range(self, bucket: str, name: str, offset: int, length: int) -> bytes | None:
        """A range, unchecked: GCS has no checksum for one."""
        response = self._get(bucket, name, "", {"Range": f"bytes={offset}-{offset + length - 1}"})
        return response.data if response is not None and response.status == 206 else None

    def _get(self, bucket: str, name: str, query: str, headers: dict[str, str]) -> Any:
        url = f"{self._root}{bucket}/o/{quote(name, safe='')}"
        try:
            self._credentials.before_request(self._refresh, "GET", url, headers)
            response = self.pool.urlopen(
                "GET",
                f"{url}?{self._query}{query}",
                headers=headers,
                timeout=self._timeout,
                retries=False,
                assert_same_host=False,
                decode_content=False,
            )
        except (urllib3.exceptions.HTTPError, GoogleAuthError):
            return None
        return None if "Content-Encoding" in response.headers else response
