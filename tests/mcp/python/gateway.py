"""The real server, in front of all the MCP servers."""

import secrets
import string
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import anyio
from fastmcp.client.transports import StdioTransport
from pydantic_ai.mcp import MCPToolset

from server import BINARY, Server

HOME = Path(__file__).resolve().parents[1]
MODULES = (HOME.parents[1] / "node_modules").resolve()
NODE = (MODULES / ".bin/node").resolve()
SECRET = f"secret-{secrets.token_hex(16)}"


async def eventually(look):
    """Polls until `look` gives something, and gives that."""
    with anyio.fail_after(20):
        while True:
            if found := await look():
                return found
            await anyio.sleep(0.025)


@contextmanager
def address_of(script, **environment):
    command, pipe = [NODE, HOME / "servers" / script], subprocess.PIPE
    with subprocess.Popen(command, env=environment, stdin=pipe, stdout=pipe, text=True) as process:
        yield process.stdout.readline().strip()


class Gateway(Server):
    def __init__(self, directory, everything, shop):
        self.folder = directory / "folder"
        self.folder.mkdir()
        config = string.Template((HOME / "wardkey.toml").read_text()).substitute(
            EVERYTHING=everything,
            SHOP=shop,
            SERVERS=HOME / "servers",
            MODULES=MODULES,
            NODE=NODE,
            FOLDER=self.folder,
            HOLD_SECONDS=0,
        )
        (directory / "wardkey.toml").write_text(config)
        super().__init__(directory, directory / "wardkey.toml", {"INTEROP_SECRET": SECRET})

    def wait_for_servers(self):
        for _ in range(1000):
            servers = self.http.get("/v1/tools").raise_for_status().json()["servers"]
            assert not [server for server in servers if "cause" in server]
            if all(server["tools"] for server in servers):
                return
            time.sleep(0.025)
        raise TimeoutError(f"Not all are up: {servers}")

    def toolset(self, agent, door, **options):
        """Pydantic AI's client, with a new key of that agent, which has a session of its own."""
        self.agent, key = agent, self.key(agent, "agent")
        self.earlier = {action["id"] for action in self.latest()}
        if door == "/mcp":
            return MCPToolset(f"{self.url}/mcp", headers={"authorization": f"Bearer {key}"}, **options)
        environment = {"WARDKEY_URL": self.url, "WARDKEY_KEY": key}
        return MCPToolset(StdioTransport(str(BINARY), ["mcp"], environment, keep_alive=False), **options)

    def latest(self):
        query = {"agent": self.agent, "limit": 20}
        return self.http.get("/v1/actions", params=query).raise_for_status().json()["actions"]

    def actions(self):
        """Those of the newest toolset with their calls, oldest first."""
        ids = [action["id"] for action in reversed(self.latest()) if action["id"] not in self.earlier]
        return [self.http.get(f"/v1/actions/{each}").raise_for_status().json() for each in ids]

    def new_file(self, text):
        path = self.folder / f"{secrets.token_hex(8)}.txt"
        path.write_text(text)
        return path
