"""Loopback S3 and HTTP servers that count the bytes they send."""

import contextlib
import email.utils
import http.server
import logging
import threading

from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server


@contextlib.contextmanager
def serve_in_thread(server):
    thread = threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True)
    thread.start()
    try:
        yield "http://{}:{}".format(*server.server_address)
    finally:
        server.shutdown()
        server.server_close()


class S3Server:
    """A moto server. `downloads` has the size of each object response, and `sent` their sum."""

    def __init__(self):
        self.application, self.downloads = DomainDispatcherApplication(create_backend_app), []
        logging.getLogger("werkzeug").setLevel(logging.ERROR)

    @property
    def sent(self):
        return sum(self.downloads)

    def __call__(self, environ, start_response):
        body = b"".join(self.application(environ, start_response))
        if environ["REQUEST_METHOD"] == "GET" and not environ["QUERY_STRING"]:
            self.downloads.append(len(body))
        return [body]

    @contextlib.contextmanager
    def run(self):
        with serve_in_thread(make_server("127.0.0.1", 0, self, threaded=True)) as self.url:
            self.options = {"endpoint_url": self.url, "key": "key", "secret": "very-secret"}
            yield self


class HttpServer:
    """Serves `content` at any path except /missing. Attributes enable server faults."""

    def __init__(self):
        self.content, self.modified = b"", 10**9
        self.has_ranges = self.has_content_length = True
        self.failing_requests, self.requests, self.sent = set(), [], 0

    def respond(self, handler):
        self.requests.append(handler.headers)
        status, body = 200, self.content
        if len(self.requests) in self.failing_requests or handler.path.startswith("/missing"):
            status, body = 404 if handler.path.startswith("/missing") else 503, b""
        elif self.has_ranges and (byte_range := handler.headers["Range"]):
            first, last = map(int, byte_range.removeprefix("bytes=").split("-"))
            status, body = 206, body[first : last + 1]
        handler.send_response(status)
        handler.send_header("Last-Modified", email.utils.formatdate(self.modified, usegmt=True))
        if self.has_content_length:
            handler.send_header("Content-Length", len(body))
        handler.end_headers()
        with contextlib.suppress(ConnectionError):
            self.sent += handler.wfile.write(body if handler.command == "GET" else b"")

    @contextlib.contextmanager
    def run(self):
        methods = dict.fromkeys(("do_GET", "do_HEAD"), lambda handler: self.respond(handler))
        methods["log_message"] = lambda *_: None
        handler = type("Handler", (http.server.BaseHTTPRequestHandler,), methods)
        with serve_in_thread(
            http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler)
        ) as self.url:
            yield self
