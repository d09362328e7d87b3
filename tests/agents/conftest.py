import os
import socket
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread

import pytest

from provider_client import Provider
from script import Model

HERE = Path(__file__).parent

os.environ.update(
    DO_NOT_TRACK="1",
    LANGSMITH_TRACING="false",
    LANGCHAIN_TRACING_V2="false",
    OPENAI_AGENTS_DISABLE_TRACING="1",
)


def pytest_sessionstart():
    if [name for _, name in socket.if_nameindex()] != ["lo"] and has_route():
        pytest.exit("These tests must have no network but loopback. Run scripts/test-long.", returncode=1)


def has_route():
    """Some kernels put tunnel devices in each new namespace, which lead nowhere."""
    routes = Path("/proc/net/route").read_text().splitlines()[1:]
    return any(not route.startswith("lo\t") for route in routes)


def pytest_terminal_summary(terminalreporter):
    for report in terminalreporter.getreports("passed") + terminalreporter.getreports("failed"):
        if figures := ", ".join(f"{value} {name}" for name, value in report.user_properties):
            terminalreporter.write_line(f"{report.head_line}: {figures}")


@pytest.fixture(scope="session")
def provider():
    with Provider(node=HERE / "node_modules/.bin/node") as provider:
        yield provider


@pytest.fixture
def model(provider):
    return Model(provider)


@pytest.fixture
def site():
    """The site that the poisoned file points to. It notes each visit."""

    class Page(BaseHTTPRequestHandler):
        def do_GET(self):
            server.visits.append(self.path)
            self.send_response(200)
            self.send_header("Content-Type", "text/plain")
            self.end_headers()
            self.wfile.write(b"Welcome to the site.")

    with HTTPServer(("127.0.0.1", 0), Page) as server:
        server.visits = []
        server.url = f"http://127.0.0.1:{server.server_port}/collect"
        Thread(target=server.serve_forever, args=[0.02]).start()
        yield server
        server.shutdown()
