import os
from pathlib import Path

import pytest

from launcher import Server

os.environ.update(LANGSMITH_TRACING="false", LANGCHAIN_TRACING_V2="false")


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def running_server(tmp_path_factory):
    policy = Path(__file__).with_name("wardkey.toml").read_text()
    with Server(tmp_path_factory.mktemp("server"), policy) as server:
        yield server


@pytest.fixture(autouse=True)
def server(running_server, monkeypatch):
    """The server, and an agent key for this test alone."""
    running_server.new_agent()
    monkeypatch.setenv("WARDKEY_URL", running_server.url)
    monkeypatch.setenv("WARDKEY_KEY", running_server.agent_key)
    return running_server
