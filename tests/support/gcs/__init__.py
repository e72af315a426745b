"""GCS on loopback: gcp-storage-emulator behind a proxy, for Python's client and TensorFlow's."""

import os
import uuid

import pytest

from tests.support.gcs.server import Bucket, GcsServer

__all__ = ["Bucket", "GcsServer", "gcs", "gcs_server"]


@pytest.fixture(scope="session")
def gcs_server():
    """The server and its environment outlive the session, since TensorFlow's threads may still
    be prefetching, and would otherwise turn to the real GCS."""
    server = GcsServer()
    os.environ.update(server.environment)
    return server


@pytest.fixture
def gcs(gcs_server):
    """An empty bucket, which gs:// reaches from this process and from its children."""
    gcs_server.reset()
    yield gcs_server.bucket(f"test-{uuid.uuid4().hex[:12]}")
    refused = list(gcs_server.refused)
    gcs_server.reset()
    assert not refused, "the test tried to reach other hosts"
