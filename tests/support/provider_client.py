"""Runs the scripted provider of `provider/` for the Python tests, and gives it scripts."""

import subprocess
from pathlib import Path

import httpx2

from launcher import NODE, PATIENCE_SECONDS

PROVIDER_KEY = "provider-key"


class Provider:
    """The provider's process, for the length of a `with` block."""

    def __init__(self, node=NODE):
        self.command = [node, Path(__file__).with_name("provider") / "main.js"]

    def __enter__(self):
        self.process = subprocess.Popen(
            self.command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self.url = self.process.stdout.readline().strip()
        self.http = httpx2.Client(base_url=self.url, trust_env=False, timeout=PATIENCE_SECONDS)
        return self

    def __exit__(self, *_):
        self.http.close()
        self.process.communicate()


class Script:
    """One conversation's replies. A request finds them by holding `id` anywhere in its body.

    provider/script.js describes the replies and the other fields. A string stands for a reply with that text.
    """

    def __init__(self, provider, replies=(), **fields):
        self.http = provider.http
        replies = [{"text": reply} if isinstance(reply, str) else reply for reply in replies]
        self.id = self.http.post("/scripts", json={"replies": replies, **fields}).json()["id"]

    def add(self, **fields):
        """Adds `replies` or `asides`."""
        self.http.post(f"/scripts/{self.id}/add", json=fields).raise_for_status()

    def resume(self):
        """Lets a paused stream go on."""
        self.http.post(f"/scripts/{self.id}/resume").raise_for_status()

    def seen(self, what):
        """The script's `requests`, `answers`, `judged`, `checked` or `refusals` so far."""
        return self.http.get(f"/scripts/{self.id}").json()[what]

    def bodies(self):
        return [request["body"] for request in self.seen("requests")]


def call(name, /, **arguments):
    """A reply that calls one tool."""
    return {"calls": [{"name": name, "arguments": arguments}]}


def text_by(role, request):
    """The text of a request's messages in one role."""
    return [entry["text"] for entry in request["conversation"] if entry["role"] == role]
