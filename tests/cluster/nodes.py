"""Real servers, and a client that speaks to them."""

import http.client
import json
import os
import re
import secrets

import pytest

from launcher import Process, read_admin_key, run_wardkey

IS_LONG = os.environ.get("WARDKEY_FAULTS") == "long"
POLICY = """
tools.refund = { output = "trusted", once = "args.order", schema = { additionalProperties = true } }
rules = [{ id = "small", tools = ["refund"], when = "args.amount <= 20", then = "allow" }]
"""


def token():
    return secrets.token_hex(12)


def refund(amount=5, order=None, **more):
    arguments = {"order": order or token(), "amount": amount}
    return {"session": token(), "tool": "refund", "arguments": arguments, "claim": token()} | more


def capped(memory):
    """What goes before a command to give it this many bytes. Stacks count, so its threads are fixed too."""
    return ["env", "TOKIO_WORKER_THREADS=2", "prlimit", f"--data={memory}", "--core=0"] if memory else []


class Node(Process):
    """A server or a witness, with at most `memory` bytes if that is given.

    Each request has a connection of its own and is never retried, so a test sees every failure.
    """

    def __init__(self, folder, *words, environment=None, memory=None):
        super().__init__(folder, *words, environment=environment, wrapper=capped(memory))

    def connect(self, timeout=90):
        if (address := self.address) is None:
            raise ConnectionRefusedError
        return http.client.HTTPConnection(address, timeout=timeout)

    def send(self, method, path, body=None, key=None, headers=None):
        """The status, and the body: parsed, if it is JSON."""
        connection = self.connect()
        try:
            headers = {"content-type": "application/json", "authorization": f"Bearer {key}"} | (headers or {})
            connection.request(
                method, path, body if isinstance(body, bytes | None) else json.dumps(body), headers
            )
            answer = connection.getresponse()
            content = answer.read()
        finally:
            connection.close()
        is_json = answer.getheader("content-type", "").endswith(("/json", "+json"))
        return answer.status, json.loads(content) if is_json else content

    def ask(self, key, path, body=None):
        status, answer = self.send("GET" if body is None else "POST", path, body, key)
        assert status == 200, answer
        return answer


class Cluster:
    """The nodes of one ledger, which share a folder. With no database it is on SQLite, and has one."""

    def __init__(self, folder, database, config=POLICY, memory=None):
        self.folder, self.database, self.nodes, self.others = folder, database, [], []
        self.memory = memory
        self.configure(config)

    def configure(self, config, name="wardkey.toml"):
        (self.folder / name).write_text(config)

    def node(self, *options, environment=None):
        where = ["--database", self.database] if self.database else []
        words = ["serve", *where, *options]
        self.nodes.append(Node(self.folder, *words, environment=environment, memory=self.memory))
        return self.nodes[-1]

    def start(self, count=1, *options, environment=None):
        """They start at the same moment."""
        nodes = [
            self.node(*options, environment=environment).spawn() for _ in range(count if self.database else 1)
        ]
        for node in nodes:
            node.wait_until_listening()
        self.admin = read_admin_key(self.folder)
        self.agent, self.reviewer = self.key("support", "agent")["key"], self.key("lead", "reviewer")["key"]
        return self

    def key(self, name, role):
        return self.live().ask(self.admin, "/v1/keys", {"name": name, "role": role})

    def live(self):
        return next(node for node in self.nodes if node.address)

    def stop(self):
        for process in self.nodes + self.others:
            process.kill()

    def run(self, words, status=0, saying=""):
        """Runs a command as the admin, and gives what it printed."""
        environment = {"WARDKEY_DATABASE": self.database} if self.database else {}
        for node in [own for own in self.nodes if own.address][:1]:
            environment |= {"WARDKEY_URL": f"http://{node.address}", "WARDKEY_KEY": self.admin}
        timeout = 600 if IS_LONG else 60
        ran = run_wardkey(self.folder, *words.split(), environment=environment, timeout=timeout)
        if ran.returncode != status or saying not in ran.stdout + ran.stderr:
            pytest.fail(f"`{words}` exited {ran.returncode}:\n{ran.stdout}{ran.stderr}")
        return ran.stdout

    def save(self, name, words):
        (self.folder / name).write_text(self.run(words))

    def propose(self, proposal, node=None):
        return (node or self.live()).ask(self.agent, "/v1/actions", proposal)

    def metric(self, node, name):
        lines = node.ask(self.admin, "/metrics").decode().splitlines()
        return sum(float(line.rpartition(" ")[2]) for line in lines if re.match(name, line))
