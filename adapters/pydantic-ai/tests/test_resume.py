"""Native deferral. Nothing that is saved or passed back counts as an approval."""

import asyncio
import json

import pytest
from pydantic_ai import (
    Agent,
    DeferredToolRequests,
    DeferredToolResults,
    FunctionToolset,
    Tool,
    ToolApproved,
    ToolReturn,
    UserError,
)
from pydantic_ai.capabilities import HandleDeferredToolCalls

from script import refund, returns, scripted
from wardkey_pydantic_ai import Guard, resume


def saved(result):
    assert isinstance(result.output, DeferredToolRequests)
    return result.all_messages_json()


@pytest.fixture
def agent(shop):
    return shop.agent(Guard(defer=True), refund(80))


async def test_a_held_call_suspends_and_resumes(server, shop, agent):
    result = await agent.run("go")
    [action] = server.actions()
    [metadata] = result.output.metadata.values()
    held = {
        name: action[name]
        for name in ("id", "digest", "review_url", "ask", "can_remember", "tool", "arguments")
    }
    assert metadata["wardkey"] == {**held, "question": None, "reason": action["verdict"]["reason"]}

    await server.decide_pending("approve")

    assert (await resume(agent, saved(result))).output == "done"
    assert shop.refunds == [("A-1", 80, "USD")]


async def test_resuming_early_suspends_again_on_the_same_action(server, shop, agent):
    early = await resume(agent, saved(await agent.run("go")))
    assert (server.states(), shop.refunds) == (["pending"], [])

    await server.decide_pending("approve")
    await resume(agent, early.all_messages())
    assert (server.states(), len(shop.refunds)) == (["returned"], 1)


async def test_racing_and_replayed_resumes_run_the_tool_once(server, shop, agent):
    history = saved(await agent.run("go"))
    await server.decide_pending("approve")

    results = await asyncio.gather(*(resume(agent, history) for _ in range(8)))
    results.append(await resume(agent, history))

    assert [returns(result)[0].content for result in results] == [{"refund": 1}] * 9
    assert len(shop.refunds) == 1


async def test_a_replay_after_erasure_does_not_run_the_tool(server, shop, agent):
    history = saved(await agent.run("go"))
    await server.decide_pending("approve")
    await resume(agent, history)
    server.post(f"/v1/actions/{server.actions()[0]['id']}/erase")

    assert "already run" in returns(await resume(agent, history))[0].content
    assert len(shop.refunds) == 1


async def test_a_rejection_survives_the_resume(server, shop, agent):
    history = saved(await agent.run("go"))
    await server.decide_pending("reject")

    result = await resume(agent, history)
    assert (result.output, returns(result)[0].outcome, shop.refunds) == ("done", "failed", [])


@pytest.mark.parametrize("as_json", [False, True])
async def test_a_conversation_is_resumed_as_its_messages_are(server, shop, agent, as_json):
    adapter = pytest.importorskip("pydantic_ai.conversation").ConversationTypeAdapter
    conversation = (await agent.run("go")).conversation
    await server.decide_pending("approve")

    result = await resume(agent, adapter.dump_json(conversation) if as_json else conversation)
    assert (result.output, len(shop.refunds)) == ("done", 1)


async def test_edited_history_is_a_new_action(server, shop, agent):
    history = json.loads(saved(await agent.run("go")))
    await server.decide_pending("approve")
    history[1]["parts"][0]["args"]["amount"] = 900

    result = await resume(agent, json.dumps(history))

    assert isinstance(result.output, DeferredToolRequests)
    assert (server.states(), shop.refunds) == (["allowed", "pending"], [])


async def test_override_args_are_a_new_action(server, shop, agent):
    first = await agent.run("go")
    await server.decide_pending("approve")
    override = ToolApproved(override_args={"order": "A-1", "amount": 900})
    results = first.output.build_results(approvals={first.output.approvals[0].tool_call_id: override})

    await agent.run(message_history=first.all_messages(), deferred_tool_results=results)

    assert [action["arguments"]["amount"] for action in server.actions()] == [80, 900]
    assert shop.refunds == []


async def test_the_frameworks_approval_is_no_approval(server, shop, agent):
    first = await agent.run("go")
    claims = {call.tool_call_id: {"wardkey": {"granted": True}} for call in first.output.approvals}
    results = first.output.build_results(approve_all=True, metadata=claims)
    approve_all = HandleDeferredToolCalls(lambda _, requests: requests.build_results(approve_all=True))

    result = await agent.run(
        message_history=first.all_messages(), deferred_tool_results=results, capabilities=[approve_all]
    )

    assert isinstance(result.output, DeferredToolRequests)
    assert (server.states(), shop.refunds) == (["pending"], [])


async def test_resuming_without_the_guard_runs_nothing(shop, agent):
    history = saved(await agent.run("go"))

    with pytest.raises(UserError, match="No guard covers `refund`"):
        await resume(Agent(scripted(), tools=[shop.refund]), history)
    assert shop.refunds == []


