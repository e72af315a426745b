"""Which Google credentials are at hand, and whether TensorFlow can use them too."""

import functools
import json
import os
from pathlib import Path
from typing import Any

from tfrecord_kit.errors import StorageError

LOG_IN = (
    "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS to a "
    "service account's key file. On Colab, call google.colab.auth.authenticate_user()."
)
BILLED_PROJECT = "GOOGLE_CLOUD_QUOTA_PROJECT"
"""Google's own variable for the project that pays for requests."""
_SCOPES = ("https://www.googleapis.com/auth/cloud-platform",)
_TYPES_THAT_TENSORFLOW_READS = ("authorized_user", "service_account")
_METADATA_SERVER_SECONDS = 2


def find_credentials() -> Any | None:
    """Application Default Credentials, or None, with which public buckets can still be read."""
    import google.auth
    from google.auth.exceptions import DefaultCredentialsError

    file = _credentials_file()
    if file:
        _credentials_type(file)
    elif not (_on_google_cloud() and _has_machine_account()):
        return None
    try:
        return google.auth.default(scopes=_SCOPES)[0]
    except (DefaultCredentialsError, ValueError) as error:
        source = file or "This machine's service account"
        cause = str(error.args[0]).rstrip(".")
        raise StorageError(f"{source}: the credentials are unusable: {cause}.\n{LOG_IN}") from error


def check_tensorflow_can_read(path: str) -> None:
    """Refuses at once what TensorFlow's own GCS client would meet with minutes of retries."""
    if _uses_emulator_without_proxy():
        raise StorageError(
            f"{path}: STORAGE_EMULATOR_HOST is set, but TensorFlow ignores it and would read from "
            "the real GCS.\nUnset it, or copy the dataset to a local folder."
        )
    if "GOOGLE_AUTH_TOKEN_FOR_TESTING" in os.environ:
        return
    file = _credentials_file()
    if file is None:
        if not _on_google_cloud():
            os.environ["NO_GCE_CHECK"] = "true"  # So that it reads a public bucket at once.
    elif (kind := _credentials_type(file)) not in _TYPES_THAT_TENSORFLOW_READS:
        raise StorageError(
            f"{path}: TensorFlow can't use the credentials in {file}, which are of type {kind}. It "
            "knows only a user's login, a service account's key, and a Google Cloud machine's own "
            f"account, which it takes when there is no such file.\n{LOG_IN} Don't impersonate."
        )


def _uses_emulator_without_proxy() -> bool:
    proxied = os.environ.get("https_proxy") or os.environ.get("HTTPS_PROXY")
    return bool(os.environ.get("STORAGE_EMULATOR_HOST")) and not proxied


def _credentials_file() -> Path | None:
    if named := os.environ.get("GOOGLE_APPLICATION_CREDENTIALS"):
        return Path(named)
    folder = os.environ.get("CLOUDSDK_CONFIG") or os.path.expanduser("~/.config/gcloud")
    file = os.path.join(folder, "application_default_credentials.json")
    return Path(file) if os.path.isfile(file) else None


def _credentials_type(file: Path) -> str:
    try:
        return str(json.loads(file.read_bytes())["type"])
    except OSError as error:
        raise StorageError(
            f"{file}: the credentials file can't be read: {error.strerror}.\n{LOG_IN}"
        ) from error
    except (ValueError, KeyError, TypeError) as error:
        raise StorageError(f"{file}: this is not a Google credentials file.\n{LOG_IN}") from error


def _on_google_cloud() -> bool:
    return os.environ.get("NO_GCE_CHECK", "").lower() != "true" and _has_metadata_server()


def _has_machine_account() -> bool:
    """Whether the metadata server has an account. Colab's has none until its user logs in."""
    from google.auth.compute_engine import _metadata
    from google.auth.exceptions import TransportError
    from google.auth.transport.requests import Request

    metadata: Any = _metadata
    try:
        metadata.get_service_account_info(Request())
    except TransportError as error:  # Any other failure may pass, and is explained if it doesn't.
        return getattr(error.args[-1], "status", None) != 404
    return True


@functools.cache
def _has_metadata_server() -> bool:
    """Whether one answers within a moment. google-auth would take over ten seconds to give up."""
    from google.auth.compute_engine import _metadata
    from google.auth.transport.requests import Request

    metadata: Any = _metadata
    return bool(
        metadata.detect_gce_residency_linux()
        or metadata.ping(Request(), timeout=_METADATA_SERVER_SECONDS, retry_count=1)
    )
