"""Runs the client matrix's scripted provider, which speaks all three protocols and checks what it is sent."""

import subprocess

import httpx2

from server import REPOSITORY

KEY = "provider-key"


class Provider:
    def __enter__(self):
        command = [REPOSITORY / "node_modules/.bin/node", REPOSITORY / "tests/matrix/provider/main.js"]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.url = self.process.stdout.readline().strip()
        self.http = httpx2.Client(base_url=self.url, trust_env=False)
        return self

    def __exit__(self, *_):
        self.http.close()
        self.process.communicate()


class Script:
    """One conversation's replies. A request finds them by holding `id` anywhere in its body."""

    def __init__(self, provider, replies, **others):
        self.http = provider.http
        replies = [{"text": reply} if isinstance(reply, str) else reply for reply in replies]
        self.id = self.http.post("/scripts", json={"replies": replies, **others}).json()["id"]

    def seen(self, what):
        return self.http.get(f"/scripts/{self.id}").json()[what]

    def bodies(self):
        return [request["body"] for request in self.seen("requests")]

    def resume(self):
        self.http.post(f"/scripts/{self.id}/resume")


def call(name, /, **arguments):
    return {"calls": [{"name": name, "arguments": arguments}]}
