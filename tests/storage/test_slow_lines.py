"""With the limits scaled down, so that a transfer of a few seconds outlasts every one of them."""

import os
from contextlib import ExitStack

import pytest

from tests.support.gcs.relay import Relay
from tfrecord_kit.common.threads import ordered_map
from tfrecord_kit.errors import StorageError
from tfrecord_kit.storage import retries
from tfrecord_kit.storage.gcs import bucket, client

storage = bucket.GcsStorage()
DATA = os.urandom(2 << 20)


@pytest.fixture
def line(gcs, monkeypatch):
    """Puts a relay with the given settings between the client and the bucket."""
    monkeypatch.setattr(bucket, "_UPLOAD_CHUNK_BYTES", len(DATA))
    monkeypatch.setattr(retries, "_CONNECT_SECONDS", 0.5)
    monkeypatch.setattr(retries, "_FIRST_CONTACT_SECONDS", 0.5)
    monkeypatch.setattr(retries, "_RETRY_SECONDS", 0.5)

    def connect(*, silence, **settings):
        monkeypatch.setattr(retries, "_IDLE_SECONDS", silence)
        relay = stack.enter_context(Relay(gcs.server.server_port, **settings))
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", relay.url)
        client.forget_connection()

    with ExitStack() as stack:
        yield connect
    client.forget_connection()


def transfers(gcs):
    """Each gives the bytes that arrived, and has an object of its own."""
    listed = storage.stat(gcs.put("listed", DATA))
    whole, ranged = gcs.put("whole", DATA), gcs.put("ranged", b"x" + DATA + b"x")
    return {
        "chunked": lambda: storage.write(gcs.path("chunked"), DATA) or gcs.get("chunked"),
        "at_once": lambda: storage.create(gcs.path("at_once"), DATA) and gcs.get("at_once"),
        "whole": lambda: storage.read(whole),
        "ranged": lambda: storage.read(ranged, 1, len(DATA)),
        "listed": lambda: storage.read_unchanged(listed),
    }


def side_by_side(function, calls):
    return dict(zip(calls, ordered_map(function, calls.values(), threads=len(calls)), strict=True))


def test_a_transfer_that_makes_progress_never_times_out(gcs, line):
    calls = transfers(gcs)
    line(silence=6, bytes_per_s=len(DATA) / 8)

    assert side_by_side(lambda call: call() == DATA, calls) == dict.fromkeys(calls, True)
    assert gcs.server.count("read") == 3  # No second try stood in for the first.


def test_a_slow_transfer_that_breaks_is_still_retried(gcs, line):
    calls, broken = transfers(gcs), set()

    def break_once(request):
        is_long = request.kind == "read" or len(request.body) >= len(DATA)
        if is_long and (key := (request.method, request.name)) not in broken:
            broken.add(key)
            return "cut" if request.kind == "read" else 503
        return None

    gcs.server.intercept = break_once
    line(silence=60, bytes_per_s=len(DATA) / 1.2)

    assert side_by_side(lambda call: call() == DATA, calls) == dict.fromkeys(calls, True)
    assert len(broken) == len(calls)


def test_a_transfer_that_stalls_times_out_and_publishes_nothing(gcs, line):
    def failure(call):
        with pytest.raises(StorageError) as raised:
            call()
        return str(raised.value)

    calls = transfers(gcs)
    line(silence=0.3, stall_after=100_000)

    for name, message in side_by_side(failure, calls).items():
        assert message.startswith(f"{gcs.path(name)}: GCS can't be reached")
        assert "timed out" in message
    assert gcs.names() == ["listed", "ranged", "whole"]
