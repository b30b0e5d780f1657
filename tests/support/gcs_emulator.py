"""An in-memory server on loopback for the part of GCS's JSON API that gcsfs and TensorStore use.

Like an ordinary bucket, it has objects but no directories, and it enforces generation preconditions. It can also
answer chosen requests with an error.
"""

import contextlib
import dataclasses
import itertools
import json
import re
import threading
import urllib.parse
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

BUCKET = "bucket"

_TIMESTAMP = "2026-01-01T00:00:00.000Z"
_BUCKET_ROUTE = rf"(?:/download|/upload)?/storage/v1/b/{BUCKET}"


class StoredObject(NamedTuple):
    content: bytes
    generation: int


class Response(NamedTuple):
    status: int
    body: bytes = b""
    headers: tuple[tuple[str, str], ...] = ()


@dataclasses.dataclass
class Fault:
    """An error status for the next `remaining_count` requests whose "METHOD OBJECT_NAME" matches `pattern`.

    If `is_applied`, each request takes effect although it is answered with the error.
    """

    status: int
    pattern: str
    remaining_count: float
    is_applied: bool = False


class GcsEmulator(ThreadingHTTPServer):
    """The server of gs://bucket. Tests may read and modify `objects`, the bucket's content by object name."""

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.objects = {}
        self.faults = []
        self._uploads = []  # the query and the received bytes of each resumable upload
        self._generations = itertools.count(1_700_000_000_000_000)
        self._lock = threading.RLock()

    def add_fault(self, status, pattern, count, is_applied=False):
        """Adds and returns a `Fault`."""
        fault = Fault(status, pattern, count, is_applied)
        self.faults.append(fault)
        return fault

    def write_object(self, name, content):
        """Stores `content` as a new generation of the object `name`."""
        with self._lock:
            self.objects[name] = StoredObject(content, next(self._generations))

    def list_names(self, prefix=""):
        """Returns the sorted names of the objects that begin with `prefix`."""
        with self._lock:
            return sorted(name for name in self.objects if name.startswith(prefix))

    def respond(self, method, target, headers, body):
        """Executes one request atomically, and returns its `Response`."""
        url = urllib.parse.urlsplit(target)
        query = dict(urllib.parse.parse_qsl(url.query))
        route = re.fullmatch(rf"{_BUCKET_ROUTE}(/o)?/?([^/]*)(?:/rewriteTo/b/{BUCKET}/o/(.+))?", url.path)
        if not route:
            return _make_error(HTTPStatus.NOT_FOUND)
        if not route[1]:
            return _make_json_response({"kind": "storage#bucket", "name": BUCKET})
        if query.get("uploadType") == "multipart":
            query["name"], body = _parse_multipart_upload(headers, body)
        name = urllib.parse.unquote(route[2]) or query.get("name", "")
        destination = urllib.parse.unquote(route[3] or "")

        with self._lock:
            fault = self._consume_fault(f"{method} {destination or name}")
            if fault and not fault.is_applied:
                return _make_error(fault.status)
            if "uploadType" in query:
                response = self._upload_object(name, query, headers, body)
            elif not name:
                response = self._list_objects(query)
            else:
                response = self._access_object(method, name, destination, query, headers)
            return _make_error(fault.status) if fault else response

    def _consume_fault(self, request):
        for fault in self.faults:
            if fault.remaining_count and re.search(fault.pattern, request):
                fault.remaining_count -= 1
                return fault
        return None

    def _list_objects(self, query):
        prefix = query.get("prefix", "")
        items = []
        prefixes = set()
        for name in self.list_names(prefix):
            if name < query.get("startOffset", "") or ("endOffset" in query and name >= query["endOffset"]):
                continue
            component, separator, _ = name.removeprefix(prefix).partition("/")
            if separator and "delimiter" in query:
                prefixes.add(f"{prefix}{component}/")
            else:
                items.append(self._get_metadata(name))
        listing = {"kind": "storage#objects", "items": items, "prefixes": sorted(prefixes)}
        return _make_json_response({key: value for key, value in listing.items() if value})

    def _upload_object(self, name, query, headers, body):
        if query["uploadType"] == "resumable":
            if "upload_id" not in query:
                self._uploads.append((query, bytearray()))
                upload_query = urllib.parse.urlencode({**query, "upload_id": len(self._uploads) - 1})
                return Response(HTTPStatus.OK, headers=(("Location", f"{self._upload_url}?{upload_query}"),))
            query, received = self._uploads[int(query["upload_id"])]
            start, total = re.fullmatch(r"bytes (?:(\d+)-\d+|\*)/(.+)", headers["Content-Range"]).groups()
            received[int(start or len(received)) :] = body
            if total == "*" or len(received) < int(total):
                return Response(HTTPStatus.PERMANENT_REDIRECT, headers=(("Range", f"bytes=0-{len(received) - 1}"),))
            body = bytes(received)
        if not self._is_generation_matched(name, query):
            return _make_error(HTTPStatus.PRECONDITION_FAILED)
        self.write_object(name, body)
        return _make_json_response(self._get_metadata(name))

    def _access_object(self, method, name, destination, query, headers):
        stored = self.objects.get(name)
        if stored is None or int(query.get("generation", stored.generation)) != stored.generation:
            return _make_error(HTTPStatus.NOT_FOUND)
        if not self._is_generation_matched(name, query):
            return _make_error(HTTPStatus.PRECONDITION_FAILED)
        if query.get("ifGenerationNotMatch") == str(stored.generation):
            return Response(HTTPStatus.NOT_MODIFIED)
        if method == "DELETE":
            del self.objects[name]
            return Response(HTTPStatus.NO_CONTENT)
        if destination:
            self.write_object(destination, stored.content)
            return _make_json_response({"done": True, "resource": self._get_metadata(destination)})
        if query.get("alt") == "media":
            return _make_media_response(stored, headers["Range"])
        return _make_json_response(self._get_metadata(name))

    @property
    def _upload_url(self):
        return f"{self.url}/upload/storage/v1/b/{BUCKET}/o"

    def _is_generation_matched(self, name, query):
        generation = self.objects[name].generation if name in self.objects else 0
        return int(query.get("ifGenerationMatch", generation)) == generation

    def _get_metadata(self, name):
        stored = self.objects[name]
        return {
            "kind": "storage#object",
            "bucket": BUCKET,
            "name": name,
            "size": str(len(stored.content)),
            "generation": str(stored.generation),
            "metageneration": "1",
            "timeCreated": _TIMESTAMP,
            "updated": _TIMESTAMP,
        }


