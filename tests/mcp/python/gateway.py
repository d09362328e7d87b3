"""The real server, in front of all the MCP servers."""

import secrets
import subprocess
from contextlib import contextmanager
from pathlib import Path

from fastmcp.client.transports import StdioTransport
from pydantic_ai.mcp import MCPToolset

from launcher import BINARY, NODE, REPOSITORY, Server, eventually, read_config

HOME = Path(__file__).resolve().parents[1]
MODULES = (REPOSITORY / "node_modules").resolve()
SECRET = f"secret-{secrets.token_hex(16)}"


@contextmanager
def address_of(script, **environment):
    command, pipe = [NODE, HOME / "servers" / script], subprocess.PIPE
    with subprocess.Popen(command, env=environment, stdin=pipe, stdout=pipe, text=True) as process:
        yield process.stdout.readline().strip()


class Gateway(Server):
    def __init__(self, folder, everything, shop):
        self.files_folder = folder / "files"
        self.files_folder.mkdir()
        config = read_config(
            HOME / "wardkey.toml",
            EVERYTHING=everything,
            SHOP=shop,
            SERVERS=HOME / "servers",
            MODULES=MODULES,
            NODE=NODE.resolve(),
            FOLDER=self.files_folder,
            HOLD_SECONDS=0,
        )
        super().__init__(folder, config, {"INTEROP_SECRET": SECRET})

    def wait_for_servers(self):
        def are_all_up():
            servers = self.get("/v1/tools")["servers"]
            assert not [server for server in servers if "cause" in server]
            return all(server["tools"] for server in servers)

        eventually(are_all_up)

    def toolset(self, agent, door, **options):
        """Pydantic AI's client, with a new key of that agent, which has a session of its own."""
        self.agent, key = agent, self.new_key(agent, "agent")
        self.earlier = {action["id"] for action in self.list_actions()}
        if door == "/mcp":
            return MCPToolset(f"{self.url}/mcp", headers={"authorization": f"Bearer {key}"}, **options)
        environment = {"WARDKEY_URL": self.url, "WARDKEY_KEY": key}
        return MCPToolset(StdioTransport(str(BINARY), ["mcp"], environment, keep_alive=False), **options)

    def actions(self):
        """Those of the newest toolset with their calls, oldest first."""
        ids = [action["id"] for action in self.list_actions() if action["id"] not in self.earlier]
        return [self.get(f"/v1/actions/{each}") for each in ids]

    def new_file(self, text):
        path = self.files_folder / f"{secrets.token_hex(8)}.txt"
        path.write_text(text)
        return path
