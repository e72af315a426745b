"""S3 on loopback: moto's server, with made-up keys, behind a layer that can fail or stall."""

import io
import logging
import os
import re
import threading
import uuid
from dataclasses import dataclass
from typing import Any

import pytest


@dataclass
class Fault:
    """What happens to the next requests whose "METHOD /bucket/name?query" matches."""

    match: str
    times: float = 1
    status: int = 0
    code: str = ""
    hold: Any = None  # Called before the response is sent, which so stalls.
    is_served: bool = False  # The request takes effect, and only its response is lost.
    edit: Any = None  # Changes the response's body.


class S3Server:
    def __init__(self):
        from moto.server import create_backend_app
        from werkzeug.serving import make_server

        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self._moto, self._turn = create_backend_app("s3"), threading.Lock()
        self.faults, self.requests = [], []
        server = make_server("127.0.0.1", 0, self._serve, threaded=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self.url = f"http://127.0.0.1:{server.port}"
        self.environment = {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ACCESS_KEY_ID": "made-up",
            "AWS_SECRET_ACCESS_KEY": "made-up",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "BOTO_CONFIG": os.devnull,
        }

    def _serve(self, environ, start_response):
        from werkzeug.wrappers import Response

        line = "{REQUEST_METHOD} {PATH_INFO}?{QUERY_STRING}".format(**environ)
        sent = environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
        environ["wsgi.input"] = io.BytesIO(sent)
        with self._turn:  # Moto's conditional writes aren't atomic by themselves.
            self.requests.append(line)
            fault = next(
                (f for f in self.faults if f.times and re.search(f.match, line)), Fault("")
            )
            fault.times -= 1
            if fault.is_served or not fault.status:
                response = Response.from_app(self._moto, environ, buffered=True)
        if fault.status:
            error = f"<Error><Code>{fault.code}</Code><Message>Planted</Message></Error>"
            response = Response(error, fault.status)
        if fault.edit:
            response.response = [fault.edit(response.get_data())]
        if fault.hold:
            fault.hold()
        return response(environ, start_response)


class Bucket:
    def __init__(self, server):
        from tfrecord_kit.storage.s3.client import request

        self.server, self.name = server, f"test-{uuid.uuid4().hex[:12]}"
        self.url, self.web_url = f"s3://{self.name}", f"{server.url}/{self.name}"
        self.client = request(self.url, "write", lambda client: client)
        self.client.create_bucket(Bucket=self.name)

    def upload(self, folder, name):
        for file in folder.rglob("*"):
            if file.is_file():
                key = f"{name}/{file.relative_to(folder)}"
                self.client.put_object(Bucket=self.name, Key=key, Body=file.read_bytes())
        return f"{self.url}/{name}"

    def fail(self, match, **how):
        self.server.faults.append(fault := Fault(match, **how))
        return fault

    def make_public(self):
        grant = '"Effect": "Allow", "Principal": "*", "Action": ["s3:GetObject", "s3:HeadObject"]'
        policy = f'{{"Statement": [{{{grant}, "Resource": "arn:aws:s3:::{self.name}/*"}}]}}'
        self.client.put_bucket_policy(Bucket=self.name, Policy=policy)


@pytest.fixture(scope="session")
def s3_server():
    """The environment outlives the session, so that a late read never turns to the real S3."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    server = S3Server()
    os.environ.update(server.environment)
    return server


@pytest.fixture
def s3(s3_server):
    """An empty bucket, which s3:// reaches from this process and from its children."""
    yield Bucket(s3_server)
    s3_server.faults.clear()
    s3_server.requests.clear()
