import json
from pathlib import Path

import pytest

from launcher import Server
from relay import Relay
from wardkey_client import _http

TABLE = json.loads((Path(__file__).parents[2] / "cases.json").read_text())


def pytest_generate_tests(metafunc):
    if "case" in metafunc.fixturenames:
        metafunc.parametrize("case", TABLE["cases"], ids=lambda case: case["name"])


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def shared_server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server"), "\n".join(TABLE["policy"])) as server:
        yield server


@pytest.fixture(autouse=True)
def server(shared_server, monkeypatch):
    """The real server, and in the environment the key of an agent that only this test uses."""
    shared_server.new_agent()
    monkeypatch.setenv("WARDKEY_URL", shared_server.url)
    monkeypatch.setenv("WARDKEY_KEY", shared_server.agent_key)
    return shared_server


@pytest.fixture
def relay(server, monkeypatch):
    """A bad network between the client and the server."""
    monkeypatch.setattr(_http, "RETRY_PAUSES", (0, 0, 0))
    with Relay(server.url) as relay:
        monkeypatch.setenv("WARDKEY_URL", relay.url)
        yield relay
