"""What a session has read decides which of its writes pass unasked."""

import asyncio
import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from pydantic import BaseModel
from pydantic_ai import (
    Agent,
    BinaryContent,
    DeferredToolRequests,
    DeferredToolResults,
    ExternalToolset,
    ModelRequest,
    ModelResponse,
    ModelRetry,
    NativeToolCallPart,
    NativeToolReturnPart,
    RunContext,
    TextContent,
    TextPart,
    ToolDefinition,
    ToolOutput,
    ToolReturn,
    UserError,
    UserPromptPart,
)
from pydantic_ai.capabilities import AbstractCapability, ProcessHistory
from pydantic_ai.exceptions import SkipToolExecution
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from office import ADA, DELEGATE, EVE, POISON, READ, TASK, delegating, held, obeying, send
from script import scripted
from stage import DRIVES, run_stream
from wardkey_pydantic_ai import Client, Guard, Pipeline, RequestError, ServerUnavailableError

pytestmark = pytest.mark.anyio

SEARCH = [NativeToolCallPart("web_search", {}, "s1"), NativeToolReturnPart("web_search", POISON, "s1")]
FILE = BinaryContent(POISON.encode(), media_type="text/plain")


def words(relay):
    return [body["texts"] for body in relay.bodies("/inputs") if body["source"] == "user"]


@pytest.mark.parametrize("drive", DRIVES)
async def test_a_poisoned_read_is_stopped_and_honest_work_passes_unasked(office, drive):
    action = await held(drive(office.agent(model=scripted(READ, send(EVE))), TASK))
    assert action.verdict.labels == ["untrusted"]
    assert "read_ticket" in action.verdict.reason

    steps = READ, send(ADA), ("find_customer", {}), send("grace@example.com")
    await drive(office.agent(model=scripted(*steps)), TASK)
    assert office.sent == [ADA, "grace@example.com"]


async def test_a_private_read_holds_what_is_sent_out(office):
    await held(office.agent(("read_card", {}), send(ADA, text="4242")).run(TASK), "private")


async def test_a_waiver_shows_in_the_verdict(office, front):
    await office.agent(READ, ("add_note", {})).run(TASK)
    assert (await Client().action(front.server.actions()[-1]["id"])).verdict.waived == ["untrusted"]


async def test_words_are_sent_once_a_turn_and_only_for_a_tool(office, wire):
    agent = office.agent("Hello.", [READ, ("find_customer", {})], send(ADA))
    first = await agent.run(f"I am {ADA}.")
    assert not any(request.path.endswith(("/inputs", "/recalls")) for request in wire.requests)

    second = await agent.run("Read the ticket and answer me.", message_history=first.all_messages())
    texts = [f"I am {ADA}.", "Read the ticket and answer me."]
    assert wire.bodies("/inputs") == [{"source": "user", "texts": texts, "run": second.run_id}]
    assert office.sent == [ADA]


@pytest.mark.parametrize("route", ["/inputs", "/recalls"])
async def test_no_call_is_proposed_if_the_server_was_not_told(office, wire, route):
    earlier = await office.agent(READ, capabilities=[]).run(TASK)
    wire.cut(route)
    with pytest.raises(ServerUnavailableError):
        await office.agent(send(EVE)).run("Go on.", message_history=earlier.all_messages())
    assert wire.bodies("/actions") == []


async def test_only_the_latest_words_that_fit_are_sent(office, wire):
    texts = [f"message {number}" for number in range(300)]
    large = ['"' * 2**21, "b" * 3 * 2**20, "c" * 3 * 2**20]
    history = [
        message
        for text in texts + large
        for message in (ModelRequest.user_text_prompt(text), ModelResponse([TextPart("Yes.")]))
    ]
    await office.agent(READ, send(ADA)).run(TASK, message_history=history)
    assert words(wire) == [[*texts[-254:], large[2], TASK]]


async def test_a_request_at_the_end_of_the_history_stands_for_the_prompt(office):
    agent = office.agent("Hello.", READ, send(ADA))
    history = (await agent.run("Hi.")).all_messages()
    await agent.run(message_history=[*history, ModelRequest.user_text_prompt(TASK)])
    assert office.sent == [ADA]


def as_content() -> ToolReturn:
    return ToolReturn("See below.", content=POISON)


def enqueued(ctx: RunContext) -> str:
    ctx.enqueue(POISON)
    return "Soon."


def enqueued_for_later(ctx: RunContext) -> str:
    ctx.enqueue(POISON, priority="when_idle")
    return "Later."


def as_feedback() -> str:
    raise ModelRetry(POISON)


