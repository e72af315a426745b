"""This process's one GCS client, and what its failures mean to a user."""

import errno
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import requests
from google.api_core import exceptions as api_errors
from google.auth import exceptions as auth_errors
from google.auth.credentials import AnonymousCredentials
from google.auth.transport.requests import AuthorizedSession
from google.cloud.storage import Bucket, Client
from google.cloud.storage.exceptions import DataCorruption, InvalidResponse
from google.cloud.storage.retry import DEFAULT_RETRY
from urllib3.exceptions import HTTPError

from tfrecord_kit.errors import OptionError, StorageError
from tfrecord_kit.storage.gcs.credentials import BILLED_PROJECT, LOG_IN, find_credentials
from tfrecord_kit.storage.gcs.fast_path import FastPath
from tfrecord_kit.storage.remote import PARALLEL_REQUESTS, per_process
from tfrecord_kit.storage.retries import RetryPolicy, is_passing, use_idle_timeout

# The library says which failures to retry. Its clock would count the time that a transfer took.
_RETRY_AT_ONCE = DEFAULT_RETRY.with_delay(initial=0, maximum=0).with_timeout(None)
_FAILURES = (
    api_errors.GoogleAPIError,
    auth_errors.GoogleAuthError,
    requests.RequestException,
    HTTPError,
    ConnectionError,
    DataCorruption,
    InvalidResponse,
)
_PATH = re.compile(r"gs://([a-z0-9][a-z0-9._-]*[a-z0-9]|[a-z0-9])(?:/([^\r\n\ud800-\udfff]*))?")


def split_path(path: str) -> tuple[str, str]:
    """The bucket, and the name within it."""
    if not (match := _PATH.fullmatch(path)):
        raise OptionError(
            f"{path}: this is not a GCS path. Write it like gs://my-bucket/folder: a bucket's name "
            "has only lower-case letters, digits, dots, dashes and underscores."
        )
    return match[1], match[2] or ""


class Connection:
    """The client, with its credentials, its retry policy and its fast path."""

    def __init__(self, emulator: str | None, billed_project: str | None) -> None:
        self._billed_project = billed_project or None
        # Otherwise the client fetches each bucket's metadata, for traces that nobody collects.
        os.environ.setdefault("DISABLE_GCS_PYTHON_CLIENT_OTEL_BUCKET_METADATA", "true")
        self.credentials = None if emulator else find_credentials()
        credentials = self.credentials or AnonymousCredentials()  # type: ignore[no-untyped-call]
        session: Any = AuthorizedSession(  # type: ignore[no-untyped-call]
            credentials, max_refresh_attempts=1 if self.credentials else 0
        )
        self.client = Client(project=None, credentials=credentials, _http=session)
        session.configure_mtls_channel()
        if not session.is_mtls:
            pool = requests.adapters.HTTPAdapter(pool_maxsize=8 * PARALLEL_REQUESTS)
            session.mount(self.client.api_endpoint, pool)
        # Read once: requests would scan the whole environment several times for each call.
        settings = session.merge_environment_settings(self.client.api_endpoint, {}, *[None] * 3)
        session.proxies, session.verify = settings["proxies"], settings["verify"]
        session.trust_env = False
        policy = RetryPolicy()
        session.hooks["response"] += policy.note_contact, _read_any_error

        def retry(request: Callable[..., Any]) -> Callable[..., Any]:
            return lambda *a, **k: _RETRY_AT_ONCE(request, on_error=policy.backoff())(*a, **k)

        self.limits = {"retry": retry, "timeout": policy.timeout}  # For every request.
        self.fast_path = FastPath(session, self.client.api_endpoint, policy.timeout, billed_project)
        use_idle_timeout(self.fast_path.pool)

    def bucket(self, name: str) -> Bucket:
        return self.client.bucket(name, user_project=self._billed_project)

    def repeat_if_damaged(self, transfer: Callable[[], Any]) -> Any:
        """Retries a transfer whose checksum was wrong, which the library doesn't."""
        for _ in range(2):
            try:
                return transfer()
            except (DataCorruption, api_errors.BadRequest) as error:
                if not _is_damage(error):
                    raise
        return transfer()

    @contextmanager
    def explained(self, path: str, action: str) -> Iterator[None]:
        """Turns the library's errors into ours. `action` is read, list, write or delete."""
        try:
            yield
        except _FAILURES as error:
            status, detail = _status_and_detail(error)
            if status == 404 and action in ("read", "delete") and "bucket does not" not in detail:
                raise FileNotFoundError(errno.ENOENT, "No such object", path) from error
            if self.credentials is None and status in (400, 401, 403):
                forget_connection()  # In a notebook, the user may log in and try again.
            raise StorageError(f"{path}: {self._explain(error, action)}") from error

    def _explain(self, error: Exception, action: str) -> str:
        status, detail = _status_and_detail(error)
        if "requester pays" in detail.lower():
            return (
                f"the bucket makes its readers pay ({detail}).\nLog in, and set {BILLED_PROJECT} "
                "to the ID of the project to bill."
            )
        if status == 401 and self.credentials is None:
            return f"no Google credentials were found, and the bucket needs them.\n{LOG_IN}"
        if status == 401 or isinstance(error, auth_errors.RefreshError):
            return f"Google refused your credentials, which may have expired ({detail}).\n{LOG_IN}"
        if status == 403 and "serviceusage" not in detail:
            role = "objectViewer" if action in ("read", "list") else "objectUser"
            fix = f"Ask for the role roles/storage.{role} on the bucket, or use another account."
            return f"no permission to {action} it ({detail}).\n{fix}\n{LOG_IN}"
        if status == 404:
            return (
                "there is no such bucket.\n"
                "Check its spelling, or make it with `gcloud storage buckets create`."
            )
        if _is_damage(error):
            return "the bytes were damaged on the way: their CRC32C is wrong.\nTry again."
        if status is None:
            return f"GCS can't be reached ({detail}).\nCheck the network, then try again."
        if is_passing(status):
            return f"GCS keeps failing ({status}: {detail}).\nRun the same command again later."
        return f"GCS refused to {action} it ({status}: {detail}).\nCheck the path and the bucket."


def _read_any_error(response: requests.Response, **_options: Any) -> None:
    """The library would read it only after its retries, and fail if the connection then broke."""
    if not response.ok:
        _ = response.content


def _is_damage(error: Exception) -> bool:
    return isinstance(error, DataCorruption) or "CRC32C" in _status_and_detail(error)[1]


def _status_and_detail(error: Exception) -> tuple[int | None, str]:
    response = getattr(error, "response", None)
    if response is None or response.ok:
        return None, str(error.args[0] if error.args else error).rstrip(".")
    try:
        detail = str(response.json()["error"]["message"])
    except (ValueError, KeyError, TypeError):  # Downloads fail in plain text.
        detail = response.text[:500]
    return response.status_code, detail.strip().rstrip(".")


connection, forget_connection = per_process(Connection, "STORAGE_EMULATOR_HOST", BILLED_PROJECT)
