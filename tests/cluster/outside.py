"""A loopback server that stands for the world outside Wardkey, and answers with the test's own bytes."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Outside(ThreadingHTTPServer):
    """A tool's API, an MCP server, a webhook's receiver, or a model whose exact bytes matter.

    `routes` maps a path to a function from a request's body to a content type and pieces of bytes.
    Any other request is added to `requests`, and gets the text or JSON that `answer` yields, as `kind`.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.routes = {}
        self.requests = []
        self.kind = "application/json"
        self.answer = lambda: [{}]

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def encoded_answer(self):
        for piece in self.answer():
            yield piece.encode() if isinstance(piece, str) else json.dumps(piece).encode()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        if self.path in self.server.routes:
            kind, pieces = self.server.routes[self.path](body)
        else:
            self.server.requests.append((self.path, self.headers, body))
            kind, pieces = self.server.kind, self.server.encoded_answer()
        self.send_response(200)
        self.send_header("content-type", kind)
        self.end_headers()
        with suppress(ConnectionError):
            self.wfile.writelines(pieces)

    def log_message(self, *_):
        pass
