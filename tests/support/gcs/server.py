"""The proxy in front of the emulator: it logs, delays and fails requests, and connects to nothing.

TensorFlow has no setting for an emulator, so the same port is also an HTTPS proxy that answers for
GCS's host names and refuses all others.
"""

import itertools
import json
import random
import socket
import sys
import tempfile
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote

from tests.support.gcs.certificate import GCS_HOSTS, tls_context
from tests.support.gcs.emulator import Emulator
from tests.support.gcs.messages import Request, Response, error_response

# "drop" hangs up before the request is carried out, "lose" after it, and "cut" halfway through
# the response. A hook may also return "corrupt", which flips a bit on the way.
FAULTS = (429, 500, 503, "drop", "lose", "cut")


class GcsServer(ThreadingHTTPServer):
    """Serves from a thread at once. Settings, which `reset` restores:

    latency     seconds added to each request
    intercept   f(request) -> None, a status, a fault's name or a Response; it may also block
    requests    the log, with each request's kind, bucket, name, status and fault
    refused     the other hosts that a client asked for
    """

    request_queue_size = 1024

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.emulator = Emulator()
        self._folder = tempfile.TemporaryDirectory(prefix="gcs-")
        self._files = Path(self._folder.name)
        self.tls = tls_context(self._files / "certificate.pem")
        (self._files / "credentials.json").write_text(json.dumps(_CREDENTIALS))
        self.reset()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    @property
    def environment(self):
        """What sends a process's GCS requests here, and keeps it from every other address."""
        loopback = "127.0.0.1,localhost,::1"
        certificate = str(self._files / "certificate.pem")
        return {
            "STORAGE_EMULATOR_HOST": self.url,
            **dict.fromkeys(("https_proxy", "http_proxy", "HTTPS_PROXY", "HTTP_PROXY"), self.url),
            **dict.fromkeys(("no_proxy", "NO_PROXY"), loopback),
            **dict.fromkeys(("CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"), certificate),
            "GOOGLE_AUTH_TOKEN_FOR_TESTING": _CREDENTIALS["token"],
            "GOOGLE_APPLICATION_CREDENTIALS": str(self._files / "credentials.json"),
            "GOOGLE_CLOUD_PROJECT": "test-project",
            "CLOUDSDK_CONFIG": str(self._files),
            "NO_GCE_CHECK": "true",
            "DISABLE_GCS_PYTHON_CLIENT_OTEL_BUCKET_METADATA": "true",
        }

    def reset(self):
        self.latency = 0.0
        self.intercept = lambda request: None
        self.requests = []
        self.refused = []
        self.emulator.page_size = 1000

    def fail(self, share, faults=FAULTS, seed=0):
        """From now on, that share of the requests meets the faults, each in its turn."""
        chance, in_turn = random.Random(seed), itertools.cycle(faults)
        self.intercept = lambda _: next(in_turn) if chance.random() < share else None

    def count(self, *kinds):
        return sum(request.kind in kinds or not kinds for request in self.requests)

    def bucket(self, name):
        self.emulator.create_bucket(name)
        return Bucket(self, name)

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), OSError):  # Tests kill clients on purpose.
            super().handle_error(request, client_address)

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
        self._folder.cleanup()