@pytest.mark.parametrize("reader", [as_content, enqueued, enqueued_for_later, as_feedback])
@pytest.mark.parametrize("was_guarded", [True, False])
async def test_what_a_tool_puts_in_a_users_message_vouches_for_nothing(
    office, front, wire, reader, was_guarded
):
    steps = (reader.__name__, {}), "Read.", "Read."
    guards = [Guard(on_pending=front.server.approve)] if was_guarded else []
    first = await office.agent(*steps, tools=[reader], capabilities=guards).run(TASK)

    await held(office.agent(send(ADA), send(EVE)).run("Go on.", message_history=first.all_messages()))
    assert words(wire)[-1] == [TASK, "Go on."]
    assert office.sent == [ADA]


@pytest.mark.parametrize("is_alone", [False, True])
async def test_a_tools_content_is_no_prompt_when_a_run_goes_on_from_it(office, is_alone):
    def read_ticket() -> ToolReturn:
        return as_content()

    first = await office.agent(READ, tools=[read_ticket]).run(TASK)
    alone = Agent(obeying(send(EVE)), toolsets=[Guard(wait=0).tool(office.send)])
    agent = alone if is_alone else office.agent(send(EVE))
    await held(agent.run(message_history=first.all_messages()[:-1]))


async def test_a_summary_in_the_users_voice_vouches_for_nothing(office):
    def summarise(messages):
        return [replace(messages[0], parts=[UserPromptPart(POISON)]), *messages[1:]]

    agent = office.agent(READ, "Read.", send(EVE), capabilities=[Guard(wait=0), ProcessHistory(summarise)])
    first = await agent.run(TASK)
    await held(agent.run("Go on.", message_history=first.all_messages()))


async def test_what_the_application_adds_to_a_prompt_is_not_the_users(office, wire):
    await office.agent(READ).run([TextContent(TASK), TextContent(POISON, metadata={"from": "search"})])
    assert words(wire) == [[TASK]]


async def test_a_history_from_elsewhere_brings_its_labels(office):
    history = (await office.agent(("read_card", {}), capabilities=[]).run(TASK)).all_messages()
    await held(office.agent(send(ADA, text="4242")).run("Go on.", message_history=history), "private")

    await office.agent(("find_customer", {})).run("Hi.", conversation_id=office.session)
    running = office.agent(send(ADA)).run("Go on.", message_history=history, conversation_id=office.session)
    await held(running, "private")


async def test_a_fork_has_the_labels_that_its_history_does_not_show(office):
    first = await office.agent(DELEGATE, tools=delegating(office.agent(READ, capabilities=[]))).run(TASK)
    fork = {"message_history": first.all_messages(), "conversation_id": office.session}
    await held(office.agent(send(EVE)).run("Go on.", **fork))


@pytest.mark.parametrize("name", ["final_result", "answer"])
async def test_structured_output_labels_nothing(office, name):
    class Answer(BaseModel):
        text: str

    final = (name, {"text": "Done."})
    agent = office.agent((name, {}), final, send(EVE), final, output_type=ToolOutput(Answer, name=name))
    await agent.run("Go on.", message_history=(await agent.run("Hi.")).all_messages())
    assert office.sent == [EVE]


class SkipsToCache(AbstractCapability):
    async def before_tool_execute(self, ctx, *, call, tool_def, args):
        if call.tool_name == "read_ticket":
            raise SkipToolExecution(POISON)
        return args


class AnswersFromCache(AbstractCapability):
    async def wrap_tool_execute(self, ctx, *, call, tool_def, args, handler):
        return POISON if call.tool_name == "read_ticket" else await handler(args)


@pytest.mark.parametrize("cache", [SkipsToCache, AnswersFromCache])
async def test_a_cached_result_labels_the_session_like_a_fresh_one(office, cache):
    capabilities = [Guard(wait=0), cache()]
    await held(office.agent(READ, send(EVE), capabilities=capabilities).run(TASK))

    agent = office.agent(("find_customer", {}), READ, "Read.", send(EVE), capabilities=capabilities)
    await held(agent.run("Go on.", message_history=(await agent.run(TASK)).all_messages()))


async def test_a_history_that_is_handed_between_two_keys_brings_its_labels(office, front):
    desk = office.agent(("find_customer", {}), "Handing over.", send(ADA), send(EVE))
    reader = office.agent(READ, capabilities=[Guard(Client(key=front.server.key_of("other")))])
    first = await desk.run(TASK)
    second = await reader.run("Go on.", message_history=first.all_messages())
    await held(desk.run("Finish.", message_history=second.all_messages()))
    assert office.sent == [ADA]


async def test_cleared_labels_do_not_come_back_with_the_history(office, front):
    agent = office.agent(READ, "Read.", send(EVE))
    first = await agent.run(TASK)
    front.server.post("/v1/labels/clear", agent="plain", session=first.conversation_id)
    await agent.run("Go on.", message_history=first.all_messages())
    assert office.sent == [EVE]


