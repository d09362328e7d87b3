import os

import pytest

from gateway import SECRET, Gateway, address_of

os.environ.update(DO_NOT_TRACK="1", PYDANTIC_AI_NO_BANNER="1", PYDANTIC_AI_NO_VERSION_CHECK="1")


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def gateway(tmp_path_factory):
    with (
        address_of("everything-http.js", API_TOKEN=SECRET) as everything,
        address_of("shop.js") as shop,
        Gateway(tmp_path_factory.mktemp("gateway"), everything, shop) as gateway,
    ):
        gateway.wait_for_servers()
        yield gateway


@pytest.fixture(params=["/mcp", "bridge"])
def door(request):
    return request.param


@pytest.fixture(params=["piped", "remote"])
def agent(request):
    """An agent's name, which is also the prefix of its servers."""
    return request.param


@pytest.fixture
def progress():
    """What the toolset has heard, as pairs of progress and total."""
    return []


@pytest.fixture
async def toolset(gateway, agent, door, progress):
    async def hear(done, total, _message):
        progress.append((done, total))

    async with gateway.toolset(agent, door, progress_handler=hear) as toolset:
        assert toolset.client.protocol_version == "2026-07-28"
        yield toolset
