"""What the agent does with each answer of the gate."""

import asyncio
import pickle
import re

import pytest
from pydantic_ai import Agent, Tool

from launcher import eventually_async
from script import refund, returns, scripted
from server import POLICY, Server
from wardkey_client import _http
from wardkey_pydantic_ai import (
    AlreadyAttemptedError,
    AwaitingApprovalError,
    Client,
    DeniedError,
    Guard,
    RefusedError,
    RejectedError,
    RequestError,
    WardkeyError,
    current_action,
)


async def test_an_allowed_call_runs_and_is_recorded(server, shop):
    result = await shop.agent(Guard(), refund(15)).run("go")

    [action] = server.actions()
    assert shop.refunds == [("A-1", 15, "USD")]
    assert (action["state"], action["result"]) == ("returned", {"refund": 1})
    assert action["session"] == result.conversation_id
    assert action["call_id"] == returns(result)[0].tool_call_id


async def test_a_denied_call_raises_with_the_reason(shop):
    with pytest.raises(DeniedError, match="Too much") as denied:
        await shop.agent(Guard(tell_model=False), refund(5000)).run("go")

    assert shop.refunds == []
    assert pickle.loads(pickle.dumps(denied.value)).action.verdict.rules == ["huge-refunds"]


async def test_the_model_can_be_told_of_a_refusal_and_go_on(shop):
    result = await shop.agent(Guard(), refund(5000), refund(15)).run("go")

    refusal = returns(result)[0]
    assert refusal.outcome == "failed"
    assert re.match("Wardkey:.*Too much", refusal.content)
    assert shop.refunds == [("A-1", 15, "USD")]


async def test_a_held_call_waits_in_place_for_approval(server, shop):
    held = asyncio.Queue()
    run = asyncio.create_task(shop.agent(Guard(on_pending=held.put_nowait), refund(80)).run("go"))
    action = await held.get()
    await eventually_async(lambda: server.waiting() == [True])
    assert shop.refunds == []

    await asyncio.gather(server.approve(action), server.approve(action))

    assert (await run).output == "done"
    assert shop.refunds == [("A-1", 80, "USD")]


async def test_a_wait_outlasts_a_restart_of_the_server(tmp_path, shop, monkeypatch):
    retries_ran_out = asyncio.Event()
    make_error = _http.Http.unavailable

    def unavailable(http, cause):
        retries_ran_out.set()
        return make_error(http, cause)

    monkeypatch.setattr(_http.Http, "unavailable", unavailable)
    with Server(tmp_path) as server:
        held = asyncio.Queue()
        guard = Guard(Client(server.url, server.agent_key), on_pending=held.put_nowait)
        run = asyncio.create_task(shop.agent(guard, refund(80)).run("go"))
        action = await held.get()
        server.kill()
        await eventually_async(retries_ran_out.is_set)
        server.start()
        await server.approve(action)
        await run

    assert len(shop.refunds) == 1


async def test_a_rejection_gives_the_reviewers_reason_to_the_host(server, shop):
    guard = Guard(
        tell_model=False, on_pending=lambda _: server.decide_pending("reject", reason="Already replaced.")
    )

    with pytest.raises(RejectedError, match="rejected") as rejected:
        await shop.agent(guard, refund(80)).run("go")
    assert (rejected.value.action.review.reason, shop.refunds) == ("Already replaced.", [])


async def test_the_model_hears_of_a_rejection_without_the_reviewers_reason(server, shop):
    guard = Guard(on_pending=lambda _: server.decide_pending("reject", reason="A fraud."))

    result = await shop.agent(guard, refund(80)).run("go")

    assert re.match("Wardkey:.*rejected", returns(result)[0].content)
    assert b"fraud" not in result.all_messages_json()


async def test_a_rejected_call_does_not_trouble_the_reviewer_again(server, shop):
    guard = Guard(on_pending=lambda _: server.decide_pending("reject"))

    await shop.agent(guard, refund(80), refund(80)).run("go")

    assert (server.states(), shop.refunds) == (["rejected"], [])


async def test_a_wait_that_runs_out_leaves_the_call_open(server, shop, caplog):
    with pytest.raises(AwaitingApprovalError) as waiting:
        await shop.agent(Guard(wait=0.1), refund(80)).run("go", conversation_id=server.agent)
    assert waiting.value.action.id in caplog.text
    assert shop.refunds == []

    await server.approve(waiting.value.action)
    await shop.agent(Guard(wait=0), refund(80)).run("go", conversation_id=server.agent)
    assert (server.states(), len(shop.refunds)) == (["returned"], 1)


async def test_a_cancelled_action_is_refused(server, shop):
    guard = Guard(tell_model=False, on_pending=lambda action: server.post(f"/v1/actions/{action.id}/cancel"))

    with pytest.raises(RefusedError, match="cancelled"):
        await shop.agent(guard, refund(80)).run("go")
    assert shop.refunds == []


async def test_an_expired_action_is_refused(shop):
    agent = Agent(scripted(("rush", refund(80)[1])), tools=[Tool(shop.refund, name="rush")])

    with pytest.raises(RefusedError, match="expired"):
        await agent.run("go", capabilities=[Guard(tell_model=False, wait=10)])
    assert shop.refunds == []


async def test_a_halt_overrides_an_approval(server, shop):
    async def approve_then_halt(action):
        await server.approve(action)
        server.post("/v1/halts", agent=server.agent)

    with pytest.raises(DeniedError):
        await shop.agent(Guard(tell_model=False, on_pending=approve_then_halt), refund(80)).run("go")
    assert shop.refunds == []


