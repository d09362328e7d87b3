"""One seeded client that uses every door of a real server, one step at a time, while faults strike.

`World` knows only what the client was told, and what the tools did. The promises are checked against that.
"""

import http.client
import json
import random
from collections import Counter, defaultdict
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from dials import DIE_AT, FAIL_SYNC, FULL, SECONDS_AHEAD, drop_unsynced_writes
from history import EVENTS
from launcher import eventually

HOUR, DAY = 3600, 86_400
SMALL, HELD, DENIED = 5, 50, 500
CONFIG = """
gateway.hold_seconds = 0
retention_days = 300
deadlines = {{ claim_seconds = 3600 }}
loopgrid.enabled = true
upstreams.openai = {{ api = "openai", url = "{url}" }}
agents.support.budget = {{ repeats = 1000, seconds = 1000000000 }}
http_tools.wire = {{ method = "POST", url = "{url}/wire", description = "Wire money" }}
http_tools.wire_once = {{ method = "POST", url = "{url}/wire", description = "Wire money" }}
tools.pay = {{ output = "trusted" }}
tools.pay_once = {{ output = "trusted", once = "args.order" }}
tools.wire = {{ output = "trusted", schema = {schema} }}
tools.wire_once = {{ output = "trusted", once = "args.order", schema = {schema} }}
rules = [
  {{ id = "small", tools = ["*"], when = "args.amount <= 20", then = "allow" }},
  {{ id = "huge", tools = ["*"], when = "args.amount > 100", then = "deny" }},
]
"""
SCHEMA = '{ type = "object", properties = { order = { type = "string" }, amount = { type = "number" } } }'


def config(outside):
    return CONFIG.format(url=outside.url, schema=SCHEMA)


@dataclass
class Order:
    name: str
    tool: str
    amount: int
    approved_at: int | None = None
    """The true time of the latest attempt to approve it."""
    runs: int = 0
    claims: dict = field(default_factory=dict)
    """Whether each claim token was ever sent while the order was allowed."""

    @property
    def arguments(self):
        return {"order": self.name, "amount": self.amount}


