"""gcp-storage-emulator, with what it lacks: paging, preconditions, ranges and repeated chunks."""

import base64
import io
import json
import re
import threading
import uuid
from dataclasses import dataclass, field
from email.message import Message
from types import SimpleNamespace
from urllib.parse import quote, urlencode

import google_crc32c
from gcp_storage_emulator.server import Router
from gcp_storage_emulator.storage import Storage

from tests.support.gcs.messages import Request, Response, error_response, json_response


class _MemoryStorage(Storage):
    def _write_config_to_file(self):
        """The emulator would serialise every object's metadata on every write."""


@dataclass
class _Upload:
    start: Request
    metadata: dict
    received: bytearray = field(default_factory=bytearray)
    result: Response | None = None


class Emulator:
    def __init__(self):
        self.page_size = 1000
        self._storage = _MemoryStorage(use_memory_fs=True)
        self._uploads = {}
        self.lock = threading.RLock()

    def create_bucket(self, name):
        self._forward_json("/storage/v1/b", {"name": name})

    def objects(self, bucket):
        return self._storage.objects.get(bucket, {})

    def answer(self, request):
        with self.lock:
            if request.bucket and request.bucket not in self._storage.buckets:
                return error_response(404, "The specified bucket does not exist.")
            if request.kind == "list":
                return self._list(request)
            if request.kind == "upload":
                return self._upload(request)
            if request.kind == "other":
                return self._forward(request)
            stored = self.objects(request.bucket).get(request.name)
            if not stored or request.query.get("generation") not in (None, stored["generation"]):
                return error_response(404, f"No such object: {request.bucket}/{request.name}")
            if refusal := self._check_precondition(request):
                return refusal
            return self._read(request, stored) if request.kind == "read" else self._forward(request)

    def store(self, bucket, name, contents, metadata=None):
        # As a resumable upload, since the emulator's other kinds mangle or refuse some contents.
        target = f"/upload/storage/v1/b/{bucket}/o?uploadType=resumable"
        with self.lock:
            started = self._forward_json(target, {**(metadata or {}), "name": name})
            session = started.headers["Location"].partition("&")[2]
            return self._forward(Request("PUT", f"{target}&{session}", body=bytes(contents)))

    def _check_precondition(self, request):
        generation = self.objects(request.bucket).get(request.name, {}).get("generation", "0")
        if request.query.get("ifGenerationMatch", generation) != generation:
            return error_response(412, "At least one of the pre-conditions did not hold.")
        return None

    def _list(self, request):
        query = request.query
        prefix, delimiter = query.get("prefix", ""), query.get("delimiter")
        start, end = max(prefix, query.get("startOffset", "")), query.get("endOffset")
        by_name = {}
        for name, item in self.objects(request.bucket).items():
            if start <= name and (not end or name < end) and name.startswith(prefix):
                cut = name.find(delimiter, len(prefix)) + 1 if delimiter else 0
                by_name[name[:cut] or name] = None if cut else item
        names = sorted(name for name in by_name if name >= query.get("pageToken", ""))
        size = min(self.page_size, int(query.get("maxResults", self.page_size)))
        wanted = set(re.findall(r"\w+", query.get("fields", "")))
        page = {
            "items": [
                {key: value for key, value in by_name[name].items() if key in wanted or not wanted}
                for name in names[:size]
                if by_name[name]
            ],
            "prefixes": [name for name in names[:size] if not by_name[name]],
            "nextPageToken": names[size] if len(names) > size else None,
        }
        return json_response({k: v for k, v in page.items() if v and (k in wanted or not wanted)})

    def _read(self, request, stored):
        contents = self._storage.get_file(request.bucket, request.name)
        headers = {
            "X-Goog-Generation": stored["generation"],
            "X-Goog-Hash": f"crc32c={stored['crc32c']},md5={stored['md5Hash']}",
        }
        if encoding := stored.get("contentEncoding"):
            headers["Content-Encoding"] = encoding
        span = re.fullmatch(r"bytes=(\d*)-(\d*)", request.headers.get("Range", ""))
        if not span:
            return Response(200, headers, contents)
        size = len(contents)
        first = int(span[1]) if span[1] else max(0, size - int(span[2]))
        last = min(size - 1, int(span[2])) if span[1] and span[2] else size - 1
        if first >= size:
            return error_response(416, "The requested range cannot be satisfied.")
        headers["Content-Range"] = f"bytes {first}-{last}/{size}"
        return Response(206, headers, contents[first : last + 1])

    def _upload(self, request):
        if request.method == "DELETE":
            self._uploads.pop(request.query.get("upload_id"), None)
            return Response(499)
        if "upload_id" in request.query:
            return self._continue_upload(request, self._uploads[request.query["upload_id"]])
        metadata, contents = request.upload_parts()
        if request.query["uploadType"] != "resumable":
            return self._finish_upload(request, metadata, contents)
        session = uuid.uuid4().hex
        self._uploads[session] = _Upload(request, metadata)
        query = urlencode({"uploadType": "resumable", "name": request.name, "upload_id": session})
        location = f"{request.origin}/upload/storage/v1/b/{quote(request.bucket)}/o?{query}"
        return Response(200, {"Location": location})

    def _continue_upload(self, request, upload):
        """Like GCS, ignores the bytes that it already has, so that a chunk can be sent twice."""
        if upload.result:
            return upload.result
        span = request.headers.get("Content-Range", f"bytes */{len(request.body)}")
        first, total = re.fullmatch(r"bytes (?:(\d+)-\d+|\*)/(\d+|\*)", span).groups("0")
        if int(first) > len(upload.received):
            return error_response(400, "The upload has a gap.")
        upload.received += request.body[len(upload.received) - int(first) :]
        size = len(upload.received)
        if total != str(size):
            return Response(308, {"Range": f"bytes=0-{size - 1}"} if size else {})
        if checksum := re.search(r"crc32c=([^,]+)", request.headers.get("X-Goog-Hash", "")):
            upload.metadata["crc32c"] = checksum[1]
        upload.result = self._finish_upload(upload.start, upload.metadata, bytes(upload.received))
        upload.received.clear()
        return upload.result

    def _finish_upload(self, request, metadata, contents):
        actual = base64.b64encode(google_crc32c.Checksum(contents).digest()).decode()
        if (given := metadata.get("crc32c", actual)) != actual:
            message = f'Provided CRC32C "{given}" doesn\'t match calculated CRC32C "{actual}".'
            return error_response(400, message)
        refusal = self._check_precondition(request)
        return refusal or self.store(request.bucket, request.name, contents, metadata)

    def _forward_json(self, target, value):
        headers = Message()
        headers["Content-Type"] = "application/json"
        return self._forward(Request("POST", target, headers, json.dumps(value).encode()))

    def _forward(self, request):
        """Calls the emulator's router directly: its own server takes one connection at a time."""
        response = Response()
        del request.headers["Content-Length"]
        request.headers["Content-Length"] = str(len(request.body))
        connection = SimpleNamespace(
            storage=self._storage,
            server=SimpleNamespace(server_address=("127.0.0.1", 0)),
            path=request.target,
            headers=request.headers,
            rfile=io.BytesIO(request.body),
            wfile=io.BytesIO(),
            send_response=lambda status, _phrase: setattr(response, "status", status),
            send_header=response.headers.__setitem__,
            end_headers=lambda: None,
        )
        with self.lock:
            Router(connection).handle(request.method)
        del response.headers["Content-Length"]
        # A link would lead clients past the proxy.
        response.body = re.sub(rb'"mediaLink": "[^"]*", ', b"", connection.wfile.getvalue())
        return response
