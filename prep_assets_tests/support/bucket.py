"""An S3 server in memory, for what AWS does and SeaweedFS does not: policies, archives, throttling and `//` in keys."""

import hashlib
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.sax.saxutils import escape

_PAGE = 3


class Request(NamedTuple):
    action: str
    key: str
    identity: str | None
    """The access key that signed it."""
    region: str | None
    pays: bool


class Bucket(ThreadingHTTPServer):
    """One bucket, of any name. `allows` is its policy, and `fault` may give a request a (status, code) or "cut"."""

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.endpoint = f"http://127.0.0.1:{self.server_port}"
        self.objects, self.archived, self.requests = {}, set(), []
        self.has_conditional_writes = True
        self.allows, self.fault = lambda request: True, lambda request: None


def etag(data):
    return f'"{hashlib.md5(data).hexdigest()}"'


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self):
        bucket, url = self.server, urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        key, query = unquote(url.path[1:].partition("/")[2]), dict(parse_qsl(url.query))
        action = "LIST" if "list-type" in query else "COPY" if "x-amz-copy-source" in self.headers else self.command
        signed = re.search(r"Credential=([^/]+)/\d+/([^/]+)", self.headers.get("Authorization", ""))
        identity, region = signed.groups() if signed else (None, None)
        request = Request(action, query.get("prefix", key), identity, region, "x-amz-request-payer" in self.headers)
        bucket.requests.append(request)
        fault = bucket.fault(request)
        self.close_connection = self.is_cut = fault == "cut"
        is_conditional = bucket.has_conditional_writes and "If-None-Match" in self.headers
        if isinstance(fault, tuple):
            self.refuse(*fault)
        elif not bucket.allows(request):
            self.refuse(403, "AccessDenied")
        elif action == "LIST":
            self.list(query.get("prefix", ""), "delimiter" in query, int(query.get("continuation-token", 0)))
        elif action == "DELETE":
            bucket.objects.pop(key, None)
            self.reply(204)
        elif action == "COPY":
            self.copy(key)
        elif action == "PUT" and is_conditional and key in bucket.objects:
            self.refuse(412, "PreconditionFailed")
        elif action == "PUT":
            bucket.objects[key] = body
            self.reply(200, headers={"ETag": etag(body)})
        else:
            self.get(request)

    do_GET = do_PUT = do_HEAD = do_DELETE = answer

    def get(self, request):
        bucket = self.server
        if (data := bucket.objects.get(request.key)) is None:
            may_list = bucket.allows(request._replace(action="LIST"))
            return self.refuse(404, "NoSuchKey") if may_list else self.refuse(403, "AccessDenied")
        if request.action == "GET" and request.key in bucket.archived:
            return self.refuse(403, "InvalidObjectState")
        if self.headers.get("If-Match", etag(data)) != etag(data):
            return self.refuse(412, "PreconditionFailed")
        headers = {"ETag": etag(data), "Last-Modified": "Wed, 01 Jan 2020 00:00:00 GMT"}
        if span := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "")):
            return self.reply(206, data[int(span[1]) : int(span[2] or len(data)) + 1], headers)
        return self.reply(200, data, headers)

    def copy(self, key):
        data = self.server.objects.get(unquote(self.headers["x-amz-copy-source"]).partition("/")[2])
        if data is None:
            return self.refuse(404, "NoSuchKey")
        self.server.objects[key] = data
        return self.reply(200, f"<CopyObjectResult><ETag>{etag(data)}</ETag></CopyObjectResult>".encode())

    def list(self, prefix, has_delimiter, start):
        found = {}
        for key, data in sorted(self.server.objects.copy().items()):
            if not key.startswith(prefix):
                continue
            if has_delimiter and (end := key.find("/", len(prefix)) + 1):
                found[key[:end]] = f"<CommonPrefixes><Prefix>{escape(key[:end])}</Prefix></CommonPrefixes>"
            else:
                found[key] = (
                    f"<Contents><Key>{escape(key)}</Key><Size>{len(data)}</Size><ETag>{etag(data)}</ETag>"
                    "<LastModified>2020-01-01T00:00:00Z</LastModified></Contents>"
                )
        stop = start + _PAGE
        self.reply(
            200,
            f"<ListBucketResult><IsTruncated>{str(stop < len(found)).lower()}</IsTruncated>"
            f"<NextContinuationToken>{stop}</NextContinuationToken>"
            f"{''.join([*found.values()][start:stop])}</ListBucketResult>".encode(),
        )

    def refuse(self, status, code):
        self.reply(status, f"<Error><Code>{code}</Code></Error>".encode())

    def reply(self, status, data=b"", headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(data), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data[: len(data) // 2] if self.is_cut else data)

    def log_message(self, *arguments):
        pass


@contextmanager
def served_bucket():
    with Bucket() as bucket:
        threading.Thread(target=bucket.serve_forever, args=(0.01,), daemon=True).start()
        yield bucket
        bucket.shutdown()
