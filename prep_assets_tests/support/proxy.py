"""A loopback HTTP proxy in front of the test's S3 server, which misbehaves when it is told to."""

import http.client
import threading
from collections import defaultdict
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit


class Proxy(ThreadingHTTPServer):
    """`faults` is a queue of (method, fault). A fault is `busy`, `lose reply`, or a function to call at a cut."""

    request_queue_size = 128

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), Handler)
        self.upstream, self.faults, self.requests, self.bytes_sent = urlsplit(upstream).netloc, [], [], 0
        self.parts = defaultdict(dict)
        """The size of each part of each multipart upload, by its number."""
        self.endpoint = f"http://127.0.0.1:{self.server_port}"


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def relay(self):
        proxy, self.close_connection = self.server, True
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        proxy.requests.append((self.command, self.path))
        fault = proxy.faults.pop(0)[1] if proxy.faults and proxy.faults[0][0] == self.command else None
        if fault == "busy":
            self.send_error(503)
            return
        self.note_part(body)
        with closing(http.client.HTTPConnection(proxy.upstream)) as connection:
            connection.request(self.command, self.path, body, dict(self.headers))
            reply = connection.getresponse()
            data = reply.read()
        if fault == "lose reply":
            return
        self.send_response_only(reply.status)
        for name, value in reply.getheaders():
            if name.lower() not in ("transfer-encoding", "connection"):
                self.send_header(name, value)
        self.send_header("Connection", "close")
        self.end_headers()
        if fault:
            data = data[: len(data) // 2]
            fault()
        proxy.bytes_sent += len(data)
        self.wfile.write(data)

    def note_part(self, body):
        query = dict(parse_qsl(urlsplit(self.path).query))
        if "partNumber" in query:
            copied = self.headers.get("x-amz-copy-source-range", f"bytes=1-{len(body)}")
            first, last = map(int, copied.removeprefix("bytes=").split("-"))
            self.server.parts[query["uploadId"]][int(query["partNumber"])] = last - first + 1

    do_GET = do_PUT = do_HEAD = do_POST = do_DELETE = relay

    def log_message(self, *arguments):
        pass


@contextmanager
def proxied(upstream):
    with Proxy(upstream) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        yield proxy
        proxy.shutdown()
