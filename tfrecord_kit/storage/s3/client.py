"""This process's one S3 client, and what its failures mean to a user."""

import errno
import re
from collections.abc import Callable
from typing import Any, TypeVar

import boto3
from botocore import UNSIGNED, exceptions
from botocore.config import Config
from urllib3.exceptions import HTTPError

from tfrecord_kit.errors import OptionError, StorageError
from tfrecord_kit.storage.remote import PARALLEL_REQUESTS, per_process
from tfrecord_kit.storage.retries import RetryPolicy, is_passing

_T = TypeVar("_T")

_LOG_IN = (
    "Run `aws configure` or `aws sso login`, choose a profile with AWS_PROFILE, or set "
    "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
)
_PATH = re.compile(r"s3://([\w.-]+)(?:/([^\r\n\ud800-\udfff]*))?", re.ASCII)
_FAILURES = (exceptions.BotoCoreError, exceptions.ClientError, HTTPError)
_LINE_FAILURES = (
    exceptions.ConnectionError,
    exceptions.HTTPClientError,
    exceptions.IncompleteReadError,
    HTTPError,
)
_DAMAGE = ("BadDigest", "FlexibleChecksumError")
_PASSING = ("RequestTimeout", "ConditionalRequestConflict", *_DAMAGE)
_BAD_KEYS = ("InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken", "InvalidToken")
_BAD_REGION = (
    "AuthorizationHeaderMalformed",
    "IllegalLocationConstraintException",
    "PermanentRedirect",
)
_PERMISSIONS = {
    "read": "s3:GetObject and s3:ListBucket",
    "list": "s3:ListBucket",
    "write": "s3:PutObject",
    "delete": "s3:DeleteObject",
}


class RefusedError(StorageError):
    """A failed request, with the HTTP status and S3's code, for callers that expect some."""

    status: int | None = None
    code: str = ""


def split_path(path: str) -> tuple[str, str]:
    """The bucket, and the name within it."""
    if not (match := _PATH.fullmatch(path)):
        raise OptionError(f"{path}: this is not an S3 path. Write it like s3://my-bucket/folder.")
    return match[1], match[2] or ""


class Connection:
    """The client, with its retry policy. Without keys it is anonymous, as public buckets allow."""

    def __init__(self, region: str | None, *_settings: str | None) -> None:
        self.policy = RetryPolicy()
        session = boto3.Session(region_name=region or None)
        self.has_keys = session.get_credentials() is not None
        config = Config(
            signature_version=None if self.has_keys else UNSIGNED,
            connect_timeout=self.policy.timeout[0],
            read_timeout=self.policy.timeout[1],
            retries={"total_max_attempts": 1},  # Its own wouldn't cover a response's body.
            max_pool_connections=8 * PARALLEL_REQUESTS,
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        try:
            self.client = session.client("s3", config=config)
        except ValueError as error:
            raise StorageError(f"{error}\nCheck AWS_REGION and AWS_ENDPOINT_URL.") from error
        self.client.meta.events.register("after-call", self.policy.note_contact)


# The library reads the variables itself. They are named so that a change makes a new client.
_connection, _forget_connection = per_process(
    Connection, "AWS_REGION", "AWS_PROFILE", "AWS_ACCESS_KEY_ID", "AWS_ENDPOINT_URL"
)


def request(path: str, action: str, send: Callable[[Any], _T]) -> _T:
    """Calls `send(client)` with retries. `action` is read, list, write or delete."""
    s3 = None
    try:
        s3 = _connection()
        return s3.policy.retry(lambda: send(s3.client), _may_pass)
    except _FAILURES as error:
        status, code, _ = _parts_of(error)
        if status == 404 and code in ("NoSuchKey", "404"):
            raise FileNotFoundError(errno.ENOENT, "No such object", path) from error
        is_anonymous = s3 is not None and not s3.has_keys
        if code in _BAD_KEYS or (is_anonymous and code == "AccessDenied"):
            _forget_connection()  # In a notebook, the user may log in and try again.
        refusal = RefusedError(f"{path}: {_explain(error, action, is_anonymous)}")
        refusal.status, refusal.code = status, code
        raise refusal from error


def _may_pass(error: Exception) -> bool:
    status, code, _ = _parts_of(error)
    return isinstance(error, _LINE_FAILURES) or code in _PASSING or is_passing(status or 0)


def _explain(error: Exception, action: str, is_anonymous: bool) -> str:
    status, code, detail = _parts_of(error)
    if code == "NoSuchBucket":
        return "there is no such bucket.\nCheck its spelling, or make it with `aws s3 mb`."
    if code in _BAD_REGION:
        return f"the region is wrong ({detail}).\nSet AWS_REGION to the bucket's region."
    if code in _BAD_KEYS:
        return f"S3 refused your keys, which may have expired ({detail}).\n{_LOG_IN}"
    if code in _DAMAGE:
        return "the bytes were damaged on the way: their CRC32 is wrong.\nTry again."
    if status == 403 and is_anonymous:
        return f"no AWS keys were found, and they are needed to {action} it.\n{_LOG_IN}"
    if code == "AccessDenied":
        fix = f"Ask for {_PERMISSIONS[action]} on the bucket, or use another account."
        return f"no permission to {action} it ({detail}).\n{fix}\n{_LOG_IN}"
    if isinstance(error, _LINE_FAILURES):
        return (
            f"S3 can't be reached ({detail}).\n"
            "Check the network, AWS_REGION and AWS_ENDPOINT_URL, then try again."
        )
    if status is None:
        return f"the AWS settings are unusable ({detail}).\n{_LOG_IN}"
    if _may_pass(error):
        return f"S3 keeps failing ({status}: {detail}).\nRun the same command again later."
    return f"S3 refused to {action} it ({code}: {detail}).\nCheck the path and the bucket."


def _parts_of(error: Exception) -> tuple[int | None, str, str]:
    """The HTTP status, the code and the message."""
    if not isinstance(error, exceptions.ClientError):
        return None, type(error).__name__, str(error).rstrip(".")
    told = error.response.get("Error", {})
    status = error.response["ResponseMetadata"]["HTTPStatusCode"]
    return status, told.get("Code", ""), (told.get("Message") or "").rstrip(".")