class Bucket:
    """Direct access to a bucket's objects, past the log and the faults."""

    def __init__(self, server, name):
        self.server, self.name, self.url = server, name, f"gs://{name}"

    def path(self, name):
        return f"{self.url}/{name}"

    def names(self, prefix=""):
        stored = list(self.server.emulator.objects(self.name))
        return sorted(name for name in stored if name.startswith(prefix))

    def put(self, name, contents, **metadata):
        self.server.emulator.store(self.name, name, contents, metadata)
        return self.path(name)

    def get(self, name):
        return self._call("GET", name).body

    def delete(self, name):
        self._call("DELETE", name)

    def upload(self, folder, prefix):
        for file in Path(folder).rglob("*"):
            if file.is_file():
                self.put(f"{prefix}/{file.relative_to(folder).as_posix()}", file.read_bytes())
        return self.path(prefix)

    def download(self, prefix, folder):
        for name in self.names(f"{prefix}/"):
            if not name.endswith("/"):
                file = Path(folder, name.removeprefix(f"{prefix}/"))
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(self.get(name))
        return Path(folder)

    def _call(self, method, name):
        target = f"/storage/v1/b/{self.name}/o/{quote(name, safe='')}?alt=media"
        response = self.server.emulator.answer(Request(method, target))
        if response.status == 404:
            raise FileNotFoundError(self.path(name))
        return response


class _Connection(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    scheme = "http"

    def do_CONNECT(self):
        if self.path.removesuffix(":443") not in GCS_HOSTS:
            self._refuse()
            return
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        self.request = self.server.tls.wrap_socket(self.request, server_side=True)
        self.setup()
        self.scheme, self.close_connection = "https", False

    def do_GET(self):
        if not self.path.startswith("/") or self.path.startswith("/oauth2/"):
            self._refuse()
            return
        origin = f"{self.scheme}://{self.headers['Host']}"
        request = Request(self.command, self.path, self.headers, self._read_body(), origin)
        self.server.requests.append(request)
        time.sleep(self.server.latency)
        fault = request.fault = self.server.intercept(request)
        if fault != "drop":
            response = self._answer(request, fault)
            request.status, request.response_bytes = response.status, len(response.body)
            if fault != "lose":
                self._send(response, cut=fault == "cut")
        request.body = b""
        if fault in ("drop", "lose", "cut"):
            self.close_connection = True
            self.request.shutdown(socket.SHUT_RDWR)

    do_POST = do_PUT = do_PATCH = do_DELETE = do_GET  # noqa: N815

    def _answer(self, request, fault):
        if isinstance(fault, Response):
            return fault
        if isinstance(fault, int):
            return error_response(fault, "The proxy failed this request.")
        if fault == "corrupt" and request.kind == "upload":
            request.body = _with_a_flipped_bit(request.body)
        response = self.server.emulator.answer(request)
        if fault == "corrupt" and request.kind == "read":
            response.body = _with_a_flipped_bit(response.body)
        return response

    def _read_body(self):
        # TensorFlow sends a length too, but the chunks are what counts.
        if self.headers.get("Transfer-Encoding") == "chunked":
            chunks = []
            while size := int(self.rfile.readline() or b"0", 16):
                chunks.append(self._read_exactly(size))
                self.rfile.readline()
            self.rfile.readline()
            return b"".join(chunks)
        return self._read_exactly(int(self.headers.get("Content-Length", 0)))

    def _read_exactly(self, size):
        data = self.rfile.read(size)
        if len(data) < size:
            raise ConnectionResetError
        return data

    def _send(self, response, cut=False):
        headers = {**response.headers, "Content-Length": len(response.body)}
        lines = [f"HTTP/1.1 {response.status} -", *(f"{k}: {v}" for k, v in headers.items())]
        body = response.body[: len(response.body) // 2] if cut else response.body
        self.wfile.write("\r\n".join([*lines, "", ""]).encode() + body)

    def _refuse(self):
        self.server.refused.append(self.path)
        self.close_connection = True
        self._send(error_response(403, "Only GCS is served here."))

    def finish(self):
        super().finish()
        with suppress(OSError):
            self.request.close()

    def log_message(self, *_):
        pass


def _with_a_flipped_bit(data):
    middle = len(data) // 2
    return data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :]


# Made up, and with a token that is good for so long that no client asks for another.
_CREDENTIALS = {
    "type": "authorized_user",
    "client_id": "test",
    "client_secret": "test",
    "refresh_token": "test",
    "token": "test-token",
    "expiry": "2999-01-01T00:00:00Z",
}
