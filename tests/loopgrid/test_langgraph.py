"""The package `loopgrid-langgraph`, in a real graph."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier
from typing import TypedDict

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command
from loopgrid_langgraph import (
    ApprovalRequired,
    CoreClient,
    LangGraphBridge,
    PolicyDenied,
    ReconciliationRequired,
)

from door import ALLOWED, BLOCKED, HELD

THREAD = {"configurable": {"thread_id": "chat-1"}}
# The bridge recomputes the redaction of each of these, and compares types.
STATED = {
    "authority": {"limit_usd": 100.0, "account": 12345678901234567890},
    "model": {"name": "scripted"},
    "context": {"prompt_version": 1e16, "Customer-Tier": {"é": [1.0, None]}, "ratio": 1e-7, "token": None},
}


class State(TypedDict, total=False):
    amount: int
    loopgrid: dict
    loopgrid_tool_result: str
    loopgrid_verification: dict


def connect(shop, kind=CoreClient):
    client = kind(base_url=shop.door.url, workspace_id=shop.id, service_key=shop.agent.api_key)
    return LangGraphBridge(client, agent_id="support")


class Refund:
    def __init__(self, shop):
        bridge, self.paid = connect(shop), []
        tool = {"tool": "refund", "arguments": lambda state: {"amount": state["amount"]}}
        stated = {name: lambda _, value=value: value for name, value in STATED.items()}
        nodes = [
            (
                "decide",
                bridge.make_decision_node(
                    policy_id="refunds", operation_id=lambda _: "A-1", **tool, **stated
                ),
            ),
            ("pay", bridge.make_guarded_node(callback=self.paid.append, **tool)),
            ("verify", bridge.make_verify_node()),
        ]
        self.graph = StateGraph(State).add_sequence(nodes).add_edge(START, "decide").compile(InMemorySaver())

    def start(self, amount):
        return self.graph.invoke({"amount": amount}, THREAD)["loopgrid"]["decision_id"]

    def resume(self):
        return self.graph.invoke(Command(resume="go on"), THREAD)


@pytest.fixture(params=["shop", "strict"])
def either(request):
    return request.getfixturevalue(request.param)


def test_allowed(either):
    refund = Refund(either)
    decision = refund.start(ALLOWED)
    assert (refund.paid, either.report(decision)["stage"]) == ([{"amount": ALLOWED}], "awaiting_outcome")


def test_approved(either):
    refund = Refund(either)
    decision = refund.start(HELD)
    with pytest.raises(ApprovalRequired):
        refund.resume()
    either.client("review").review(decision, "approve", "ann")

    assert refund.resume()["loopgrid_verification"]["valid"]
    assert (refund.paid, either.report(decision)["stage"]) == ([{"amount": HELD}], "awaiting_outcome")


def test_rejected(either):
    refund = Refund(either)
    decision = refund.start(HELD)
    either.client("review").review(decision, "reject", "ann")
    with pytest.raises(PolicyDenied):
        refund.resume()
    assert (refund.paid, either.report(decision)["stage"]) == ([], "rejected")


def test_blocked(either):
    refund = Refund(either)
    with pytest.raises(PolicyDenied):
        refund.start(BLOCKED)
    [decision] = either.agent.list_decisions()
    assert (refund.paid, either.report(decision["decision_id"])["stage"]) == ([], "blocked")


def test_two_racing_bridges_run_the_tool_once(shop):
    both_have_checked, paid = Barrier(2, timeout=60), []

    class Racing(CoreClient):
        def add_event(self, decision_id, kind, *rest, **options):
            if kind == "tool_requested":
                both_have_checked.wait()
            return super().add_event(decision_id, kind, *rest, **options)

    call = {"thread_id": "chat-1", "tool": "refund", "arguments": {"amount": ALLOWED}}
    scope = connect(shop).propose(operation_id="A-1", policy_id="refunds", **call, **STATED)
    with ThreadPoolExecutor() as pool:
        runs = [
            pool.submit(connect(shop, Racing).dispatch, scope, callback=paid.append, **call) for _ in range(2)
        ]

    assert {type(run.exception()) for run in runs} == {type(None), ReconciliationRequired}
    assert paid == [{"amount": ALLOWED}]
    assert shop.kinds(scope["decision_id"]).count("tool_requested") == 1
