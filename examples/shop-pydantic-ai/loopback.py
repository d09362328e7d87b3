"""A small HTTP server on a free loopback port, for the stand-ins of this example."""

import json
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

Respond = Callable[[bytes, dict[str, str]], tuple[int, object]]
"""From a request's body and headers to a status and a JSON answer."""


@contextmanager
def serving(respond: Respond) -> Iterator[str]:
    """Answer every POST with `respond`, and yield the server's URL."""

    class Handler(BaseHTTPRequestHandler):
        def handle(self) -> None:
            # When one of two parallel judges blocks, Wardkey hangs up on the other.
            with suppress(ConnectionError):
                super().handle()

        def do_POST(self) -> None:
            length = int(self.headers["Content-Length"])
            request = self.rfile.read(length)
            if len(request) < length:
                return
            status, answer = respond(request, dict(self.headers))
            body = json.dumps(answer).encode()
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
