import os
import subprocess
from pathlib import Path

import httpx2
import pytest

from clients import CLIENTS, FRAMEWORKS
from gateway import Gateway

MATRIX = Path(__file__).parents[1]
NODE = MATRIX.parents[1] / "node_modules/.bin/node"

os.environ.update(
    MATRIX_PROVIDER_KEY="provider-key",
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
    """A client of the scripted provider's control routes."""
    command = [NODE, MATRIX / "provider/main.js"]
    with (
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process,
        httpx2.Client(base_url=process.stdout.readline().strip(), trust_env=False) as control,
    ):
        yield control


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
