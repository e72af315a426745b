"""Requests and responses of the GCS API, as plain values."""

import json
import re
from dataclasses import dataclass, field
from email.message import Message
from urllib.parse import parse_qsl, unquote

_JSON_API = re.compile(r"(?:/upload|/download)?/storage/v1/b(?:/([^/]+)(?:/o(?:/([^/]+))?)?)?(.*)")


@dataclass
class Request:
    """`kind` is list, stat, read, upload, delete or other. `name` is an object's, or a prefix."""

    method: str
    target: str
    headers: Message = field(default_factory=Message, repr=False)
    body: bytes = field(default=b"", repr=False)
    origin: str = ""
    status: int | None = None
    fault: int | str | None = None
    response_bytes: int = 0

    def __post_init__(self):
        path, _, query = self.target.partition("?")
        self.query = dict(parse_qsl(query))
        api = _JSON_API.fullmatch(path)
        bucket, name, action = api.groups("") if api else (*path[1:].partition("/")[::2], "")
        self.bucket = bucket
        self.name = unquote(name) or self.query.get("name") or self.query.get("prefix", "")
        if path.startswith("/upload/"):
            self.kind = "upload"
            if self.method == "POST" and not self.name:
                self.name = self.upload_parts()[0]["name"]
        elif action or self.method not in ("GET", "DELETE"):
            self.kind = "other"
        elif not name:
            self.kind = "list" if path.endswith("/o") else "other"
        elif self.method == "DELETE":
            self.kind = "delete"
        else:
            self.kind = "stat" if api and self.query.get("alt") != "media" else "read"

    def upload_parts(self):
        """The metadata and the contents that an upload's first request carries."""
        if self.query["uploadType"] == "resumable":
            return json.loads(self.body or "{}"), b""
        if self.query["uploadType"] == "media":
            return {}, self.body
        boundary = b"\r\n--" + self.headers.get_boundary().encode()
        parts = (b"\r\n" + self.body).split(boundary)[1:3]
        metadata, contents = (part.partition(b"\r\n\r\n")[2] for part in parts)
        return json.loads(metadata), contents


@dataclass
class Response:
    status: int = 200
    headers: dict = field(default_factory=dict)
    body: bytes = b""


def json_response(value, status=200):
    return Response(status, {"Content-Type": "application/json"}, json.dumps(value).encode())


def error_response(status, message):
    return json_response({"error": {"code": status, "message": message}}, status)
