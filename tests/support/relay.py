"""A loopback relay to the real server that can misbehave."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2


class Relay(ThreadingHTTPServer):
    """`fault(request)` may answer or drop a request itself, and then returns True."""

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), Request)
        self.upstream = httpx2.Client(base_url=upstream, trust_env=False, timeout=70)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        self.fault = lambda request: False
        self.closing = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01]).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()
        self.upstream.close()

    def bodies(self, suffix):
        return [json.loads(request.body) for request in self.requests if request.path.endswith(suffix)]

    def always(self, status, body=b"", **headers):
        self.fault = lambda request: request.answer(status, body, **headers)

    def cut(self, suffix):
        self.fault = lambda request: request.path.endswith(suffix)


class Request(BaseHTTPRequestHandler):
    def relay(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(self)
        with suppress(ConnectionError):
            if not self.server.fault(self):
                answer = self.forward()
                self.answer(answer.status_code, answer.content)

    do_GET = do_POST = relay  # noqa: N815

    def forward(self):
        headers = {name: self.headers[name] for name in ("Authorization", "Content-Type")}
        return self.server.upstream.request(self.command, self.path, content=self.body, headers=headers)

    def answer(self, status, body, **headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)
        return True

    def log_message(self, *_):
        pass
