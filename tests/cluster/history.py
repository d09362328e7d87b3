"""Clients that race for the same refunds through any fault, and the check of all that they were told."""

import base64
import hashlib
import http.client
import itertools
import json
import random
import threading
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor

from launcher import eventually
from nodes import refund

CLIENTS = 6
RIVALS = 3
EVENTS = {
    "decision": "decision_created",
    "verdict": "policy_evaluated",
    "review": "human_approved",
    "claim": "tool_requested",
    "result": "tool_result",
}


class History:
    def __init__(self, cluster):
        self.cluster, self.tickets, self.is_over = cluster, itertools.count(), threading.Event()
        self.told, self.grants, self.checkpoints, self.answers, self.failures = [], [], [], 0, 0
        self.has_failed = False
        cluster.save("first.checkpoint", "checkpoint")

    def __enter__(self):
        self.pool = ThreadPoolExecutor(CLIENTS)
        self.clients = [self.pool.submit(self.work) for _ in range(CLIENTS)]
        return self

    def __exit__(self, failure, *_):
        if not failure:
            self.progress()
        self.has_failed = failure
        self.is_over.set()
        self.pool.shutdown()
        if not failure:
            for client in self.clients:
                client.result()
            self.check()

    def progress(self, answers=20):
        """Waits for that many more."""
        target = self.answers + answers
        eventually(
            lambda: (
                self.answers >= target or any(client.done() and client.result() for client in self.clients)
            )
        )

    def work(self):
        while not self.is_over.is_set():
            self.attempt(*divmod(next(self.tickets), RIVALS))

    def attempt(self, order, rival):
        """Of an order's rivals, two are in one session. Every fourth order needs a review."""
        agent, reviewer = self.cluster.agent, self.cluster.reviewer
        proposal = refund(50 if order % 4 == 0 else 5, f"order-{order}", session=f"{order}-{rival % 2}")
        action = self.ask(agent, "/v1/actions", proposal)
        path, claim = f"/v1/actions/{action['id']}", {"claim": proposal["claim"]}
        if action["state"] == "pending":
            self.ask(reviewer, f"{path}/review", {"decision": "approve", "digest": action["digest"]})
            action = self.ask(agent, f"{path}/claim", claim | {"arguments": proposal["arguments"]})
        if action.get("granted"):
            self.grants.append((order, action["id"], proposal["claim"]))
            self.ask(agent, f"{path}/result", claim | {"status": "returned", "result": proposal["claim"]})
        if rival == 0:
            self.checkpoints.append(self.ask(agent, "/v1/checkpoint").decode())

    def ask(self, key, path, body=None):
        """Sends the same request to any node, until one answers it."""

        def attempt():
            if self.is_over.is_set() and self.has_failed:
                raise TimeoutError(path)
            try:
                status, answer = random.choice(self.cluster.nodes).send(
                    "POST" if body else "GET", path, body, key
                )
            except (OSError, http.client.HTTPException) as error:
                status, answer = None, error
            if status in (200, 409):
                self.answers += 1
                self.told += [(answer["id"], answer["evidence"]["present"])] if status == 200 and body else []
                return status, answer
            assert status in (None, 503), answer
            self.failures += not isinstance(answer, ConnectionRefusedError)
            return None

        _, answer = eventually(attempt, seconds=120)
        return answer

    def check(self):
        cluster = self.cluster
        lines = map(
            json.loads, cluster.live().ask(cluster.admin, "/v1/export?payloads=true").splitlines()[1:]
        )
        entries = [(line["event"], line.get("disclosure", {}).get("content")) for line in lines]
        stored, orders, results = defaultdict(Counter), {}, {}
        for event, content in (entry for entry in entries if entry[0]["decision_id"].startswith("act_")):
            stored[event["decision_id"]][event["event_type"]] += 1
            if event["event_type"] == "decision_created":
                orders[event["decision_id"]] = content["call"]["arguments"]["order"]
            elif event["event_type"] == "tool_result":
                results[event["decision_id"]] = content["result"]

        granted = Counter(order for order, *_ in self.grants)
        claimed = Counter(
            orders[action] for action in orders for _ in range(stored[action]["tool_requested"])
        )
        assert max((granted | claimed).values()) == 1, "an order was granted twice"
        for action, exhibits in self.told:
            assert all(stored[action][EVENTS[exhibit]] for exhibit in exhibits), (
                "an acknowledged event was lost"
            )
        assert all(results[action] == claim for _, action, claim in self.grants), "a result was lost"
        known = list(roots(event["proof"]["chain_hash"] for event, _ in entries))
        for _, size, root, *_ in map(str.splitlines, self.checkpoints):
            assert known[int(size) - 1 : int(size)] == [base64.b64decode(root)], "the chain forked"
        cluster.run("audit --checkpoint first.checkpoint")
        counts = f"{self.answers} answers, {self.failures} failed requests, {len(self.grants)} grants"
        print(f"\n{counts}, {len(entries)} events")


def roots(chain_hashes):
    """The RFC 6962 root after each leaf."""

    def parent(left, right):
        return hashlib.sha256(b"\1" + left + right).digest()

    peaks = []
    for size, data in enumerate(chain_hashes, 1):
        peaks.append(hashlib.sha256(b"\0" + bytes.fromhex(data)).digest())
        while len(peaks) > size.bit_count():
            peaks[-2:] = [parent(*peaks[-2:])]
        root = peaks[-1]
        for peak in reversed(peaks[:-1]):
            root = parent(peak, root)
        yield root
