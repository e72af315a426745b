"""What is particular to S3 and to web servers. test_contract.py has the rest."""

import functools
import http.server
import os
import socket
import sys
import threading
import time

import pytest

from tests.support.datasets import write_dataset
from tfrecord_kit import open_dataset
from tfrecord_kit.errors import DataError, InstallError, OptionError, StorageError
from tfrecord_kit.storage import retries, storage_for, web
from tfrecord_kit.storage.s3 import bucket, client

storage = bucket.S3Storage()
PART = 5 << 20


@pytest.fixture(autouse=True)
def impatient(s3_server, monkeypatch):
    monkeypatch.setattr(retries, "_RETRY_SECONDS", 0.3)
    monkeypatch.setattr(retries, "_FIRST_CONTACT_SECONDS", 0.3)
    monkeypatch.setattr(bucket, "_PART_BYTES", PART)
    yield
    client._forget_connection()


@pytest.fixture
def path(s3):
    storage.write(f"{s3.url}/file", b"0123456789")
    return f"{s3.url}/file"


@pytest.mark.parametrize(
    "how",
    [
        {"status": 503, "code": "SlowDown"},
        {"status": 400, "code": "RequestTimeout"},
        {"edit": lambda body: body[:4]},
        {"edit": bytes.upper},
    ],
    ids=["busy", "timed out", "cut off", "damaged"],
)
def test_a_read_that_fails_once_is_repeated(s3, path, how):
    storage.write(path, b"abcdefgh")
    fault = s3.fail("GET", **how)

    assert storage.read(path) == b"abcdefgh"
    assert fault.times == 0


def test_a_stalled_request_is_repeated_and_then_given_up(s3, path, monkeypatch):
    monkeypatch.setattr(retries, "_IDLE_SECONDS", 0.2)
    stalls = s3.fail("GET", hold=(over := threading.Event()).wait)
    with monkeypatch.context() as patch:  # On a busy machine, later tries may time out too.
        patch.setattr(retries, "_FIRST_CONTACT_SECONDS", 120)
        patch.setattr(retries, "_RETRY_SECONDS", 120)
        client._forget_connection()
        assert storage.read(path) == b"0123456789"

    client._forget_connection()
    stalls.times = 99
    with pytest.raises(StorageError, match=r"can't be reached \(Read timeout"):
        storage.read(path)
    over.set()


def test_a_large_file_goes_in_parts_whatever_responses_are_lost(s3, path):
    data = os.urandom(2 * PART + 1)
    s3.fail("partNumber=2", status=500)
    lost = s3.fail(f"POST /{s3.name}/file.uploadId", status=500, is_served=True)

    with storage.writer(path) as stream:
        stream.write(data)
        assert stream.tell() == len(data)

    assert (storage.read(path) == data, lost.times) == (True, 0)


def test_a_failed_upload_leaves_no_parts(s3, path):
    s3.fail("partNumber=2", status=403, code="AccessDenied")

    with pytest.raises(StorageError, match="Ask for s3:PutObject"):
        storage.write(path, bytes(2 * PART))

    assert "Uploads" not in s3.client.list_multipart_uploads(Bucket=s3.name)


def test_a_creator_whose_response_was_lost_knows_that_it_won(s3):
    s3.fail("PUT", status=500, is_served=True)

    assert storage.create(f"{s3.url}/claim", b"same")
    assert not storage.create(f"{s3.url}/claim", b"same")


def test_writing_the_same_bytes_again_changes_the_version_as_a_lock_needs(path):
    before = storage.stat(path)
    time.sleep(1)
    storage.write(path, b"0123456789")

    assert storage.stat(path).version != before.version


@pytest.mark.parametrize("name", ["{:03}.jpg", "{:03}/a.jpg", "{0:x}é/{0}"])
def test_a_long_listing_in_parallel_ranges_has_each_name_once(s3, monkeypatch, name):
    monkeypatch.setattr(bucket, "_fetch_page", functools.partial(bucket._fetch_page, MaxKeys=4))
    paths = sorted(f"{s3.url}/set/{name.format(n)}" for n in range(0, 120, 4))
    for path in paths:
        storage.write(path, b"")

    assert sorted(entry.path for entry in storage.walk(f"{s3.url}/set")) == paths
    assert len([*storage.list_dir(f"{s3.url}/set")]) == len(paths)
    assert any("start-after" in line for line in s3.server.requests)