class _RequestHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(ConnectionError):  # gcsfs cancels the slower of two concurrent requests
            super().handle()

    def handle_request(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        response = self.server.respond(self.command, self.path, self.headers, body)
        self.send_response(response.status)
        for name, value in (*response.headers, ("Content-Length", str(len(response.body)))):
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(response.body)

    do_GET = do_POST = do_PUT = do_DELETE = handle_request

    def log_message(self, *_):
        """Logs nothing."""


def _parse_multipart_upload(headers, body):
    """Returns the object's name and content."""
    boundary = b"--" + headers.get_boundary().encode()
    metadata, content = (part.split(b"\n\n", 1)[1].removesuffix(b"\n") for part in body.split(boundary)[1:3])
    return json.loads(metadata)["name"], content


def _make_media_response(stored, range_header):
    headers = (("x-goog-generation", str(stored.generation)), ("x-goog-metageneration", "1"))
    if not range_header:
        return Response(HTTPStatus.OK, stored.content, headers)
    size = len(stored.content)
    first, last = range_header.removeprefix("bytes=").split("-")
    start = int(first) if first else max(size - int(last), 0)
    end = min(int(last) + 1, size) if first and last else size
    if start >= size:
        return _make_error(HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE)
    content_range = ("Content-Range", f"bytes {start}-{end - 1}/{size}")
    return Response(HTTPStatus.PARTIAL_CONTENT, stored.content[start:end], (*headers, content_range))


def _make_json_response(content, status=HTTPStatus.OK):
    return Response(status, json.dumps(content).encode(), (("Content-Type", "application/json"),))


def _make_error(status):
    message = "No such object" if status == HTTPStatus.NOT_FOUND else HTTPStatus(status).phrase
    return _make_json_response({"error": {"code": int(status), "message": message}}, status)
