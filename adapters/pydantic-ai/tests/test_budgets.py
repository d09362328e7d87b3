"""A run's budget, at each door."""

import pytest
from pydantic_ai import DeferredToolRequests
from pydantic_ai.models.fallback import FallbackModel

from office import ADA, DELEGATE, EVE, READ, TASK, delegating, obeying, send
from provider_client import call
from stage import DRIVES, PROTOCOLS
from wardkey_pydantic_ai import Guard, OverBudgetError, Pipeline, resume

pytestmark = pytest.mark.anyio

FIND = ("find_customer", {})


async def test_a_denial_ends_the_run_even_if_the_model_is_told_of_others(office, front):
    front.act_as("two_calls")
    agent = office.agent(READ, FIND, send(ADA), "Done.", send(ADA), capabilities=[Guard()])
    with pytest.raises(OverBudgetError, match="tool_calls") as raised:
        await agent.run(TASK, conversation_id=office.session)
    assert raised.value.action.verdict.cause == "over_budget"
    assert office.sent == []


async def test_a_sub_agent_shares_the_budget_and_the_next_turn_has_its_own(office, front):
    front.act_as("two_calls")
    helper = office.agent(FIND, send(ADA), capabilities=[])
    with pytest.raises(OverBudgetError):
        await office.agent(DELEGATE, tools=delegating(helper)).run(TASK, conversation_id=office.session)
    await office.agent(send(ADA)).run(TASK, conversation_id=office.session)
    assert office.sent == [ADA]


async def test_a_resume_keeps_the_budget(office, front):
    front.act_as("two_calls")
    settings = {"capabilities": [Guard(defer=True)], "output_type": [str, DeferredToolRequests]}
    agent = office.agent(READ, send(EVE), send(ADA), **settings)
    first = await agent.run(TASK)
    await front.server.decide_pending("approve")
    with pytest.raises(OverBudgetError):
        await resume(agent, first.all_messages())
    assert office.sent == [EVE]


async def test_a_response_is_charged_before_its_tools_are_proposed(office, front):
    front.act_as("few_tokens")
    with pytest.raises(OverBudgetError, match="tokens"):
        await office.agent(model=obeying(send(ADA), tokens=2000)).run(TASK)
    assert office.sent == []


@pytest.mark.parametrize("order", [1, -1])
async def test_a_call_under_a_pipeline_is_charged_once(office, front, order):
    front.act_as("few_tokens")
    capabilities = [Guard(), Pipeline("private")][::order]
    await office.agent(model=obeying(FIND, send(ADA), tokens=300), capabilities=capabilities).run("Go.")
    assert office.sent == [ADA]


async def test_a_hook_refuses_the_call_and_nothing_falls_back(office, front):
    front.act_as("two_steps")
    model = FallbackModel(obeying(READ, FIND), obeying("From the spare."))
    with pytest.raises(OverBudgetError, match="steps"):
        await office.agent(model=model, capabilities=[Pipeline("private")]).run("Go.")


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("drive", DRIVES)
async def test_the_gateway_refuses_the_call_once_and_nothing_falls_back(front, through, protocol, drive):
    front.act_as("two_steps")
    agent = through(call("read_ticket"), call("find_customer"), "Done.", protocol=protocol)
    with pytest.raises(OverBudgetError, match="steps"):
        await drive(agent, "Go.", model=FallbackModel(agent.model, obeying("From the spare.")))
    assert len(front.sent) == 3
