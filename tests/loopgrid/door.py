"""The real server with LoopGrid's API on, and a workspace in it."""

import json
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest
from loopgrid import LoopGrid

from launcher import Server

RULE = {"type": "amount_threshold", "field": "amount", "auto_approve_max": 20, "hard_limit": 100}
ALLOWED, HELD, BLOCKED = 15, 50, 150
MODES = ["full", "redacted", "proof_only"]


@contextmanager
def refused(status, code=None):
    with pytest.raises(httpx.HTTPStatusError) as raised:
        yield
    response = raised.value.response
    assert response.status_code == status, response.text
    assert code is None or response.json()["detail"]["code"] == code


def config_with(settings):
    return f"[tools.refund]\n[loopgrid]\n{settings}"


class Door(Server):
    def __init__(self, folder, settings=""):
        super().__init__(folder, config_with(f"enabled = true\n{settings}"))

    def configure(self, settings):
        self.config_file.write_text(config_with(settings))

    def run(self, *words):
        """Runs a command that may read the server's public key from key.pem."""
        self.save_public_key()
        return super().run(*words)

    def report(self, bundle):
        """What `wardkey verify` says of a bundle, which it and `loopgrid-verify` must both accept."""
        (self.folder / "bundle.zip").write_bytes(bundle)
        flags = ["bundle.zip", "--trusted-public-key", "key.pem"]
        ours = self.run("verify", *flags, "--json")
        for ran in (ours, loopgrid_verify(self.folder, *flags)):
            assert ran.returncode == 0, ran.stdout + ran.stderr
        return json.loads(ours.stdout)


def loopgrid_verify(directory, *flags):
    command = [Path(sys.executable).with_name("loopgrid-verify"), *flags]
    return subprocess.run(command, cwd=directory, capture_output=True, text=True)


class Sdk(LoopGrid):
    """The SDK on a kept connection. By itself it loads the system's certificates anew for each request."""

    http = httpx.Client(trust_env=False, timeout=60)

    def _request(self, method, path, **options):
        answer = self.send(method, path, **options).raise_for_status()
        return answer.json() if "json" in answer.headers["content-type"] else answer.content

    def send(self, method, path, **options):
        return self.http.request(method, self.base_url + path, headers=self._headers(), **options)


class Shop:
    """A workspace with the policy `refunds`, an agent's client and an admin's."""

    def __init__(self, door, workspace=None, **profile):
        self.door = door
        self.id = workspace or door.post("/api/v1/workspaces", name="Shop", **profile)["workspace_id"]
        self.path = f"/api/v1/workspaces/{self.id}"
        self.agent, self.admin = self.client("ingest", "read"), self.client("admin")
        self.register("1", RULE)

    def client(self, *scopes):
        return Sdk(self.door.url, self.door.post(f"{self.path}/keys", scopes=scopes)["api_key"], self.id)

    def register(self, version, rule):
        policy = {"policy_id": "refunds", "name": "Refunds", "version": version, "rule": rule}
        return self.admin._request("POST", f"{self.path}/policies", json=policy)

    def record(self, amount, **fields):
        action = {"tool": "refund", "amount": amount}
        fields = {"decision_type": "refund", "agent": {"id": "support"}, "proposed_action": action} | fields
        return self.agent.record_decision(**fields)["decision_id"]

    def verdict(self, amount):
        return self.agent.evaluate_policy("refunds", {"tool": "refund", "amount": amount})

    def judged(self, amount, **fields):
        decision = self.record(amount, **fields)
        self.agent.policy_evaluated(decision, self.verdict(amount))
        return decision

    def kinds(self, decision):
        return [event["event_type"] for event in self.agent.get_decision(decision)["events"]]

    def state(self, decision):
        return self.agent.get_decision(decision)["summary"]["lifecycle"]["state"]

    def report(self, decision, payloads=True):
        return self.door.report(self.agent.export_evidence(decision, payloads))
