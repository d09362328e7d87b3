import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from nodes import POLICY, Cluster
from postgres import Postgres


@pytest.fixture(scope="session")
def postgres():
    """One that no test harms."""
    with Postgres() as postgres:
        yield postgres.start()


@pytest.fixture
def own_postgres():
    """One that is not started yet."""
    with Postgres() as postgres:
        yield postgres


@pytest.fixture
def cluster(tmp_path_factory):
    """Makes clusters, and stops them afterward."""
    made = []

    def make(database, config=POLICY):
        made.append(Cluster(tmp_path_factory.mktemp("cluster"), database, config))
        return made[-1]

    yield make
    for own in made:
        own.stop()


@pytest.fixture(params=["sqlite", "postgres"])
def new_database(request):
    return request.getfixturevalue("postgres").new_database if request.param == "postgres" else lambda: None


class Outside(BaseHTTPRequestHandler):
    """A provider, a tool's API or a webhook's receiver. It answers what the server's `answer` yields."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        self.server.requests.append((self.path, self.headers, body))
        self.send_response(200)
        self.send_header("content-type", self.server.kind)
        self.end_headers()
        for piece in self.server.answer():
            self.wfile.write(piece.encode() if isinstance(piece, str) else json.dumps(piece).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def outside():
    with ThreadingHTTPServer(("127.0.0.1", 0), Outside) as server:
        server.requests, server.kind, server.answer = [], "application/json", lambda: [{}]
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
