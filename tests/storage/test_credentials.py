"""Here the client asks for GCS's real host name, which the loopback proxy answers for."""

import json
import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import requests
from google.auth.compute_engine import _metadata
from google.auth.exceptions import RefreshError
from google.oauth2.credentials import Credentials

from tfrecord_kit.errors import StorageError
from tfrecord_kit.storage import retries, storage_for
from tfrecord_kit.storage.gcs import client as gcs_client
from tfrecord_kit.storage.gcs import credentials
from tfrecord_kit.storage.gcs.credentials import check_tensorflow_can_read


@pytest.fixture(autouse=True)
def outside_the_emulator(gcs, monkeypatch):
    monkeypatch.delenv("STORAGE_EMULATOR_HOST")
    gcs_client.forget_connection()
    yield
    gcs_client.forget_connection()
    credentials._has_metadata_server.cache_clear()


@pytest.fixture
def logged_out(monkeypatch):
    monkeypatch.delenv("GOOGLE_APPLICATION_CREDENTIALS")
    monkeypatch.delenv("GOOGLE_AUTH_TOKEN_FOR_TESTING")


def read(path):
    return storage_for(path).read(path)


def test_a_login_is_sent_with_each_request(gcs):
    storage = storage_for(gcs.url)

    assert storage.read_unchanged(storage.stat(gcs.put("file", b"x"))) == b"x"

    sent = [(request.origin, request.headers["Authorization"]) for request in gcs.server.requests]
    assert sent == [("https://storage.googleapis.com", "Bearer test-token")] * 2


def test_a_server_with_an_untrusted_certificate_gets_no_request(gcs, monkeypatch):
    entry = storage_for(gcs.url).stat(gcs.put("file", b"x"))
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", requests.certs.where())
    monkeypatch.setattr(retries, "_FIRST_CONTACT_SECONDS", 0.1)
    gcs_client.forget_connection()

    with pytest.raises(StorageError, match="CERTIFICATE_VERIFY_FAILED"):
        storage_for(gcs.url).read_unchanged(entry)
    assert gcs.server.count("read") == 0


def test_without_credentials_a_public_bucket_is_read_and_a_private_one_explained(gcs, logged_out):
    assert read(gcs.put("file", b"x")) == b"x"

    gcs.server.intercept = lambda request: None if request.headers["Authorization"] else 401
    with pytest.raises(StorageError, match=r"no Google credentials .*\nRun `gcloud auth"):
        read(gcs.path("file"))


class ColabMetadata(BaseHTTPRequestHandler):
    """It answers a ping, and knows no account until the user logs in."""

    def do_GET(self):
        account = {"email": "me", "access_token": "colab-token", "expires_in": 3600}
        body = json.dumps(account).encode()
        is_known = self.server.is_logged_in and "service-accounts" in self.path
        self.send_response(200 if self.path == "/" or is_known else 404)
        self.send_header("Metadata-Flavor", "Google")
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def colab(logged_out, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), ColabMetadata) as server:
        server.is_logged_in, address = False, f"127.0.0.1:{server.server_port}"
        monkeypatch.setenv("GCE_METADATA_IP", address)
        monkeypatch.setattr(_metadata, "_GCE_METADATA_HOST", address)
        monkeypatch.setattr(_metadata, "_NO_GCE_CHECK", False)
        monkeypatch.setenv("NO_GCE_CHECK", "false")
        monkeypatch.setattr(credentials, "_METADATA_SERVER_SECONDS", 120)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_on_colab_a_public_bucket_needs_no_login_and_a_later_login_is_noticed(gcs, colab):
    path = gcs.put("file", b"x")
    assert read(path) == b"x"

    gcs.server.intercept = lambda request: None if request.headers["Authorization"] else 401
    with pytest.raises(StorageError, match=r"no Google credentials .*\n.*authenticate_user"):
        read(path)

    colab.is_logged_in = True
    assert read(path) == b"x"
    assert gcs.server.requests[-1].headers["Authorization"] == "Bearer colab-token"


def test_an_expired_login_is_explained(gcs, monkeypatch):
    def refuse(*_):
        raise RefreshError("invalid_grant: Token has been expired or revoked.")

    monkeypatch.setattr(Credentials, "refresh", refuse)
    gcs.server.intercept = lambda _: 401

    with pytest.raises(StorageError, match=r"refused your credentials.*revoked.*\nRun `gcloud"):
        read(gcs.path("file"))


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (None, "can't be read"),
        ("<html>", "not a Google credentials file"),
        ('{"installed": {}}', "not a Google credentials file"),
        ('{"type": "service_account"}', "unusable"),
    ],
)
def test_a_bad_credentials_file_is_named(gcs, tmp_path, monkeypatch, contents, cause):
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "key.json"))
    if contents:
        (tmp_path / "key.json").write_text(contents)

    with pytest.raises(StorageError, match=rf"key\.json: .*{cause}"):
        read(gcs.path("file"))


def test_off_google_cloud_neither_client_keeps_looking_for_a_machine_account(
    gcs, logged_out, monkeypatch
):
    pings = []
    monkeypatch.setattr(_metadata, "ping", lambda _request, **limits: pings.append(limits))
    monkeypatch.setattr(_metadata, "detect_gce_residency_linux", lambda: False)
    monkeypatch.setenv("NO_GCE_CHECK", "false")

    assert read(gcs.put("file", b"x")) == b"x"
    check_tensorflow_can_read(gcs.url)

    assert pings == [{"timeout": 2, "retry_count": 1}]
    assert os.environ["NO_GCE_CHECK"] == "true"


@pytest.mark.parametrize(
    ("kind", "usable"),
    [
        ("authorized_user", True),
        ("service_account", True),
        ("external_account", False),
        ("impersonated_service_account", False),
    ],
)
def test_credentials_that_tensorflow_cannot_use_are_refused(
    gcs, logged_out, tmp_path, monkeypatch, kind, usable
):
    monkeypatch.setenv("CLOUDSDK_CONFIG", str(tmp_path))
    (tmp_path / "application_default_credentials.json").write_text(json.dumps({"type": kind}))

    storage_for(str(tmp_path)).check_tensorflow_can_read(str(tmp_path))
    if usable:
        check_tensorflow_can_read(gcs.url)
    else:
        with pytest.raises(StorageError, match=rf"TensorFlow can't use .*{kind}.*\nRun `gcloud"):
            check_tensorflow_can_read(gcs.url)


def test_an_emulator_that_tensorflow_would_bypass_is_refused(gcs, monkeypatch):
    monkeypatch.setattr(os, "environ", {"STORAGE_EMULATOR_HOST": gcs.server.url})

    with pytest.raises(StorageError, match="TensorFlow ignores it"):
        check_tensorflow_can_read(gcs.url)
