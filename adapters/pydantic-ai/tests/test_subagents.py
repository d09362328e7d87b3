"""A sub-agent's held call suspends the whole run, and the sub-agent goes on from there."""

import asyncio

import pytest
from pydantic_ai import Agent, DeferredToolRequests, Tool, UserError

from script import refund, returns, scripted
from wardkey_pydantic_ai import Client, Guard, resume

DEFERRING = [str, DeferredToolRequests]


def supervisor(*clerks, name="delegate", together=False, **options):
    """With no options it has no guard of its own, as suits one that is itself a sub-agent."""

    async def delegate() -> list[str]:
        runs = (clerk.run("Refund.") for clerk in clerks)
        if not together:
            return [(await run).output for run in runs]
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(run) for run in runs]
        return [task.result().output for task in tasks]

    settings = {"output_type": DEFERRING, "capabilities": [Guard(defer=True, **options)]} if options else {}
    return Agent(scripted((name, {})), tools=[Tool(delegate, name=name)], **settings)


def clerk(shop, *steps, **settings):
    return Agent(scripted(*steps), tools=[shop.refund], **settings)


def question(result):
    [entry] = result.output.metadata.values()
    return entry["wardkey"]


def refund_states(server):
    return [action["state"] for action in server.actions() if action["tool"] == "refund"]


def amounts(shop):
    return [amount for _, amount, _ in shop.refunds]


@pytest.mark.parametrize("depth", [1, 2])
async def test_the_work_before_and_beside_a_held_call_is_not_done_again(server, shop, depth):
    helper = clerk(shop, refund(1), [refund(80), refund(2)], "Paid.")
    agent = supervisor(helper if depth == 1 else supervisor(helper), wait=0)

    held = await agent.run("go")
    early = await resume(agent, held.all_messages_json())
    assert question(early) == question(held)
    assert (question(held)["tool"], question(held)["arguments"]["amount"]) == ("refund", 80)

    await server.decide_pending("approve")
    results = await asyncio.gather(*(resume(agent, each.all_messages_json()) for each in (held, early)))

    assert [returns(result)[0].content for result in results] == [["Paid." if depth == 1 else "done"]] * 2
    assert (amounts(shop), set(server.states())) == ([1, 2, 80], {"returned"})


async def test_a_sub_agent_that_had_finished_does_not_start_over(server, shop):
    agent = supervisor(
        clerk(shop, refund(1), refund(2), "First."), clerk(shop, refund(80), "Second."), wait=0
    )
    held = await agent.run("go")
    await server.decide_pending("approve")

    result = await resume(agent, held.all_messages_json())

    assert (returns(result)[0].content, amounts(shop)) == (["First.", "Second."], [1, 2, 80])


async def test_a_task_group_suspends_too(server, shop):
    agent = supervisor(clerk(shop, refund(80), "Paid."), together=True, wait=0)
    held = await agent.run("go")
    await server.decide_pending("approve")

    assert returns(await resume(agent, held.all_messages_json()))[0].content == ["Paid."]


async def test_a_sub_agent_whose_answer_comes_beside_a_held_call_suspends(server, shop):
    step = [refund(80), ("final_result", {"response": 7})]
    agent = supervisor(clerk(shop, step, output_type=int, end_strategy="exhaustive"), wait=0)
    held = await agent.run("go")
    await server.decide_pending("approve")

    assert returns(await resume(agent, held.all_messages_json()))[0].content == [7]
    assert amounts(shop) == [80]


async def test_the_end_users_yes_covers_only_the_call_that_was_shown(server, shop):
    agent = supervisor(clerk(shop, [refund(81, "MINE-1"), refund(82, "MINE-2")]), wait=0)
    asked = await resume(agent, (await agent.run("go")).all_messages_json())
    assert amounts(shop) == []

    yes = asked.output.build_results(approve_all=True)
    second = await resume(agent, asked.all_messages_json(), deferred_tool_results=yes)

    assert amounts(shop) == [question(asked)["arguments"]["amount"]]
    assert question(second)["id"] != question(asked)["id"]


async def test_a_decline_ends_every_held_call_of_the_sub_agent(server, shop):
    agent = supervisor(clerk(shop, [refund(80), refund(80, "MINE-1")]), wait=0)
    asked = await agent.run("go")

    no = asked.output.build_results(approvals={asked.output.approvals[0].tool_call_id: False})
    await resume(agent, asked.all_messages_json(), deferred_tool_results=no)

    assert (sorted(refund_states(server)), shop.refunds) == (["cancelled", "rejected"], [])


async def test_under_a_write_the_sub_agent_waits_in_place(server, shop):
    agent = supervisor(clerk(shop, refund(80)), name="store", on_pending=server.approve)

    assert ((await agent.run("go")).output, server.states()) == ("done", ["returned", "returned"])


async def test_under_another_key_the_sub_agent_waits_in_place(server, shop):
    own = Guard(Client(key=server.key_of(f"{server.agent}-clerk")), defer=True, on_pending=server.approve)
    agent = supervisor(clerk(shop, refund(80), capabilities=[own]), wait=0)

    assert ((await agent.run("go")).output, amounts(shop)) == ("done", [80])


async def test_a_harmless_tool_that_cannot_be_entered_again_names_the_remedy(shop):
    agent = supervisor(
        Agent(scripted(("look", {})), tools=[Tool(lambda: 1, name="look")]), name="tidy", wait=0
    )
    held = await agent.run("go")

    with pytest.raises(UserError, match='effect = "read"'):
        await resume(agent, held.all_messages_json())
