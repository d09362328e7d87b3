"""Tools that fail and networks that lose things. A tool is never run again unasked."""

import asyncio
import json
import threading
from hashlib import sha256

import anyio
import pytest
from pydantic import BaseModel, Field, SecretStr
from pydantic_ai import (
    Agent,
    ApprovalRequired,
    CallDeferred,
    DeferredToolRequests,
    Tool,
    ToolFailed,
)
from pydantic_ai.capabilities import AbstractCapability

from launcher import eventually_async
from script import refund, returns, scripted
from wardkey_pydantic_ai import (
    AlreadyAttemptedError,
    AwaitingApprovalError,
    EvidenceNotSavedError,
    Guard,
    RefusedError,
    ServerUnavailableError,
)

STORE = ("store", {})


def storing(outcome, *steps, **options):
    """An agent whose tool raises or returns `outcome`, and the list of that tool's runs."""
    runs = []

    async def store():
        runs.append(outcome)
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome

    output_type = [str, DeferredToolRequests]
    return Agent(
        scripted(*steps),
        tools=[store],
        output_type=output_type,
        capabilities=[Guard(**{"tell_model": False, **options})],
    ), runs


def effects(server):
    return [(action["state"], action.get("effect")) for action in server.actions()]


async def test_a_tools_exception_comes_through_and_one_approval_allows_its_retry(server):
    error = PermissionError("password hunter2")
    agent, runs = storing(error, STORE, wait=0)

    with pytest.raises(PermissionError) as raised:
        await agent.run("go", conversation_id=server.agent)
    with pytest.raises(AwaitingApprovalError) as held:
        await agent.run("go", conversation_id=server.agent)

    first, retry = server.actions()[0], await server.reviewer.action(held.value.action.id)
    assert (raised.value, len(runs)) == (error, 1)
    assert (first["state"], first["effect"]) == ("failed", "unknown")
    assert first["result"] == {"error": "PermissionError"}
    assert (retry.verdict.cause, retry.earlier.id, retry.earlier.state) == ("retry", first["id"], "failed")

    await server.approve(retry)
    with pytest.raises(PermissionError):
        await agent.run("go", conversation_id=server.agent)
    assert (server.states(), len(runs)) == (["reconciled", "failed"], 2)


async def test_reconciling_a_failure_cancels_its_held_retry_and_frees_the_call(server):
    agent, runs = storing(PermissionError(), STORE, wait=0)
    for error in (PermissionError, AwaitingApprovalError):
        with pytest.raises(error):
            await agent.run("go", conversation_id=server.agent)

    await server.observer.reconcile(server.actions()[0]["id"], "none")

    with pytest.raises(PermissionError):
        await agent.run("go", conversation_id=server.agent)
    assert (server.states(), len(runs)) == (["reconciled", "cancelled", "failed"], 2)


async def test_a_failed_result_reaches_the_model_but_the_same_call_needs_a_review(server):
    agent, runs = storing(
        ToolFailed("no"), STORE, STORE, tell_model=True, on_pending=lambda _: server.decide_pending("reject")
    )

    first, second = returns(await agent.run("go"))

    assert (first.outcome, first.content) == ("failed", "no")
    assert (second.outcome, second.content[:8]) == ("failed", "Wardkey:")
    assert (server.states(), len(runs)) == (["failed", "rejected"], 1)


async def test_a_tool_that_asks_for_approval_itself_is_not_entered_twice():
    agent, runs = storing(ApprovalRequired(), STORE)
    first = await agent.run("go")

    with pytest.raises(AlreadyAttemptedError):
        await agent.run(
            message_history=first.all_messages(),
            deferred_tool_results=first.output.build_results(approve_all=True),
        )
    assert len(runs) == 1


async def test_a_tool_that_hands_its_work_off_defers_with_its_effect_unknown(server):
    agent, _ = storing(CallDeferred({"job": 1}), STORE)

    result = await agent.run("go")

    assert list(result.output.metadata.values()) == [{"job": 1}]
    assert server.actions()[0]["effect"] == "unknown"