async def test_a_decision_reaches_only_its_own_call(server, shop):
    agent = shop.agent(Guard(defer=True), [refund(80, "A-1"), refund(80, "B-2"), refund(15, "C-3")])
    first = await agent.run("go")
    [second] = [action for action in server.actions() if action["arguments"]["order"] == "B-2"]
    await server.reviewer.review(second["id"], "approve", digest=second["digest"])

    result = await resume(agent, saved(first))

    assert [order for order, _, _ in shop.refunds] == ["C-3", "B-2"]
    assert [call.args["order"] for call in result.output.approvals] == ["A-1"]


@pytest.mark.parametrize("alone", [False, True])
async def test_one_turn_stays_one_run_over_several_resumes(server, alone):
    ran = []

    def mail(to: str):
        ran.append(to)
        # The framework files `content` as a user's prompt, which must not look like a new turn.
        return ToolReturn("sent", content="A copy.")

    steps = [("mail", {"to": to}) for to in "abca"]
    guard = Guard(defer=True)
    tools = {"toolsets": [guard.tool(mail)]} if alone else {"tools": [mail], "capabilities": [guard]}
    agent = Agent(scripted(*steps), output_type=[str, DeferredToolRequests], **tools)
    result = await agent.run("go")
    for _ in "abc":
        await server.decide_pending("approve")
        result = await resume(agent, saved(result))

    # Only within one run is the second mail to `a` a repeat.
    first, *_, repeat = server.actions()
    assert (repeat["earlier"]["id"], ran) == (first["id"], ["a", "b", "c"])
    await server.decide_pending("approve")
    result = await resume(agent, saved(result))

    assert (result.output, ran) == ("done", ["a", "b", "c", "a"])
    assert len({action["run"] for action in server.actions()}) == 1


async def test_content_returned_beside_a_held_call_begins_no_turn(server, shop):
    def store():
        return ToolReturn("stored", content="A copy.")

    agent = shop.agent(Guard(defer=True), [("store", {}), refund(80)], ("store", {}))
    agent.tool_plain(store)
    history = saved(await agent.run("go"))
    await server.decide_pending("approve")

    await resume(agent, history)
    assert server.states() == ["returned", "returned", "pending"]
    assert server.actions()[-1]["verdict"]["cause"] == "repeat"
    assert len({action["run"] for action in server.actions()}) == 1


async def test_a_single_guarded_tool_suspends_and_resumes(server, shop):
    agent = Agent(
        scripted(refund(80), refund(80)),
        toolsets=[Guard(defer=True).tool(shop.refund)],
        output_type=[str, DeferredToolRequests],
    )
    history = saved(await agent.run("go"))
    await server.decide_pending("approve")

    assert (await resume(agent, history)).output == "done"
    assert len(shop.refunds) == 1


async def test_the_hosts_own_approval_comes_before_the_claim(server, shop):
    agent = Agent(
        scripted(refund(15)),
        toolsets=[lambda _: FunctionToolset([shop.refund]).approval_required()],
        output_type=[str, DeferredToolRequests],
        capabilities=[Guard(defer=True)],
    )
    first = await agent.run("go")
    with pytest.raises(UserError, match="need to be provided"):
        await resume(agent, saved(first))
    assert (server.states(), shop.refunds) == ([], [])

    own = DeferredToolResults(approvals={first.output.approvals[0].tool_call_id: True})
    await resume(agent, saved(first), deferred_tool_results=own)
    assert (server.states(), len(shop.refunds)) == (["returned"], 1)


async def test_a_tool_that_requires_approval_still_needs_the_reviewer(server, shop):
    agent = Agent(
        scripted(refund(80)),
        tools=[Tool(shop.refund, requires_approval=True)],
        output_type=[str, DeferredToolRequests],
        capabilities=[Guard(defer=True)],
    )
    first = await agent.run("go")
    own = first.output.build_results(approve_all=True)

    held = await resume(agent, saved(first), deferred_tool_results=own)
    assert (server.states(), shop.refunds) == (["pending"], [])

    await server.decide_pending("approve")
    await resume(agent, saved(held))
    assert len(shop.refunds) == 1


async def test_a_stream_suspends_and_resumes(server, shop, agent):
    async with agent.run_stream("go") as stream:
        requests = await stream.get_output()
    await server.decide_pending("approve")

    results = requests.build_results(approve_all=True)
    async with agent.run_stream(
        message_history=stream.all_messages(), deferred_tool_results=results
    ) as stream:
        assert await stream.get_output() == "done"
    assert (server.states(), len(shop.refunds)) == (["returned"], 1)


async def test_a_finished_conversation_cannot_be_resumed(shop):
    agent = shop.agent(Guard())

    with pytest.raises(ValueError, match="nothing to resume"):
        await resume(agent, (await agent.run("go")).all_messages())
