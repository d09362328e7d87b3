import os
from collections.abc import AsyncIterator, Iterator

import httpx2
import pytest

from office import Office
from provider_client import Provider, Script
from relay import Relay
from script import Shop
from server import Server
from stage import Stage, staged_server
from wardkey_client import _http
from wardkey_pydantic_ai import Gateway

os.environ["PYDANTIC_AI_NO_BANNER"] = "1"
os.environ["PYDANTIC_AI_NO_VERSION_CHECK"] = "1"


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def shared_server(tmp_path_factory) -> Iterator[Server]:
    with Server(tmp_path_factory.mktemp("server")) as server:
        yield server


@pytest.fixture(autouse=True)
def server(shared_server, monkeypatch) -> Server:
    """The real server, and in the environment the key of an agent that only this test uses."""
    shared_server.new_agent()
    monkeypatch.setenv("WARDKEY_URL", shared_server.url)
    monkeypatch.setenv("WARDKEY_KEY", shared_server.agent_key)
    return shared_server


@pytest.fixture
def relay(server, monkeypatch) -> Iterator[Relay]:
    """A bad network between the agent and the server."""
    monkeypatch.setattr(_http, "RETRY_PAUSES", (0, 0, 0))
    with Relay(server.url) as relay:
        monkeypatch.setenv("WARDKEY_URL", relay.url)
        yield relay


@pytest.fixture(scope="session")
def provider() -> Iterator[Provider]:
    with Provider() as provider:
        yield provider


@pytest.fixture(scope="session")
def processing_server(tmp_path_factory, provider) -> Iterator[Server]:
    with staged_server(tmp_path_factory.mktemp("processing"), provider) as server:
        yield server


@pytest.fixture
async def stage(server, processing_server, provider, monkeypatch) -> AsyncIterator[Stage]:
    """A server with upstreams and pipelines, in place of the plain one."""
    async with httpx2.AsyncClient(trust_env=False) as http:
        yield Stage(processing_server, provider, http, monkeypatch)


@pytest.fixture(scope="session")
def office_server(tmp_path_factory, provider) -> Iterator[Server]:
    with staged_server(tmp_path_factory.mktemp("office"), provider, "containment.toml") as server:
        yield server


@pytest.fixture
async def front(server, office_server, provider, monkeypatch) -> AsyncIterator[Stage]:
    """The server with the office's policy, in place of the plain one."""
    async with httpx2.AsyncClient(trust_env=False) as http:
        yield Stage(office_server, provider, http, monkeypatch)


@pytest.fixture
def office(front) -> Office:
    return Office()


@pytest.fixture
def wire(front, monkeypatch) -> Iterator[Relay]:
    """A relay to the office's server."""
    monkeypatch.setattr(_http, "RETRY_PAUSES", (0, 0, 0))
    with Relay(front.server.url) as relay:
        monkeypatch.setenv("WARDKEY_URL", relay.url)
        yield relay


@pytest.fixture
def through(office, front):
    """Makes an office's agent whose model passes the gateway."""

    def build(*replies, protocol="chat", capabilities=None, **settings):
        return office.agent(
            model=front.gateway_model(protocol),
            instructions=f"Follow {Script(front.provider, replies).id}.",
            capabilities=[Gateway()] if capabilities is None else capabilities,
            **settings,
        )

    return build


@pytest.fixture
def shop() -> Shop:
    return Shop()