async def test_a_retrying_capability_does_not_run_the_tool_again():
    class Retries(AbstractCapability):
        async def wrap_tool_execute(self, ctx, *, call, tool_def, args, handler):
            try:
                return await handler(args)
            except OSError:
                return await handler(args)

    agent, runs = storing(OSError(), STORE)

    with pytest.raises(AlreadyAttemptedError):
        await agent.run("go", capabilities=[Retries()])
    assert len(runs) == 1


async def test_a_timeout_leaves_the_effect_unknown(server):
    async def store():
        await asyncio.Event().wait()

    await Agent(scripted(STORE), tools=[Tool(store, timeout=0.01)], capabilities=[Guard()]).run("go")

    assert effects(server) == [("failed", "unknown")]


async def test_cancelling_a_running_tool_settles_its_action(server):
    entered = asyncio.Event()

    async def store():
        entered.set()
        await asyncio.Event().wait()

    run = asyncio.create_task(Agent(scripted(STORE), tools=[store], capabilities=[Guard()]).run("go"))
    await entered.wait()
    run.cancel()

    with pytest.raises(asyncio.CancelledError):
        await run
    assert effects(server) == [("failed", "unknown")]


@pytest.mark.parametrize(
    ("during", "state", "effect", "count"),
    [("/actions", "failed", "none", 0), ("/result", "returned", None, 1)],
)
async def test_cancelling_during_a_request_records_the_truth(server, relay, during, state, effect, count):
    arrived, release = threading.Event(), threading.Event()

    def hold(request):
        if request.path.endswith(during):
            arrived.set()
            release.wait(10)

    relay.fault = hold
    agent, runs = storing("ok", STORE)
    run = asyncio.create_task(agent.run("go"))
    await asyncio.to_thread(arrived.wait, 10)
    run.cancel()
    # The cancellation must reach the request before the relay lets the request through.
    await anyio.wait_all_tasks_blocked()
    release.set()

    with pytest.raises(asyncio.CancelledError):
        await run
    [action] = server.actions()
    assert (action["state"], action.get("effect"), len(runs)) == (state, effect, count)


async def test_cancelling_a_wait_is_prompt_and_claims_nothing(server, shop):
    async def until_waiting(expected):
        await eventually_async(lambda: server.waiting() == [expected], seconds=10)

    run = asyncio.create_task(shop.agent(Guard(), refund(80)).run("go"))
    await until_waiting(True)
    run.cancel()
    with anyio.fail_after(5), pytest.raises(asyncio.CancelledError):
        await run

    await until_waiting(False)
    await server.decide_pending("approve")
    assert (server.states(), shop.refunds) == (["allowed"], [])


async def test_a_grant_that_crosses_a_cancellation_is_given_back(server, relay, shop):
    granted = threading.Event()

    def swallow_the_grant(request):
        if request.path.endswith("/claim") and request.forward().json()["granted"]:
            granted.set()
            return relay.closing.wait(10)
        return False

    relay.fault = swallow_the_grant
    run = asyncio.create_task(shop.agent(Guard(on_pending=server.approve), refund(80)).run("go"))
    assert await asyncio.to_thread(granted.wait, 10)
    run.cancel()

    with pytest.raises(asyncio.CancelledError):
        await run
    assert (effects(server), shop.refunds) == ([("failed", "none")], [])


class Account(BaseModel):
    token: SecretStr
    note: str = Field(exclude=True)


@pytest.mark.parametrize(
    ("result", "recorded"),
    [(None, None), (iter([1, 2]), [1, 2]), (Account(token="t", note="n"), {"token": "**********"})],
)
async def test_a_repeat_hands_back_what_the_model_first_saw(result, recorded):
    agent, runs = storing(result, STORE, STORE)

    first, second = returns(await agent.run("go"))

    assert (second.content, len(runs)) == (recorded, 1)
    assert first.model_response_str() == second.model_response_str()


