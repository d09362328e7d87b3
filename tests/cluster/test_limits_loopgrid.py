"""The stated limits of LoopGrid's API, under a cap on memory."""

from nodes import token
from test_limits import (
    MIB,
    array,
    at_once,
    capped_server,  # noqa: F401
    cases,
    nested,
    post,
    shared_server,  # noqa: F401
    spliced,
    surviving,
)

WORKSPACE = "/api/v1/workspaces/default"


def decide(ledger, text="0", **fields):
    decision = {"decision_type": "refund", "context": {"a": "@"}} | fields
    return post(ledger, "/api/v1/decisions", spliced(decision, text), ledger.admin)


def append(ledger, decision, **fields):
    event = {"event_type": "model_completed"} | fields
    return post(ledger, f"/api/v1/decisions/{decision}/events", event, ledger.admin)


def act(ledger, length):
    return append(ledger, decide(ledger)[1]["decision_id"], actor_id="é" * length)


def register(ledger, size):
    rule = {"note": "x" * (size - len('{"note":"","type":"amount_threshold"}')), "type": "amount_threshold"}
    policy = {"policy_id": "p", "name": "P", "version": token(), "rule": rule}
    return post(ledger, f"{WORKSPACE}/policies", policy, ledger.admin)


def redact(ledger, count):
    fields = {"redaction_fields": [f"f{n}" for n in range(count)]}
    return ledger.live().send("PATCH", WORKSPACE, fields, ledger.admin)


def listing(ledger, count):
    return ledger.live().send("GET", f"/api/v1/decisions?limit={count}", key=ledger.admin)


def ingest(ledger, count):
    spans = [{"trace_id": "t", "span_id": str(n)} for n in range(count)]
    return post(ledger, "/api/v1/ingest/otel", {"spans": spans}, ledger.admin)


@cases(
    {
        "depth": (64, 422, lambda own, n: decide(own, nested(n - 2))),
        "agent id": (1000, 422, lambda own, n: decide(own, agent={"id": "é" * n})),
        "actor id": (1000, 422, act),
        "rule": (16 << 10, 422, register),
        "redaction fields": (256, 422, redact),
        "listing": (500, 422, listing),
    },
    {
        "hundreds of values": (2499, 422, lambda own, n: decide(own, array("0", 100 * n))),
        "spans": (10_000, 413, ingest),
    },
)
def test_a_request_may_reach_a_limit_and_not_pass_it(shared, case):
    limit, refused, send = case
    with surviving(shared) as ledger:
        status, answer = send(ledger, limit)
        assert status == 200, answer
        assert send(ledger, limit + 1)[0] == refused


@cases({"one": (1, 0, False)}, {"events": (10_000 - 1, 0, True), "bytes": (32, MIB, True)})
def test_a_decision_takes_events_until_it_is_full(shared, case):
    room, size, is_full = case
    with surviving(shared) as ledger:
        decision = decide(ledger)[1]["decision_id"]
        assert {append(ledger, decision, payload={"a": "x" * size})[0] for _ in range(room)} == {200}
        status, answer = append(ledger, decision)
        assert (status, "decision_full" in str(answer)) == (409 if is_full else 200, is_full)
        assert ledger.live().ask(ledger.admin, f"/api/v1/decisions/{decision}")


@cases({"4": 4}, {"64": 64})
def test_many_decisions_of_tiny_values_at_once_are_recorded_or_turned_away(serve, case):
    text = array("[0]", 124_000 if case > 4 else 1000)
    with serve() as ledger:
        assert at_once(case, lambda: decide(ledger, text)) - {503} == {200}
