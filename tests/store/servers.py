"""Servers on loopback for the tests of remotes: a static web server, and a proxy that spoils requests to S3."""

import http.client
import re
import socket
import threading
import time
from contextlib import contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace


class Files(SimpleHTTPRequestHandler):
    """Python's own server, which ignores ranges unless `server.ranges` is set. `server.fault(self)` may take over."""

    def do_GET(self):
        self.server.requests.append(self.path)
        if self.server.fault(self):
            return
        path, wanted = Path(self.translate_path(self.path)), self.headers.get("Range")
        if not (self.server.ranges and wanted and path.is_file()):
            super().do_GET()
            return
        reply_in_part(self, path.read_bytes(), self.server.most)

    def log_message(self, *_):
        pass


class Proxy(BaseHTTPRequestHandler):
    """Passes requests to `server.upstream`. `server.fault(self)` may change or answer one, or name a cut."""

    protocol_version = "HTTP/1.1"

    def forward(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        fault = self.server.fault(self)
        self.server.requests.append((self.command, self.path, len(self.body), fault))
        if fault is True:  # It has answered by itself.
            return
        upstream = http.client.HTTPConnection(self.server.upstream, timeout=60)
        try:
            sent = self.body[: len(self.body) // 2] if fault == "cut request" else self.body
            upstream.request(self.command, self.path, sent, dict(self.headers))
            if fault != "cut request":
                response = upstream.getresponse()
                data = response.read()
        finally:
            upstream.close()
        if fault in ("cut request", "lose reply"):
            cut(self)
        elif fault == "say created":
            reply(self, 200, b"")
        else:
            self.send_response_only(response.status)
            for name, value in response.getheaders():
                if name.lower() not in ("content-length", "transfer-encoding") or self.command == "HEAD":
                    self.send_header(name, value)
            if self.command != "HEAD":
                self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data[: len(data) // 2] if fault == "cut reply" else data)
            if fault == "cut reply":
                cut(self)

    do_GET = do_PUT = do_HEAD = forward

    def log_message(self, *_):
        pass


def reply(handler, status, body=b"", **headers):
    handler.send_response(status)
    for name, value in ({"Content-Length": len(body)} | headers).items():
        handler.send_header(name, str(value))
    handler.end_headers()
    handler.wfile.write(body)
    return True


def reply_in_part(handler, data, most):
    """With the range that was asked for, or its first `most` bytes."""
    start, last = map(int, re.fullmatch(r"bytes=(\d+)-(\d+)", handler.headers["Range"]).groups())
    if not (part := data[start : last + 1][:most]):
        return reply(handler, 416)
    return reply(handler, 206, part, **{"Content-Range": f"bytes {start}-{start + len(part) - 1}/{len(data)}"})


def cut(handler):
    handler.close_connection = True
    handler.connection.shutdown(socket.SHUT_RDWR)
    return True


def record_pauses(monkeypatch, *modules):
    """The pauses that these modules make between attempts, which are then not really made."""
    pauses = []
    for module in modules:
        monkeypatch.setattr(f"{module}.time", SimpleNamespace(sleep=pauses.append, time=time.time))
    return pauses


class Server(ThreadingHTTPServer):
    request_queue_size = 64
    most = None  # bytes that one reply to a range may hold


@contextmanager
def serving(handler, **settings):
    with Server(("127.0.0.1", 0), handler) as server:
        vars(server).update(url=f"http://127.0.0.1:{server.server_port}", requests=[], fault=lambda _: None, **settings)
        thread = threading.Thread(target=partial(server.serve_forever, 0.01))
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()