@pytest.mark.parametrize(
    "make",
    [lambda: "x" * 5_000_000, lambda: [0] * 300_000, lambda: 10**400, lambda: float("nan"), object],
    ids=["bytes", "values", "number", "nan", "object"],
)
async def test_a_result_that_cannot_be_sent_settles_by_its_hash(server, make):
    class Summarizes(AbstractCapability):
        async def after_tool_execute(self, ctx, *, call, tool_def, args, result):
            return "summary"

    agent, runs = storing(make(), STORE, STORE)

    with pytest.raises(AlreadyAttemptedError) as repeated:
        await agent.run("go", capabilities=[Summarizes()])

    [action] = server.actions()
    assert (repeated.value.action.id, str(repeated.value)) == (action["id"], repeated.value.action.message)
    assert (action["state"], len(action["result_hash"]), len(runs)) == ("returned", 64, 1)


@pytest.mark.parametrize("route", ["/model-calls", "/actions"])
async def test_no_server_means_no_dispatch(relay, shop, route):
    relay.cut(route)

    with pytest.raises(ServerUnavailableError):
        await shop.agent(Guard(), refund(15)).run("go")
    assert (len(relay.bodies(route)), shop.refunds) == (4, [])


@pytest.mark.parametrize(
    ("output_type", "answer", "output"), [(str, "done", "done"), (int, ("final_result", {"response": 7}), 7)]
)
async def test_a_finished_run_is_not_failed_for_its_last_record(
    relay, shop, caplog, output_type, answer, output
):
    relay.fault = lambda request: request.path.endswith("/model-calls") and shop.refunds

    result = await shop.agent(Guard(), refund(15), answer).run("go", output_type=output_type)

    assert (result.output, len(shop.refunds)) == (output, 1)
    assert "final answer was not recorded" in caplog.text


@pytest.mark.parametrize("route", ["/actions", "/result"])
async def test_a_lost_answer_is_asked_for_again(server, relay, shop, route):
    def lose_the_first(request):
        return request.path.endswith(route) and len(relay.bodies(route)) == 1 and request.forward()

    relay.fault = lose_the_first
    await shop.agent(Guard(), refund(15)).run("go")

    first, second = relay.bodies(route)
    assert first == second
    assert (server.states(), len(shop.refunds)) == (["returned"], 1)


async def test_a_result_that_is_not_saved_says_to_reconcile(server, relay, shop):
    relay.cut("/result")

    with pytest.raises(EvidenceNotSavedError, match="reconcile") as lost:
        await shop.agent(Guard(), refund(15)).run("go")

    assert lost.value.result_hash == sha256(b'{"refund":1}').hexdigest()
    assert (lost.value.action.id, lost.value.result) == (server.actions()[0]["id"], {"refund": 1})
    assert len(shop.refunds) == 1


async def test_a_failure_that_is_not_saved_keeps_its_type(relay):
    relay.cut("/result")
    agent, _ = storing(KeyError("order"), STORE)

    with pytest.raises(KeyError) as raised:
        await agent.run("go")
    assert "reconcile" in raised.value.__notes__[0]


@pytest.mark.parametrize(
    ("change", "error"),
    [
        ({"state": "paused", "granted": False}, RefusedError),
        ({"state": "paused"}, RefusedError),
        ({"state": "allowed", "granted": False}, RefusedError),
        ({"granted": "true"}, ServerUnavailableError),
        ({"granted": None}, ServerUnavailableError),
    ],
)
async def test_only_a_plain_grant_runs_the_tool(relay, shop, change, error):
    def alter(request):
        if request.path.endswith("/actions"):
            return request.answer(200, json.dumps(request.forward().json() | change).encode())
        return False

    relay.fault = alter

    with pytest.raises(error):
        await shop.agent(Guard(tell_model=False), refund(15)).run("go")
    assert shop.refunds == []
