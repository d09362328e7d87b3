"""The real server, with a reviewer and an observer who use the adapter's own client."""

from pathlib import Path

import launcher
from launcher import REPOSITORY, run_wardkey
from wardkey_pydantic_ai import Client

POLICY = Path(__file__).with_name("policy.toml").read_text()
NODE = str(launcher.NODE)
DESK = str(REPOSITORY / "adapters/mastra/test/support/mcp-server.js")


class Server(launcher.Server):
    def __init__(self, folder, config=POLICY, environment=None):
        super().__init__(folder, config, environment)

    def __enter__(self):
        super().__enter__()
        self.reviewer = Client(self.url, self.reviewer_key)
        self.observer = Client(self.url, self.new_key("webhook", "observer"))
        return self

    async def approve(self, action):
        await self.reviewer.review(action.id, "approve", digest=action.digest)

    async def decide_pending(self, decision, **fields):
        pending = [action for action in self.actions() if action["state"] == "pending"]
        assert pending
        for action in pending:
            await self.reviewer.review(action["id"], decision, digest=action["digest"], **fields)

    def waiting(self):
        """For each of the agent's actions, whether a client is waiting for its review."""
        return [action.get("waiting", False) for action in self.actions()]

    def verify(self, bundle):
        (self.folder / "bundle.zip").write_bytes(bundle)
        self.save_public_key()
        return run_wardkey(self.folder, "verify", "bundle.zip", "--key", "key.pem")
