import os

import httpx2
import pytest

from clients import CLIENTS, FRAMEWORKS
from gateway import Gateway
from provider_client import Provider

os.environ.update(
    DO_NOT_TRACK="1",
    PYDANTIC_AI_NO_BANNER="1",
    PYDANTIC_AI_NO_VERSION_CHECK="1",
)


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(params=CLIENTS, ids=str)
def client(request):
    return request.param


@pytest.fixture(params=FRAMEWORKS, ids=str)
def framework(request):
    return request.param


@pytest.fixture(scope="session")
async def http():
    """One pool for all the SDKs, since each new one would load the root certificates."""
    async with httpx2.AsyncClient(trust_env=False, timeout=60) as http:
        yield http


@pytest.fixture(scope="session")
def provider():
    with Provider() as provider:
        yield provider


@pytest.fixture(scope="session")
def gateway(tmp_path_factory, provider, http):
    """A gateway that waits for a reviewer."""
    with Gateway(tmp_path_factory.mktemp("gateway"), provider, http, hold_seconds=25) as gateway:
        yield gateway


@pytest.fixture(scope="session")
def hasty_gateway(tmp_path_factory, provider, http):
    """A gateway that does not."""
    with Gateway(tmp_path_factory.mktemp("hasty"), provider, http, hold_seconds=0) as gateway:
        yield gateway