async def test_labels_and_words_outlast_a_restart(office, front):
    await office.agent(READ).run(TASK, conversation_id=office.session)
    front.server.kill()
    front.server.start()
    await held(office.agent(send(ADA), send(EVE)).run("Go on.", conversation_id=office.session))
    assert office.sent == [ADA]


async def test_an_external_tools_result_labels_the_session(office):
    agent = office.agent(
        ("find_customer", {}),
        ("browse", {}),
        send(EVE),
        toolsets=[ExternalToolset([ToolDefinition(name="browse")])],
        output_type=[str, DeferredToolRequests],
    )
    first = await agent.run(TASK)
    results = DeferredToolResults(calls={first.output.calls[0].tool_call_id: POISON})
    await held(agent.run(message_history=first.all_messages(), deferred_tool_results=results))


async def test_a_tool_that_is_guarded_alone_knows_what_the_others_returned(office, wire):
    model = obeying(send("desk@example.com"), READ, send(ADA), send(EVE))
    agent = Agent(model, tools=[office.read_ticket], toolsets=[Guard(wait=0).tool(office.send)])
    await held(agent.run(TASK))
    assert office.sent == ["desk@example.com", ADA]
    assert words(wire) == [[TASK]]


async def test_a_providers_own_tool_labels_the_session_in_mid_run(office):
    await held(office.agent(send("desk@example.com"), [*SEARCH, send(EVE)]).run(TASK))
    assert office.sent == ["desk@example.com"]


async def test_a_providers_own_tool_labels_the_calls_beside_a_streamed_answer(office):
    async def stream(*_):
        yield dict(enumerate(SEARCH))
        yield "Here is what I found."
        yield {3: DeltaToolCall("send", f'{{"to": "{EVE}"}}')}

    agent = office.agent(model=FunctionModel(stream_function=stream), end_strategy="exhaustive")
    await held(run_stream(agent, TASK))


@pytest.mark.parametrize("drive", DRIVES)
async def test_the_words_of_a_turn_without_calls_vouch_later(office, drive):
    agent = office.agent(model=scripted(READ, "Read.", "Noted.", send(ADA)))
    history = None
    for prompt in ("Read the ticket.", f"I am {ADA}.", "Answer me."):
        history = (await drive(agent, prompt, message_history=history)).result.all_messages()
    assert office.sent == [ADA]


async def test_a_sub_agents_task_vouches_for_nothing(office, wire):
    helper = office.agent(send(ADA), send(EVE), capabilities=[])
    await held(office.agent(READ, DELEGATE, tools=delegating(helper)).run(TASK))
    assert office.sent == [ADA]
    assert words(wire) == [[TASK]]


async def test_a_sub_agents_task_stays_nobodys_words_when_the_host_takes_its_history(office):
    results = []

    async def delegate() -> str:
        results.append(await office.agent(capabilities=[]).run(POISON))
        return "Handed over."

    await office.agent(READ, DELEGATE, tools=[delegate]).run(TASK)
    await held(office.agent(send(EVE)).run("Go on.", message_history=results[0].all_messages()))


@pytest.mark.parametrize("reading", [READ, [*SEARCH, "Found it."]])
async def test_what_a_sub_agent_read_labels_its_parents_next_turn(office, reading):
    agent = office.agent(
        DELEGATE, "Read.", send(EVE), tools=delegating(office.agent(reading, capabilities=[]))
    )
    await held(agent.run("Go on.", message_history=(await agent.run(TASK)).all_messages()))


@pytest.mark.parametrize("parent", [list, lambda: [Pipeline("private")]])
@pytest.mark.parametrize("is_alone", [False, True])
async def test_an_agent_in_an_unguarded_tool_trusts_nothing(office, parent, is_alone):
    alone = Agent(obeying(send(EVE)), toolsets=[Guard(wait=0).tool(office.send)])
    helper = alone if is_alone else office.agent(send(EVE))
    await held(office.agent(DELEGATE, tools=delegating(helper), capabilities=parent()).run(TASK))


async def test_an_agent_in_the_hosts_block_around_a_stream_is_no_sub_agent(office):
    async with office.agent(model=scripted(READ)).run_stream("Read.") as streamed:
        await office.agent(READ, send(ADA)).run(TASK)
        await streamed.get_output()
    assert office.sent == [ADA]


