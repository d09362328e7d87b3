"""Runs the real Wardkey binary."""

import json
import os
import secrets
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import httpx2
import pytest

from wardkey_pydantic_ai import Client

POLICY = Path(__file__).with_name("policy.toml")
REPOSITORY = Path(__file__).parents[3]
NODE = str(REPOSITORY / "node_modules/.bin/node")
DESK = str(REPOSITORY / "adapters/mastra/test/support/mcp-server.js")
BINARY = Path(os.environ.get("WARDKEY_BIN") or REPOSITORY / "target/debug/wardkey").resolve()


class Server:
    def __init__(self, directory, policy=POLICY, environment=None):
        self.directory = directory
        self.policy = policy
        self.environment = os.environ | (environment or {})
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.address = f"127.0.0.1:{free.getsockname()[1]}"
        self.url = f"http://{self.address}"

    def __enter__(self):
        if not BINARY.is_file():
            pytest.exit(f"No server at {BINARY}. Run `cargo build`, or set WARDKEY_BIN.", returncode=1)
        self.http = httpx2.Client(base_url=self.url, trust_env=False)
        self.start()
        self.http.headers["Authorization"] = (
            f"Bearer {(self.directory / 'data/admin.key').read_text().strip()}"
        )
        self.reviewer = Client(self.url, self.key("desk", "reviewer"))
        self.observer = Client(self.url, self.key("webhook", "observer"))
        self.new_agent()
        return self

    def __exit__(self, *_):
        self.kill()
        self.http.close()

    def start(self):
        options = ["--config", self.policy, "--data", self.directory / "data", "--listen", self.address]
        self.process = subprocess.Popen([BINARY, "serve", *options], env=self.environment)
        for _ in range(1000):
            with suppress(httpx2.TransportError):
                if self.http.get("/healthz").is_success:
                    return
            assert self.process.poll() is None, "the server exited"
            time.sleep(0.02)
        self.kill()
        pytest.fail("the server did not become ready")

    def kill(self):
        self.process.kill()
        self.process.wait()

    def key(self, name, role):
        return self.post("/v1/keys", name=name, role=role)["key"]

    def new_agent(self):
        self.agent = f"agent-{secrets.token_hex(6)}"
        self.agent_key = self.key(self.agent, "agent")

    def events(self, kind):
        """The whole ledger's events of one type."""
        lines = self.http.get("/v1/export").raise_for_status().text.splitlines()
        events = (json.loads(line).get("event", {}) for line in lines)
        return [event for event in events if event.get("event_type") == kind]

    def post(self, path, **body):
        return self.http.post(path, json=body).raise_for_status().json()

    def actions(self):
        """The current agent's actions with their calls, oldest first."""
        listed = self.http.get("/v1/actions", params={"agent": self.agent}).raise_for_status().json()
        return [self.http.get(f"/v1/actions/{each['id']}").json() for each in reversed(listed["actions"])]

    def states(self):
        return [action["state"] for action in self.actions()]

    async def approve(self, action):
        await self.reviewer.review(action.id, "approve", digest=action.digest)

    async def decide_pending(self, decision, **fields):
        pending = [action for action in self.actions() if action["state"] == "pending"]
        assert pending
        for action in pending:
            await self.reviewer.review(action["id"], decision, digest=action["digest"], **fields)

    def verify(self, bundle):
        (self.directory / "bundle.zip").write_bytes(bundle)
        (self.directory / "key.pem").write_bytes(self.http.get("/v1/public-key.pem").content)
        command = [BINARY, "verify", "bundle.zip", "--key", "key.pem"]
        return subprocess.run(command, cwd=self.directory, capture_output=True, text=True)