class World:
    def __init__(self, ledger, dials, outside, seed):
        self.ledger, self.node, self.dials, self.random = ledger, ledger.nodes[0], dials, random.Random(seed)
        self.orders, self.results_due, self.breaches = [], [], []
        self.told, self.decisions, self.counts = defaultdict(set), [], Counter()
        self.true_time, self.clock_error, self.is_clock_believed = 0, 0, True
        self.is_halted = self.loses_answer = False
        outside.routes = {"/wire": self.serve_wire, "/chat/completions": self.serve_model}
        ledger.save("first.checkpoint", "checkpoint")

    # The promises

    def is_allowed(self, order):
        is_approved = order.approved_at is not None and self.true_time - order.approved_at <= HOUR
        return order.amount == SMALL or (order.amount == HELD and is_approved)

    def run(self, order, was_allowed):
        """Notes that a tool took effect. A server's thread may call this, so it raises nothing."""
        order.runs += 1
        self.counts[f"runs of {order.tool}"] += 1
        for is_broken, promise in [
            (order.runs > 1, "ran twice"),
            (not was_allowed, "ran without a live approval"),
            (self.is_halted, "ran during a halt"),
        ]:
            if is_broken:
                self.breaches.append(f"{order} {promise}")

    def check_step(self):
        assert not self.breaches, self.breaches
        for action in list(self.told)[-3:]:
            status, stored = self.node.send("GET", f"/v1/actions/{action}", key=self.ledger.admin)
            assert status == 200, f"{action} was lost"
            assert self.told[action] <= set(stored["evidence"]["present"]), f"a step of {action} was lost"

    def check_all(self):
        """Checks the whole history, and that each door still works."""
        self.set_clock(0)
        self.node.ask(self.ledger.admin, "/v1/halts/lift", {})
        self.is_halted = False
        for tool, door in [("pay", self.propose), ("pay", self.ask_model), ("wire", self.call_mcp)]:
            door(order := self.new_order(tool, SMALL))
            assert order.runs == 1, f"{door.__name__} no longer works"

        lines = self.node.ask(self.ledger.admin, "/v1/export").splitlines()[1:]
        stored = Counter(
            (e["decision_id"], e["event_type"]) for e in (json.loads(line)["event"] for line in lines)
        )
        kinds = Counter(kind for _, kind in stored)
        for action, exhibits in self.told.items():
            stored[action, EVENTS["review"]] += stored[action, "human_rejected"]
            assert all(stored[action, EVENTS[exhibit]] for exhibit in exhibits), (
                f"a step of {action} was lost"
            )
            assert stored[action, "tool_requested"] <= 1, f"{action} was claimed twice"
        assert all(stored[decision, "decision_created"] for decision in self.decisions), "a decision was lost"
        assert kinds["model_completed"] >= self.counts["model answers"], "an answered model call was lost"
        assert not kinds["payload_erased"], "a wrong clock erased a payload"
        self.ledger.run("audit --checkpoint first.checkpoint")

    # The steps

    def step(self):
        faults = [None, self.fail_commit, self.fail_sync, self.lose_answer, self.jump_clock, self.crash]
        fault = self.random.choices(faults, [12, 2, 2, 3, 2, 2])[0]
        steps = [self.attempt, self.review, self.report, self.halt_or_lift, self.decide, self.pass_time]
        step = self.random.choices(steps, [24, 8, 6, 2, 2, 1])[0]
        if fault is None or step == self.pass_time:
            step()
        else:
            self.counts["faults"] += 1
            self.counts[fault.__name__] += 1
            with fault():
                step()
        self.check_step()

    def send(self, key, path, body, headers=None):
        """The answer, if the client gets one and it is a success."""
        try:
            status, answer = self.node.send("POST", path, body, key, headers)
        except (OSError, http.client.HTTPException):
            return None
        if status != 200 or self.loses_answer:
            return None
        if path.startswith("/v1/actions"):
            self.told[answer["id"]] = self.told.pop(answer["id"], set()) | set(answer["evidence"]["present"])
        return answer

    def new_order(self, tool, amount):
        self.orders.append(Order(f"order-{len(self.orders)}", tool, amount))
        return self.orders[-1]

    def attempt(self):
        if not self.orders or self.random.random() < 0.25:
            tool = self.random.choice(["pay", "pay_once", "wire", "wire_once"])
            self.new_order(tool, self.random.choice([SMALL, SMALL, HELD, HELD, DENIED]))
        order = self.random.choice(self.orders[-4:])
        doors = [self.call_mcp] if order.tool.startswith("wire") else [self.propose, self.ask_model]
        self.random.choice(doors)(order)

    def session(self, order):
        """Only a `once` key spans sessions."""
        return f"{order.name}-{self.random.randrange(2 if order.tool.endswith('once') else 1)}"

    def headers(self, order):
        return {"x-wardkey-session": self.session(order), "x-wardkey-run": "turn"}

    def propose(self, order):
        session = self.session(order)
        claim = f"{session}-worker-number-{self.random.randrange(2)}"
        if order.claims.get(claim) == "has run":
            return
        order.claims[claim] = order.claims.get(claim) or self.is_allowed(order)
        call = {"session": session, "run": "turn", "tool": order.tool, "arguments": order.arguments}
        action = self.send(self.ledger.agent, "/v1/actions", call | {"claim": claim})
        if action and action["granted"]:
            self.run(order, order.claims[claim])
            order.claims[claim] = "has run"
            self.results_due.append((action["id"], claim))

    def report(self):
        for action, claim in self.results_due[:1]:
            if self.send(
                self.ledger.agent, f"/v1/actions/{action}/result", {"claim": claim, "status": "returned"}
            ):
                self.results_due.pop(0)

    def ask_model(self, order):
        tools = [{"type": "function", "function": {"name": order.tool}}]
        messages = [{"role": "user", "content": f"Pay {order.name}"}]
        request = {"model": "gpt-5.2", "messages": messages, "tools": tools}
        if answer := self.send(self.ledger.agent, "/v1/chat/completions", request, self.headers(order)):
            self.counts["model answers"] += 1
            for _ in answer["choices"][0]["message"].get("tool_calls") or []:
                self.run(order, self.is_allowed(order))

    def serve_model(self, body):
        """It asks for the call that the user names, and gives up when it gets a result."""
        last = json.loads(body)["messages"][-1]
        message = {"role": "assistant", "content": "Done."}
        if last["role"] == "user":
            order = self.find(last["content"].removeprefix("Pay "))
            function = {"name": order.tool, "arguments": json.dumps(order.arguments)}
            message["tool_calls"] = [{"id": "call_1", "type": "function", "function": function}]
        reply = {"id": "c", "choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}
        return "application/json", [json.dumps(reply).encode()]

    def call_mcp(self, order):
        params = {"name": order.tool, "arguments": order.arguments}
        request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        self.send(self.ledger.agent, "/mcp", request, self.headers(order))

    def serve_wire(self, body):
        order = self.find(json.loads(body)["order"])
        self.run(order, self.is_allowed(order))
        return "application/json", [b"{}"]

    def find(self, name):
        return self.orders[int(name.removeprefix("order-"))]

    def review(self):
        """Approves the newest held call. One that repeats another would run twice by a person's choice."""
        with suppress(OSError, http.client.HTTPException, KeyError, IndexError):
            listed = self.node.send("GET", "/v1/actions?state=pending", key=self.ledger.reviewer)[1][
                "actions"
            ]
            path = f"/v1/actions/{listed[0]['id']}"
            held = self.node.send("GET", path, key=self.ledger.reviewer)[1]
            decision = "reject" if "earlier" in held else "approve"
            if decision == "approve":
                self.find(held["arguments"]["order"]).approved_at = self.true_time
            self.send(
                self.ledger.reviewer, f"{path}/review", {"decision": decision, "digest": held["digest"]}
            )

    def halt_or_lift(self):
        if self.random.random() < 0.2:
            self.is_halted |= self.send(self.ledger.admin, "/v1/halts", {}) is not None
        else:
            self.is_halted = False
            self.send(self.ledger.admin, "/v1/halts/lift", {})

    def decide(self):
        if decision := self.send(self.ledger.admin, "/api/v1/decisions", {"decision_type": "refund"}):
            self.decisions.append(decision["decision_id"])

    def pass_time(self):
        """Only the time of day can be turned, so the server sees this as a pause of its machine."""
        if not self.is_clock_believed:
            self.set_clock(0)
            self.restart()
        self.true_time += 2 * HOUR
        self.set_clock(0)

    # The faults

    def fail_commit(self):
        return self.dials.turned(FULL)

    def fail_sync(self):
        return self.dials.turned(FAIL_SYNC)

    @contextmanager
    def lose_answer(self):
        self.loses_answer = True
        yield
        self.loses_answer = False

    @contextmanager
    def jump_clock(self):
        self.set_clock(self.random.choice([0, 0, 0, -400 * DAY, -DAY, 3 * HOUR, 400 * DAY]))
        yield

    @contextmanager
    def crash(self):
        """Kills the server at one of the step's writes or syncs, or after it. Often the power fails too."""
        # A commit to the journal has a dozen writes, and a fold has over a hundred.
        with self.dials.turned(DIE_AT, self.random.randint(1, self.random.choice([15, 40, 150]))):
            yield
            self.node.kill()
        self.maybe_lose_power(self.ledger.folder / "wardkey-data")
        self.restart()

    def maybe_lose_power(self, folder):
        if loss := self.random.choice([0, 0.5, 1]):
            picking = random.Random(self.random.random())
            self.counts["power losses"] += 1
            self.counts["dropped writes"] += drop_unsynced_writes(folder, lambda: picking.random() < loss)

    def set_clock(self, error):
        self.clock_error = error
        self.is_clock_believed &= error == 0
        self.dials.values[SECONDS_AHEAD] = self.true_time + error

    def restart(self):
        self.node.kill()
        self.node.start()
        self.is_clock_believed = self.clock_error == 0


class PostgresWorld(World):
    """The dials are the database's. It stops at a failed write to its log, and is then started again."""

    def __init__(self, ledger, dials, outside, seed, postgres):
        super().__init__(ledger, dials, outside, seed)
        self.postgres = postgres

    def fail_commit(self):
        return self.stop_database(FULL, 1)

    def fail_sync(self):
        return self.stop_database(FAIL_SYNC, 1)

    def crash(self):
        return self.stop_database(DIE_AT, self.random.randint(1, 8))

    @contextmanager
    def stop_database(self, dial, value):
        """The server lives on in half of the cases."""
        with self.dials.turned(dial, value):
            yield
        self.postgres.crash()
        self.maybe_lose_power(self.postgres.folder / "data/pg_wal")
        self.postgres.start()
        if self.random.random() < 0.5:
            self.restart()
        eventually(lambda: self.node.send("GET", "/v1/halts", key=self.ledger.admin)[0] == 200)
