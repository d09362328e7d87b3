"""The real server in front of the scripted provider, and a reviewer at its inbox."""

import os
import secrets
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Event

import httpx2

HERE = Path(__file__).parent
BINARY = Path(os.environ.get("WARDKEY_BIN") or HERE.parents[1] / "target/debug/wardkey").resolve()
POLL_SECONDS = 0.02

UPSTREAM = """
[upstreams.{api}]
api = "{api}"
url = "{url}"
key_env = "PROVIDER_KEY"
"""


def starter_policy(directory):
    subprocess.run([BINARY, "init"], cwd=directory, check=True, capture_output=True)
    return (directory / "wardkey.toml").read_text()


@contextmanager
def serve(directory, provider, policy):
    upstreams = [
        UPSTREAM.format(api=api, url=provider.base_url.join("/v1")) for api in ("openai", "anthropic")
    ]
    (directory / "wardkey.toml").write_text(policy + "".join(upstreams))
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    command = [BINARY, "serve", "--config", "wardkey.toml", "--data", "data", "--listen", address]
    with (
        subprocess.Popen(command, cwd=directory, env={"PROVIDER_KEY": "provider-key"}) as process,
        httpx2.Client(base_url=f"http://{address}", trust_env=False, timeout=60) as http,
    ):
        try:
            await_health(process, http)
            http.headers["Authorization"] = f"Bearer {(directory / 'data/admin.key').read_text().strip()}"
            yield Gateway(f"http://{address}", http)
        finally:
            process.kill()


def await_health(process, http):
    deadline = time.monotonic() + 60
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(httpx2.TransportError):
            if http.get("/healthz").is_success:
                return
        time.sleep(POLL_SECONDS)
    raise RuntimeError("The server did not become ready.")


class Gateway:
    def __init__(self, url, http):
        self.url = url
        self.http = http
        self.reviewer_key = self.new_key("desk", "reviewer")
        self.new_agent()

    def new_key(self, name, role):
        return self.http.post("/v1/keys", json={"name": name, "role": role}).raise_for_status().json()["key"]

    def new_agent(self):
        self.agent = f"agent-{secrets.token_hex(6)}"
        self.key = self.new_key(self.agent, "agent")

    def get(self, path, **query):
        return self.http.get(path, params=query).raise_for_status().json()

    def actions(self, **query):
        """The current agent's actions with their calls, oldest first."""
        listed = self.get("/v1/actions", agent=self.agent, limit=500, **query)["actions"]
        return [self.get(f"/v1/actions/{action['id']}") for action in reversed(listed)]

    def states(self):
        return [action["state"] for action in self.actions()]

    def review(self, action, decision):
        self.http.post(
            f"/v1/actions/{action['id']}/review",
            json={"decision": decision, "digest": action["digest"]},
            headers={"Authorization": f"Bearer {self.reviewer_key}"},
        ).raise_for_status()

    @contextmanager
    def reviewer(self, decide=lambda _: "approve"):
        """Decides each held action as it appears. Gives the list of those that it was asked about."""
        prompts = []
        done = Event()

        def watch():
            while not done.wait(POLL_SECONDS):
                for action in self.actions(state="pending"):
                    prompts.append(action)
                    self.review(action, decide(action))

        with ThreadPoolExecutor() as pool:
            watching = pool.submit(watch)
            try:
                yield prompts
            finally:
                done.set()
                watching.result()
