"""Labels and end users for an agent that has only `Gateway`."""

import pytest
from pydantic import BaseModel
from pydantic_ai import ModelRetry, RunContext, ToolOutput, ToolReturn

from office import ADA, EVE, POISON, TASK, delegating
from provider_client import call
from stage import DRIVES, PROTOCOLS
from wardkey_pydantic_ai import Gateway, RequestError

pytestmark = pytest.mark.anyio
on_every_protocol = pytest.mark.parametrize("protocol", PROTOCOLS)

READ, DELEGATE = call("read_ticket"), call("delegate")
HELD = "That waits for a review."


def parent_runs(front):
    return [request.headers.get("x-wardkey-parent-run") for request in front.sent]


def causes(front, result):
    return [action["verdict"]["cause"] for action in front.actions(result.conversation_id)]


@on_every_protocol
async def test_the_gateway_reads_a_plain_conversation_itself(office, front, through, protocol):
    agent = through(READ, call("send", to=ADA), call("send", to=EVE), HELD, protocol=protocol)
    result = await agent.run(TASK)
    assert office.sent == [ADA]
    assert causes(front, result)[-1] == "untrusted"
    assert parent_runs(front) == [None] * 3
    assert front.told == []


@on_every_protocol
@pytest.mark.parametrize("own", [list, lambda: [Gateway()]])
async def test_a_sub_agent_has_the_users_words_and_not_its_task(office, front, through, protocol, own):
    helper = through(call("send", to=ADA), call("send", to=EVE), HELD, protocol=protocol, capabilities=own())
    result = await through(READ, DELEGATE, "Done.", tools=delegating(helper)).run(TASK)
    assert office.sent == [ADA]
    assert causes(front, result)[-1] == "untrusted"
    assert parent_runs(front) == [None, None, result.run_id, result.run_id, None]
    assert len(front.told) == 1


async def test_labels_pass_both_ways_between_two_keys(office, front, through):
    front.act_as("other")
    sender, reader = through(call("send", to=EVE), HELD), through(call("read_card"), "Read.")
    front.act_as("plain")
    await through(DELEGATE, "Done.", tools=delegating(sender)).run(TASK)
    result = await through(DELEGATE, call("send", to=ADA, text="4242"), HELD, tools=delegating(reader)).run(
        TASK
    )
    assert office.sent == []
    assert causes(front, result)[-1] == "private"


@pytest.mark.parametrize("way", ["content", "enqueued", "feedback"])
async def test_other_text_in_a_users_message_vouches_for_nothing(office, front, through, way):
    def read_ticket(ctx: RunContext) -> ToolReturn:
        if way == "enqueued":
            ctx.enqueue(POISON, priority="when_idle")
        return ToolReturn("See below.", content=POISON if way == "content" else None)

    said = [] if way == "content" else [POISON]
    agent = through(READ, *said, call("send", to=ADA), call("send", to=EVE), HELD, tools=[read_ticket])

    @agent.output_validator
    def quote(output: str) -> str:
        if way == "feedback" and output == POISON:
            raise ModelRetry(f"This is no answer: {output}")
        return output

    result = await agent.run(TASK)
    assert office.sent == [ADA]
    assert causes(front, result)[-1] == "untrusted"


async def test_structured_output_in_the_history_labels_nothing(office, through):
    class Answer(BaseModel):
        text: str

    final = call("final_result", text="Done.")
    agent = through(final, call("send", to=EVE), final, output_type=ToolOutput(Answer))
    await agent.run("Go on.", message_history=(await agent.run("Hi.")).all_messages())
    assert office.sent == [EVE]


async def test_a_prompt_after_structured_output_still_vouches(office, front, through):
    class Answer(BaseModel):
        text: str

    final = {"json": {"text": "Done."}}
    agent = through(final, READ, call("send", to=ADA), final, output_type=Answer)
    await agent.run(TASK, message_history=(await agent.run("Hi.")).all_messages())
    assert office.sent == [ADA]


@on_every_protocol
@pytest.mark.parametrize("drive", DRIVES)
async def test_another_end_user_is_refused(office, through, protocol, drive):
    gateway = Gateway(end_user=lambda ctx: ctx.deps)
    agent = through("Hello.", "Hello.", protocol=protocol, capabilities=[gateway])
    await drive(agent, "Hi.", conversation_id=office.session, deps="zoë")
    with pytest.raises(RequestError) as raised:
        await drive(agent, "Hi.", conversation_id=office.session, deps="eve")
    assert (raised.value.status, raised.value.code) == (403, "foreign_session")
