import shutil
import sys
from pathlib import Path

import pytest

from driver import Chat, Host
from launcher import NODE, Server
from provider_client import Provider

HERE = Path(__file__).resolve().parent
HOSTS = {
    "mastra": "mastra_host.ts",
    "pydantic_ai": "pydantic_ai_host.py",
    "langchain": "langchain_host.py",
    "openai_agents": "openai_agents_host.py",
    "vercel_ai": "vercel_ai_host.ts",
}
VERSIONS = pytest.StashKey[dict]()


def pytest_addoption(parser):
    parser.addoption(
        "--project",
        type=Path,
        help="run the hosts in this folder, with its .venv and node_modules instead of the checkout's",
    )


def pytest_terminal_summary(terminalreporter, config):
    for framework, version in config.stash.get(VERSIONS, {}).items():
        terminalreporter.write_line(f"Ran on {framework} {version}")


@pytest.fixture(scope="session")
def provider():
    with Provider() as provider:
        yield provider


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server"), (HERE / "wardkey.toml").read_text()) as server:
        yield server


@pytest.fixture(scope="session", params=HOSTS)
def hosts(request, server, provider, tmp_path_factory):
    """Two processes of one framework's host, which share their state."""
    sources, python = HERE / "hosts", sys.executable
    if project := request.config.getoption("project"):
        # Node looks for packages from the folder of the file that imports them.
        sources = shutil.copytree(sources, project.resolve() / "hosts", dirs_exist_ok=True)
        python = project.resolve() / ".venv/bin/python"
    file = sources / HOSTS[request.param]
    command = [python if file.suffix == ".py" else NODE, file]
    folder = tmp_path_factory.mktemp(request.param)
    (folder / "runs.jsonl").touch()
    server.new_agent()
    pair = [Host(command, folder, server, provider) for _ in range(2)]
    request.config.stash.setdefault(VERSIONS, {})[request.param] = pair[0].start().version
    yield pair
    for host in pair:
        host.kill()


@pytest.fixture
def chat(hosts, server, provider):
    chat = Chat(hosts[0], server, provider)
    yield chat
    assert chat.script.seen("refusals") == [], "The provider refused a request."
