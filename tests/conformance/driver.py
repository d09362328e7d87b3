"""Runs a host's process, and holds one conversation with it. README.md has the protocol."""

import json
import os
import select
import signal
import subprocess
import tempfile
from contextlib import contextmanager

import pytest

from launcher import PATIENCE_SECONDS
from provider_client import PROVIDER_KEY, Script, call

NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "LANGSMITH_TRACING": "false",
    "MASTRA_OFFLINE": "1",
    "MASTRA_TELEMETRY_DISABLED": "1",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
}


class Host:
    """One process of a host, which keeps its state in `folder`. It starts when it is first needed."""

    def __init__(self, command, folder, server, provider):
        self.command = command
        self.folder = folder
        # Nothing else is inherited, so no host can reach a real provider or a tracing service.
        self.environment = NO_TELEMETRY | {
            "PATH": os.environ["PATH"],
            "HOME": str(folder),
            "WARDKEY_URL": server.url,
            "WARDKEY_KEY": server.agent_key,
            "OPENAI_BASE_URL": f"{provider.url}/v1",
            "OPENAI_API_KEY": PROVIDER_KEY,
        }
        self.process = None

    def start(self):
        if self.process:
            return self
        self.log = tempfile.TemporaryFile("a+")  # noqa: SIM115
        self.process = subprocess.Popen(
            self.command,
            cwd=self.folder,
            env=self.environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log,
            text=True,
        )
        greeting = self.receive()
        self.version, self.delegate = greeting["version"], greeting["delegate"]
        return self

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.communicate()
            self.log.close()
            self.process = None

    def send(self, *request):
        print(json.dumps(request), file=self.start().process.stdin, flush=True)

    def receive(self):
        ready, _, _ = select.select([self.process.stdout], [], [], PATIENCE_SECONDS)
        line = ready and self.process.stdout.readline()
        # pytest shows the host's log beside a test that fails.
        self.log.seek(0)
        print(self.log.read(), end="")
        self.log.truncate(0)
        if not line:
            self.kill()
            pytest.fail("The host ended, or gave no answer in time.")
        return json.loads(line)

    def ask(self, *request):
        self.send(*request)
        return self.receive()


class Chat:
    """One conversation: what the user says, what the scripted model does, and what came of it."""

    def __init__(self, host, server, provider):
        self.host = host
        self.server = server
        self.script = Script(provider, defaults={"thought": None})
        self.id = f"chat-{self.script.id}"
        number = self.script.id.removeprefix("script-")
        self.order = f"A-{number}"
        self.other_order = f"B-{number}"
        self.failing_order = f"FAIL-{number}"

    def model_will(self, *replies):
        self.script.add(replies=[{"text": reply} if isinstance(reply, str) else reply for reply in replies])

    def refund(self, amount, order=None):
        return call("refund", order=order or self.order, amount=amount)

    def delegate(self, prompt):
        tool, argument = self.host.start().delegate
        return call(tool, **{argument: f"{prompt} ({self.script.id})"})

    def say(self, text):
        return self.host.ask("say", self.id, f"{text} ({self.script.id})")

    def answer(self, approve):
        return self.host.ask("answer", self.id, approve)

    def resume(self, action):
        return self.host.ask("resume", action["id"])

    def hold(self, amount):
        """Has the model ask for a refund that pauses the run, and returns the pending action."""
        self.model_will(self.refund(amount))
        return self.held_action(self.say(f"Refund {amount} for order {self.order}."))

    def held_action(self, reply):
        assert list(reply) == ["held"], reply
        [action_id] = reply["held"]
        action = self.server.get(f"/v1/actions/{action_id}")
        assert (action["state"], action["session"]) == ("pending", self.id)
        return action

    def review(self, action, decision, **fields):
        self.server.http.post(
            f"/v1/actions/{action['id']}/review",
            json={"decision": decision, "digest": action["digest"], **fields},
            headers={"Authorization": f"Bearer {self.server.reviewer_key}"},
        ).raise_for_status()

    def cancel(self, action):
        self.server.http.post(
            f"/v1/actions/{action['id']}/cancel",
            json={"reason": "The order was sent again."},
            headers={"Authorization": f"Bearer {self.server.reviewer_key}"},
        ).raise_for_status()

    @contextmanager
    def server_down(self):
        self.server.kill()
        try:
            yield
        finally:
            self.server.start()

    @contextmanager
    def server_hung(self):
        self.server.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.server.process.send_signal(signal.SIGCONT)

    def paid(self):
        """The real runs of `refund` for this conversation's orders, as pairs of an order and an amount."""
        runs = map(json.loads, (self.host.folder / "runs.jsonl").read_text().splitlines())
        orders = (self.order, self.other_order, self.failing_order)
        return [(run["order"], run["amount"]) for run in runs if run["order"] in orders]

    def refunds(self):
        """The server's actions for this conversation's calls of `refund`, oldest first."""
        listed = [action for action in self.server.list_actions() if action["tool"] == "refund"]
        actions = [self.server.get(f"/v1/actions/{action['id']}") for action in listed]
        return [action for action in actions if action["session"] == self.id]

    def states(self):
        return [action["state"] for action in self.refunds()]

    def requests(self):
        return self.script.seen("requests")

    def last_read(self, role=None):
        """The text of the model's latest request, or of its messages in one role."""
        conversation = self.requests()[-1]["conversation"]
        return "\n".join(entry["text"] for entry in conversation if role in (None, entry["role"]))
