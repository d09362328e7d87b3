"""Starts the real `wardkey` binary for the Python tests. README.md has an overview."""

import inspect
import json
import os
import re
import secrets
import string
import subprocess
import time
from pathlib import Path

import anyio
import httpx2
import pytest

REPOSITORY = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("WARDKEY_BIN") or REPOSITORY / "target/debug/wardkey").resolve()
NODE = REPOSITORY / "node_modules/.bin/node"
PATIENCE_SECONDS = 60
POLL_SECONDS = 0.02
# The address ends with a quote when the log is JSON.
LISTENING = re.compile(r'listening on http://([\d.]+:\d+)[\n"]')


def eventually(look, seconds=PATIENCE_SECONDS):
    """Polls until `look` returns a truthy value, and returns that value."""
    deadline = time.monotonic() + seconds
    while not (found := look()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(POLL_SECONDS)
    return found


async def eventually_async(look, seconds=PATIENCE_SECONDS):
    """Like `eventually`, but lets other tasks run meanwhile. `look` may be an async function."""
    with anyio.fail_after(seconds):
        while True:
            found = look()
            if inspect.isawaitable(found):
                found = await found
            if found:
                return found
            await anyio.sleep(POLL_SECONDS)


def read_config(path, **values):
    """Reads a config file, and replaces each `$NAME` that is among `values`."""
    return string.Template(path.read_text()).safe_substitute(values)


def read_admin_key(folder):
    return (folder / "wardkey-data/admin.key").read_text().strip()


def require_binary():
    if not BINARY.is_file():
        pytest.exit(f"No binary at {BINARY}. Run `cargo build`, or set WARDKEY_BIN.", returncode=1)


def run_wardkey(folder, *words, environment=None, timeout=PATIENCE_SECONDS):
    """Runs a `wardkey` command to its end. The command sees only the given environment."""
    require_binary()
    return subprocess.run(
        [BINARY, *words], cwd=folder, env=environment or {}, capture_output=True, text=True, timeout=timeout
    )


class Process:
    """A `wardkey` command that listens, such as `serve` or `witness`. Its output goes to a file in `folder`.

    `environment` is added to that of the tests, or replaces it if `inherit` is false.
    `wrapper` is a command that runs the binary, such as `prlimit` with its options.
    """

    def __init__(self, folder, *words, environment=None, inherit=True, wrapper=()):
        self.folder = folder
        self.command = [*wrapper, BINARY, *words]
        self.environment = (dict(os.environ) if inherit else {}) | (environment or {})
        self.log_file = folder / f"log-{secrets.token_hex(12)}"
        self.listen_on = "127.0.0.1:0"
        self.address = None
        self.process = None

    def spawn(self):
        require_binary()
        command = [*self.command, "--listen", self.listen_on]
        with self.log_file.open("w") as log:
            self.process = subprocess.Popen(
                command, cwd=self.folder, env=self.environment, stdout=log, stderr=log
            )
        return self

    def wait_until_listening(self):
        def find_address():
            assert self.process.poll() is None, self.log()
            return LISTENING.search(self.log())

        try:
            self.address = eventually(find_address)[1]
        except BaseException:
            self.kill()
            raise
        return self

    def start(self):
        return self.spawn().wait_until_listening()

    def log(self):
        return self.log_file.read_text()

    def kill(self):
        """Ends the process as a crash would. Forgets its address, since another program may get the port."""
        self.address = None
        if self.process:
            self.process.kill()
            self.process.wait()


class Server(Process):
    """`wardkey serve` for the length of a `with` block. `config` is the text of its wardkey.toml.

    After `kill()`, `start()` brings the server back with the same data and URL.
    `http` is a client with the admin's key. `agent` names the agent whose actions `actions()` lists.
    """

    def __init__(self, folder, config, environment=None, inherit=True):
        super().__init__(folder, "serve", environment=environment, inherit=inherit)
        self.config_file = folder / "wardkey.toml"
        self.config_file.write_text(config)
        self.agent_keys = {}

    def __enter__(self):
        self.start()
        self.listen_on = self.address
        self.url = f"http://{self.address}"
        try:
            self.admin_key = read_admin_key(self.folder)
            self.http = httpx2.Client(
                base_url=self.url,
                headers={"Authorization": f"Bearer {self.admin_key}"},
                trust_env=False,
                timeout=PATIENCE_SECONDS,
            )
            self.reviewer_key = self.new_key("desk", "reviewer")
            self.new_agent()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_):
        self.kill()
        self.http.close()

    def get(self, path, **query):
        return self.http.get(path, params=query).raise_for_status().json()

    def post(self, path, **body):
        return self.http.post(path, json=body).raise_for_status().json()

    def run(self, *words):
        """Runs a `wardkey` command in the server's folder, as its admin."""
        environment = {"WARDKEY_URL": self.url, "WARDKEY_KEY": self.admin_key}
        return run_wardkey(self.folder, *words, environment=environment)

    def new_key(self, name, role):
        return self.post("/v1/keys", name=name, role=role)["key"]

    def key_of(self, agent):
        """The agent's key, which is made on first use."""
        if agent not in self.agent_keys:
            self.agent_keys[agent] = self.new_key(agent, "agent")
        return self.agent_keys[agent]

    def use_agent(self, agent):
        self.agent = agent
        self.agent_key = self.key_of(agent)

    def new_agent(self):
        self.use_agent(f"agent-{secrets.token_hex(6)}")

    def list_actions(self, **query):
        """The current agent's actions, oldest first and without their calls."""
        return self.get("/v1/actions", agent=self.agent, limit=500, **query)["actions"][::-1]

    def actions(self, **query):
        """The current agent's actions with their calls, oldest first."""
        return [self.get(f"/v1/actions/{action['id']}") for action in self.list_actions(**query)]

    def states(self):
        return [action["state"] for action in self.actions()]

    def review(self, action, decision):
        """Approves or rejects a held action, as the reviewer `desk`."""
        self.http.post(
            f"/v1/actions/{action['id']}/review",
            json={"decision": decision, "digest": action["digest"]},
            headers={"Authorization": f"Bearer {self.reviewer_key}"},
        ).raise_for_status()

    def review_pending(self, decision):
        """Decides each held action of the current agent. There must be at least one."""
        pending = [action for action in self.actions() if action["state"] == "pending"]
        assert pending
        for action in pending:
            self.review(action, decision)

    def events(self, event_type):
        """The whole ledger's events of one type."""
        lines = self.http.get("/v1/export").raise_for_status().text.splitlines()
        events = [json.loads(line).get("event", {}) for line in lines]
        return [event for event in events if event.get("event_type") == event_type]

    def save_public_key(self):
        """Writes the server's public key to key.pem in its folder."""
        (self.folder / "key.pem").write_bytes(self.http.get("/v1/public-key.pem").content)