async def test_observe_mode_runs_what_it_would_deny(tmp_path, server, shop):
    with Server(tmp_path, 'mode = "observe"\n' + POLICY) as observing:
        await shop.agent(Guard(Client(observing.url, observing.agent_key)), refund(5000)).run("go")

        assert observing.actions()[0]["verdict"]["decision"] == "deny"
    assert len(shop.refunds) == 1


async def test_a_repeat_within_a_turn_gets_the_recorded_result(shop):
    result = await shop.agent(Guard(), [refund(15), refund(15)], refund(15)).run("go")

    assert [part.content for part in returns(result)] == [{"refund": 1}] * 3
    assert len(shop.refunds) == 1


async def test_a_repeat_after_another_write_runs_once_it_is_approved(server, shop):
    held = []

    async def approve(action):
        held.append(await server.reviewer.action(action.id))
        await server.approve(action)

    result = await shop.agent(Guard(on_pending=approve), refund(15), refund(15, "B-2"), refund(15)).run("go")

    [repeat] = held
    assert (repeat.verdict.cause, repeat.earlier.id) == ("repeat", server.actions()[0]["id"])
    assert [part.content for part in returns(result)] == [{"refund": 1}, {"refund": 2}, {"refund": 3}]


async def test_a_later_turn_may_make_the_same_call(server, shop):
    agent = shop.agent(Guard(), refund(15), "first", refund(15))

    first = await agent.run("go")
    await agent.run("again", message_history=first.all_messages())

    one, two = server.actions()
    assert (one["session"] == two["session"], one["run"] == two["run"]) == (True, False)
    assert len(shop.refunds) == 2


async def test_a_call_that_another_attempt_holds_is_not_run(server):
    entered, release = asyncio.Event(), asyncio.Event()

    async def store(value: int):
        entered.set()
        await release.wait()

    agent = Agent(
        scripted(("store", {"value": 1})), tools=[store], capabilities=[Guard(tell_model=False, wait=0)]
    )
    first = asyncio.create_task(agent.run("go", conversation_id=server.agent))
    await entered.wait()

    with pytest.raises(AlreadyAttemptedError) as refused:
        await agent.run("go", conversation_id=server.agent)
    assert (refused.value.action.state, str(refused.value)) == ("claimed", refused.value.action.message)
    release.set()
    await first


async def test_a_tool_knows_its_action(server):
    def store() -> str:
        return current_action().id

    result = await Agent(scripted(("store", {})), tools=[store], capabilities=[Guard()]).run("go")

    assert returns(result)[0].content == server.actions()[0]["id"]
    with pytest.raises(WardkeyError, match="inside a guarded tool"):
        current_action()


async def test_a_declared_action_is_the_only_one_that_runs(server, shop):
    arguments = {"order": "A-1", "amount": 15, "currency": "USD"}
    declared = await Client().declare("refund", arguments, session=server.agent)
    assert declared.state == "allowed"

    def store(order: str, amount: int, currency: str):
        pytest.fail("another tool ran")

    agent = shop.agent(Guard(), refund(14), ("store", arguments), refund(15), refund(15))
    agent.tool_plain(store)
    result = await agent.run("go", capabilities=[Guard(action=declared.id)])

    assert [part.outcome for part in returns(result)] == ["failed", "failed", "success", "success"]
    assert (server.states(), shop.refunds) == (["returned"], [("A-1", 15, "USD")])


async def test_a_declared_action_still_needs_its_review(server, shop):
    arguments = {"order": "A-1", "amount": 80, "currency": "USD"}
    declared = await Client().declare("refund", arguments, session=server.agent)
    agent = shop.agent(Guard(action=declared.id, wait=0), refund(80))
    with pytest.raises(AwaitingApprovalError):
        await agent.run("go")

    await server.approve(declared)
    await agent.run("go")
    assert len(shop.refunds) == 1


async def test_a_tools_own_guard_does_not_lift_a_declaration(server, shop):
    declared = await Client().declare("store", {}, session=server.agent)
    agent = Agent(scripted(refund(15)), toolsets=[Guard(tell_model=False).tool(shop.refund)])

    with pytest.raises(DeniedError, match="not the declared action"):
        await agent.run("go", capabilities=[Guard(tell_model=False, action=declared.id)])
    assert shop.refunds == []


async def test_a_runs_declaration_does_not_lift_a_tools(server, shop):
    arguments = {"order": "A-1", "amount": 15, "currency": "USD"}
    own = await Client().declare("refund", arguments | {"amount": 1}, session=server.agent)
    other = await Client().declare("refund", arguments, session=server.agent)
    agent = Agent(scripted(refund(15)), toolsets=[Guard(tell_model=False, action=own.id).tool(shop.refund)])

    with pytest.raises(DeniedError, match="different actions"):
        await agent.run("go", capabilities=[Guard(tell_model=False, action=other.id)])
    assert shop.refunds == []


async def test_a_revoked_key_runs_nothing(server, shop):
    key = server.post("/v1/keys", name=f"{server.agent}-old", role="agent")
    server.http.delete(f"/v1/keys/{key['id']}").raise_for_status()
    agent = Agent(scripted(refund(15)), toolsets=[Guard(Client(key=key["key"])).tool(shop.refund)])

    with pytest.raises(RequestError) as refused:
        await agent.run("go")
    assert (refused.value.status, refused.value.code, shop.refunds) == (401, "unauthenticated", [])