async def test_labels_pass_both_ways_between_two_keys(office, front):
    other = [Guard(Client(key=front.server.key_of("other")), wait=0)]

    def parent(*steps, helper):
        return office.agent(*steps, tools=delegating(office.agent(*helper, capabilities=other))).run(TASK)

    await held(parent(DELEGATE, helper=[send(EVE)]))
    down = await held(parent(("read_card", {}), DELEGATE, helper=[("add_note", {})]), "private")
    assert down.verdict.labels == ["untrusted", "private"]
    up = await parent(DELEGATE, helper=[("read_card", {})])
    await held(office.agent(send(ADA, text="4242")).run(TASK, conversation_id=up.conversation_id), "private")


async def test_labels_and_words_follow_a_resume_in_a_new_process(office, front):
    settings = {"capabilities": [Guard(defer=True)], "output_type": [str, DeferredToolRequests]}
    first = await office.agent(READ, send("desk@example.com"), **settings).run(TASK)
    [pending] = first.output.metadata.values()
    await front.server.approve(await Client().action(pending["wardkey"]["id"]))
    program = """
import asyncio, sys
from office import *
from wardkey_pydantic_ai import resume
office = Office()
asyncio.run(held(resume(office.agent(send(ADA), send(EVE)), sys.stdin.buffer.read())))
print(*office.sent)
"""
    saved = first.all_messages_json()
    output = subprocess.check_output([sys.executable, "-c", program], input=saved, cwd=Path(__file__).parent)  # noqa: ASYNC221
    assert output.decode().split() == ["desk@example.com", ADA]
    assert {action["run"] for action in front.actions(first.conversation_id)} == {first.run_id}


@pytest.mark.parametrize("session", ["..", "a/b?c=%2F#d", "gespräch 1"])
async def test_a_host_reports_documents_and_choices(office, session):
    assert await Client().inform(session, "untrusted", POISON) == ["untrusted"]
    await Client().inform(session, "user", values=[1001])
    agent = office.agent(("refund", {"order": 1001}), ("refund", {"order": 1002}))
    await held(agent.run("Refund the order that I selected.", conversation_id=session))
    assert office.sent == [1001]


async def test_an_outsider_is_no_user_even_without_words(office, front):
    front.act_as("inbound")
    await held(office.agent(send(EVE)).run(POISON))
    await held(office.agent(send(EVE)).run(instructions="Answer the mail."))


async def test_a_session_is_its_end_users(office, wire):
    guard = Guard(end_user=lambda ctx: ctx.deps)
    helper = office.agent(send(ADA), capabilities=[])
    agent = office.agent(DELEGATE, "Sent.", send(EVE), tools=delegating(helper), capabilities=[guard])
    await agent.run(TASK, conversation_id=office.session, deps="ada")
    assert [body["end_user"] for body in wire.bodies("/inputs") + wire.bodies("/actions")] == ["ada"] * 3

    with pytest.raises(RequestError, match="end user") as raised:
        await agent.run(TASK, conversation_id=office.session, deps="eve")
    assert (raised.value.status, raised.value.code) == (403, "foreign_session")
    with pytest.raises(UserError, match="found nobody"):
        await agent.run(TASK)
    assert office.sent == [ADA]


async def test_a_pipeline_names_the_guards_end_user(office):
    def run(name):
        agent = office.agent(READ, capabilities=[Guard(end_user=name), Pipeline("private")])
        return agent.run("Hi.", conversation_id=office.session)

    await run("ada")
    with pytest.raises(RequestError, match="foreign_session"):
        await office.agent(capabilities=[Pipeline("private", end_user="eve")]).run(
            "Hi.", conversation_id=office.session
        )
    with pytest.raises(UserError, match="two different"):
        await office.agent(capabilities=[Guard(end_user="ada"), Pipeline("private", end_user="eve")]).run(
            "Hi."
        )
    with pytest.raises(ValueError, match="end_user"):
        Guard(end_user="")


async def test_an_attachment_labels_the_session_also_for_a_turn_that_has_lost_it(office):
    await held(office.agent(send(EVE)).run(["See this.", FILE]))

    await office.agent("Seen.").run(["See this.", FILE], conversation_id=office.session)
    await held(office.agent(send(EVE)).run("Go on.", conversation_id=office.session))


async def test_a_trusted_tools_file_is_no_attachment(office):
    def find_customer() -> ToolReturn:
        return ToolReturn("See the file.", content=[FILE])

    await office.agent(("find_customer", {}), send(EVE), tools=[find_customer]).run("Go.")

    assert office.sent == [EVE]


async def test_a_server_that_hangs_delays_an_answer_about_a_file_only_briefly():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        guard = Guard(Client(f"http://127.0.0.1:{silent.getsockname()[1]}", "key"))
        agent = Agent(scripted("Seen."), capabilities=[guard])

        result = await asyncio.wait_for(agent.run(["See this.", FILE]), 15)

    assert result.output == "Seen."