@pytest.mark.parametrize(
    ("status", "code", "message"),
    [
        (403, "AccessDenied", "no permission to (read|list) it"),
        (403, "InvalidAccessKeyId", "refused your keys"),
        (400, "ExpiredToken", "refused your keys"),
        (400, "IllegalLocationConstraintException", "Set AWS_REGION"),
        (404, "NoSuchBucket", "no such bucket"),
        (503, "SlowDown", "keeps failing"),
    ],
)
def test_a_refusal_is_explained(s3, path, status, code, message):
    s3.fail("", times=999, status=status, code=code)

    for attempt in (storage.stat, storage.read):
        with pytest.raises(StorageError, match=f"{path}: .*(?s:.*){message}"):
            attempt(path)


def test_a_folder_is_found_by_one_who_may_only_read_inside_it(s3):
    storage.write(f"{s3.url}/set/a", b"")
    s3.fail(f"/{s3.name}/set[?]", times=2, status=403, code="AccessDenied")

    assert storage.stat(f"{s3.url}/set").is_dir


def test_without_keys_only_a_public_bucket_is_read(s3, path, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    with pytest.raises(StorageError, match="no AWS keys were found"):
        storage.read(path)

    s3.make_public()
    assert storage.read(path) == b"0123456789"


def test_bad_settings_and_a_server_that_is_down_are_said_so(path, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for variable, value, message in [
            ("AWS_PROFILE", "misspelt", "settings are unusable.*misspelt"),
            ("AWS_REGION", "not a region", "Check AWS_REGION"),
            ("AWS_ENDPOINT_URL", f"http://127.0.0.1:{closed.getsockname()[1]}", "be reached"),
        ]:
            with monkeypatch.context() as patch:
                patch.setenv(variable, value)
                with pytest.raises(StorageError, match=message):
                    storage.read(path)


def test_without_boto3_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "boto3", None)
    for module in (bucket, client):
        monkeypatch.delitem(sys.modules, module.__name__)

    with pytest.raises(InstallError, match=r'pip install "\.\[s3\]"'):
        storage_for("s3://bucket/set")


def batches_of(where):
    batches = open_dataset(where).eval_arrays(split="train", batch_size=16)
    return [[array.tolist() for array in batch] for batch in batches]


def test_a_dataset_reads_the_same_from_s3_and_from_a_web_server(s3, tmp_path):
    expected = batches_of(write_dataset(tmp_path))
    s3.upload(tmp_path, "set")
    s3.make_public()
    files = [f"{s3.web_url}/set/{file.name}" for file in tmp_path.glob("*train.tfrecord*")]

    assert batches_of(f"{s3.url}/set") == expected
    s3.fail("tfrecord", status=503)
    s3.fail("tfrecord", edit=lambda body: body[:-1])
    assert batches_of(f"{s3.web_url}/set") == expected
    assert batches_of(files) == expected
    with pytest.raises(DataError, match="can't list a folder"):
        open_dataset(f"{s3.web_url}/other")
    with pytest.raises(OptionError, match="can only be read"):
        storage_for(s3.web_url).write(f"{s3.web_url}/new", b"")


def test_the_graph_engine_refuses_what_tensorflow_cannot_read(s3, tmp_path):
    pytest.importorskip("tensorflow")
    write_dataset(tmp_path)
    data = open_dataset(s3.upload(tmp_path, "set"))

    with pytest.raises(StorageError, match="knows only disks and gs://"):
        data.train_batches(batch_size=4, engine="graph")
    assert len(next(iter(data.train_batches(batch_size=4)))[0]) == 4


def test_a_file_that_is_replaced_on_a_web_server_is_not_read_half_and_half(s3, path):
    s3.make_public()
    with web.WebStorage().open(f"{s3.web_url}/file") as stream:
        storage.write(path, b"9876543210")
        with pytest.raises(FileNotFoundError, match="Replaced"):
            stream.read()


def test_a_web_server_that_ignores_ranges_never_gives_the_wrong_bytes(tmp_path):
    (tmp_path / "file").write_bytes(b"0123456789")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/file"

        assert (storage_for(url).stat(url).size, storage_for(url).read(url, 0, 2)) == (10, b"01")
        with pytest.raises(StorageError, match="can't send a part"):
            storage_for(url).read(url, 3, 2)
        server.shutdown()
