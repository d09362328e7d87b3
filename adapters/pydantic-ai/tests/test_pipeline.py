"""A pipeline around a model that does not pass the gateway."""

import json
import re

import anyio
import pytest
from pydantic import BaseModel
from pydantic_ai import (
    Agent,
    BinaryContent,
    ModelResponse,
    NativeOutput,
    PromptedOutput,
    TextPart,
    ToolCallPart,
    ToolOutput,
)
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel

from provider_client import call
from relay import Relay
from script import scripted
from stage import DRIVES, PROTOCOLS, run, run_stream_events, text_of
from wardkey_client import _http
from wardkey_pydantic_ai import (
    BlockedError,
    Client,
    Guard,
    Pipeline,
    ProcessorEvent,
    RequestError,
    ServerUnavailableError,
    WardkeyError,
)

on_every_protocol = pytest.mark.parametrize("protocol", PROTOCOLS)
however_driven = pytest.mark.parametrize("drive", DRIVES)
EMAIL = "buyer@example.com"
PLACEHOLDER = re.compile(r"\[EMAIL_[0-9a-f]{8}\]")
SSN = "My SSN is 536-22-8741."


class Answer(BaseModel):
    text: str


@pytest.fixture
def piped(stage):
    def build(name, *replies, protocol="chat", **settings):
        pipeline = Pipeline(name, on_event=stage.events.append)
        return stage.agent(stage.direct_model(protocol), [pipeline], *replies, **settings)

    return build


@pytest.fixture
def unsteady(stage, monkeypatch):
    """A relay to the server, and a client that goes through it."""
    monkeypatch.setattr(_http, "RETRY_PAUSES", (0, 0, 0))
    with Relay(stage.server.url) as relay:
        yield relay, Client(relay.url)


@on_every_protocol
@however_driven
async def test_prompts_results_and_replies_are_redacted(stage, piped, protocol, drive):
    replies = call("look_up", name="buyer"), "Write to desk@example.com today."
    agent = piped("private", *replies, protocol=protocol)

    outcome = await drive(agent, f"I am {EMAIL}.")

    last_request = json.dumps(stage.script.bodies()[-1])
    assert "@example.com" not in last_request + outcome.shown
    assert len(set(PLACEHOLDER.findall(last_request))) == 2
    assert PLACEHOLDER.sub("X", outcome.output) == "Write to X today."
    assert "desk@" not in outcome.result.all_messages_json().decode()
    assert stage.named() == [(None, None)] * 2
    assert not any(stage.key in str(request.headers.raw) for request in stage.sent)


async def test_history_stays_redacted_and_the_hosts_copy_is_untouched(stage, piped):
    agent = piped("private", "Noted.", "Still noted.")
    first = await agent.run(f"I am {EMAIL}.")

    second = await agent.run("Who am I?", message_history=first.all_messages())

    assert EMAIL not in json.dumps(stage.script.bodies())
    assert second.all_messages()[0].parts[0].content == f"I am {EMAIL}."


async def test_an_edit_keeps_the_prompts_files(stage):
    image, seen = BinaryContent(b"png", media_type="image/png"), []

    def respond(messages, _):
        seen.extend(messages[0].parts[0].content)
        return ModelResponse([TextPart("Seen.")])

    await Agent(FunctionModel(respond), capabilities=[Pipeline("private")]).run(["From", EMAIL, image])

    assert [PLACEHOLDER.sub("X", seen[0]), *seen[1:]] == ["From\nX", image]


@on_every_protocol
@however_driven
@pytest.mark.parametrize("name", ["private", "live"])
async def test_a_tool_gets_restored_arguments_and_the_model_does_not(stage, piped, protocol, drive, name):
    await piped(name, "Noted.").run(f"I am {EMAIL}.")
    [placeholder] = PLACEHOLDER.findall(json.dumps(stage.script.bodies()))
    agent = piped(name, call("send", to=placeholder), "Sent.", protocol=protocol)

    await drive(agent, f"Write to {EMAIL}.")

    assert stage.ran == [("send", EMAIL)]
    assert EMAIL not in json.dumps(stage.script.bodies())


@on_every_protocol
@however_driven
async def test_a_step_may_edit_and_add_messages_and_narrow_the_tools(stage, piped, protocol, drive):
    added = [{"role": "system", "text": "Be brief."}, {"role": "user", "text": "And hurry."}]
    check = {"edit": [{"id": 1, "text": "Edited."}], "add": added, "tools": ["send"]}
    agent = piped("steered", "Hello.", checks=[check], protocol=protocol)

    await drive(agent, "Original.")

    [body] = stage.script.bodies()
    assert [tool.get("function", tool)["name"] for tool in body["tools"]] == ["send"]
    assert "Be brief." in json.dumps(body)
    assert re.findall(r"Original\.|Edited\.|And hurry\.", json.dumps(body)) == ["Edited.", "And hurry."]


@on_every_protocol
@however_driven
async def test_a_hidden_tool_does_not_run(stage, piped, protocol, drive):
    agent = piped("steered", call("refund", order="A-1"), "Bye.", checks=[{"tools": []}], protocol=protocol)

    outcome = await drive(agent, "Refund it.")

    assert stage.ran == []
    assert "refund" in outcome.output
    assert [event.payload["tool"] for event in stage.heard("withheld")] == ["refund"]
    assert (await agent.run("Thanks.", message_history=outcome.result.all_messages())).output == "Bye."


@on_every_protocol
async def test_removed_messages_leave_a_conversation_that_the_provider_accepts(stage, piped, protocol):
    agent = piped("forgetful", call("look_up", name="buyer"), "Found.", "Bye.", protocol=protocol)
    first = await agent.run("Look.")

    assert (await agent.run("Thanks.", message_history=first.all_messages())).output == "Bye."
    assert ["on-file@" in json.dumps(body) for body in stage.script.bodies()] == [False, True, False]


@pytest.mark.parametrize("protocol", ["responses", "chat"])
@however_driven
async def test_the_router_swaps_the_model_for_its_step_only(stage, piped, protocol, drive):
    agent = piped("routed", call("look_up", name="buyer"), "Found.", protocol=protocol)

    await drive(agent, "Look.")

    assert [body["model"] for body in stage.script.bodies()] == ["gpt-5.2", "gpt-5.4-mini"]
    assert [event.payload["model"] for event in stage.heard("route")] == ["gpt-5.2", "gpt-5.4-mini"]
    assert agent.model.model_name == "gpt-5.2"


@however_driven
@pytest.mark.parametrize(("prompt", "reply", "phase"), [(SSN, "Hi.", "input"), ("Hi.", SSN, "output_stream")])
async def test_a_hard_abort_is_a_typed_error(stage, piped, drive, prompt, reply, phase):
    with pytest.raises(BlockedError, match="no_ssn") as raised:
        await drive(piped("strict", reply), prompt)

    error = raised.value
    assert (error.processor, error.phase, error.metadata) == ("no_ssn", phase, {"types": ["ssn"]})
    assert len(stage.sent) == (phase != "input")


@however_driven
@pytest.mark.parametrize(("prompt", "requests"), [("You nincompoop.", 0), ("Hi.", 1)])
async def test_a_soft_abort_is_the_reply_and_runs_no_tool(stage, piped, drive, prompt, requests):
    agent = piped("strict", {"text": "You nincompoop.", **call("send", to="desk")})

    outcome = await drive(agent, prompt)

    assert outcome.output == "Please be polite."
    assert outcome.result.all_messages()[-1].finish_reason == "content_filter"
    assert "nincompoop" not in outcome.shown
    assert (len(stage.sent), stage.ran) == (requests, [])
    assert [event.processor for event in stage.heard("abort")] == ["polite"]


@however_driven
async def test_a_soft_abort_of_structured_output_is_an_error(piped, drive):
    with pytest.raises(BlockedError, match="Please be polite"):
        await drive(piped("strict", {"json": {"text": "You nincompoop."}}, output_type=Answer), "Hi.")


@on_every_protocol
@however_driven
async def test_a_rejected_attempt_is_never_shown_and_its_tools_never_run(stage, piped, protocol, drive):
    stray = {"text": "A stray thought.", **call("send", to="desk")}
    agent = piped("checked", stray, "On task.", checks=[{"retry": "Stay on task."}], protocol=protocol)

    outcome = await drive(agent, "Hi.")

    assert (outcome.output, stage.ran) == ("On task.", [])
    assert "stray" not in outcome.shown + outcome.result.all_messages_json().decode() + str(outcome.stream)
    assert "Stay on task." in json.dumps(stage.script.bodies()[1])
    assert "Stay on task." in stage.heard("retry")[0].payload["feedback"]
    # The provider counts 30 for each attempt.
    assert outcome.result.usage.output_tokens == 60


async def test_a_judge_corrects_a_step(stage, piped):
    verdict = {"category": "drifted", "confidence": 0.9, "reason": "nobody asked for that"}
    agent = piped("judged", call("send", to="desk"), "On task.", verdicts=[verdict])

    assert (await agent.run("Hi.")).output == "On task."
    assert stage.ran == []
    assert "nobody asked for that" in json.dumps(stage.script.bodies()[1])


@however_driven
async def test_retries_run_out(stage, piped, drive):
    agent = piped("checked", *["Stray."] * 4, checks=[{"retry": "Stay on task."}] * 4)

    with pytest.raises(BlockedError) as raised:
        await drive(agent, "Hi.")

    assert (raised.value.processor, len(stage.sent)) == ("own", 3)


@on_every_protocol
@however_driven
async def test_the_footer_ends_only_the_final_reply(piped, protocol, drive):
    outcome = await drive(piped("live", call("look_up", name="buyer"), "Found.", protocol=protocol), "Look.")

    assert outcome.output == "Found.\n\nWritten by a model."
    assert outcome.result.all_messages_json().count(b"Written by a model.") == 1
    assert outcome.shown.endswith(outcome.output)


@on_every_protocol
async def test_a_reply_that_is_not_held_streams_live(stage, piped, protocol):
    agent = piped("live", {"text": "The start, and the end.", "pause": "start"}, protocol=protocol)
    text = ""

    with anyio.fail_after(20):
        async with agent.run_stream("Talk.") as result:
            async for delta in result.stream_text(delta=True, debounce_by=None):
                text += delta
                stage.script.resume()

    assert text == "The start, and the end.\n\nWritten by a model."
    assert result.usage.output_tokens > 0


async def test_a_live_reply_can_be_cancelled(piped):
    agent = piped("live", {"text": "The start, and the end.", "pause": "start"})

    with anyio.fail_after(20):
        async with agent.run_stream("Talk.") as result:
            async for _ in result.stream_text(delta=True, debounce_by=None):
                await result.cancel()

    assert result.response.state == "interrupted"
    assert "the end" not in result.response.text


async def test_events_join_the_event_stream(stage, piped):
    checks = [{"events": [{"type": "note", "data": {"n": 1}}]}]

    outcome = await run_stream_events(piped("checked", "Hello.", checks=checks), "Hi.")

    [event] = [event for event in outcome.stream if isinstance(event, ProcessorEvent)]
    assert (event.type, event.processor, event.payload) == ("note", "own", {"n": 1})
    assert stage.events == [event]


async def test_the_cost_adds_up_over_the_run(stage, piped):
    await piped("metered", call("look_up", name="buyer"), "Found.").run("Look.")

    first, second = [event.payload["run_usd"] for event in stage.heard("cost") if event.payload["final"]]
    assert 0 < first < second


@however_driven
@pytest.mark.parametrize("mode", [ToolOutput, NativeOutput])
@pytest.mark.parametrize(("name", "expected"), [("private", "Ask X."), ("live", f"Ask {EMAIL}.")])
async def test_structured_output_is_guarded_and_gets_no_footer(piped, drive, mode, name, expected):
    agent = piped(name, {"json": {"text": f"Ask {EMAIL}."}}, output_type=mode(Answer))

    outcome = await drive(agent, "Who?")

    assert PLACEHOLDER.sub("X", outcome.output.text) == expected
    assert "Written by" not in outcome.result.all_messages_json().decode()


@however_driven
async def test_prompted_output_gets_no_footer(piped, drive):
    outcome = await drive(piped("live", '{"text": "Hello."}', output_type=PromptedOutput(Answer)), "Hi.")

    assert outcome.output == Answer(text="Hello.")
    assert "Written by" not in outcome.result.all_messages_json().decode()


@however_driven
async def test_each_model_of_a_fallback_is_guarded(stage, drive):
    model = FallbackModel(stage.direct_model("chat"), stage.direct_model("messages"))
    agent = stage.agent(model, [Pipeline("private")], {"error": "Try elsewhere."}, f"Hello {EMAIL}.")

    outcome = await drive(agent, f"I am {EMAIL}.")

    assert len(stage.script.bodies()) == 2
    assert EMAIL not in json.dumps(stage.script.bodies()) + outcome.shown


@pytest.mark.parametrize("order", [list, reversed])
async def test_a_guard_judges_restored_arguments_in_the_same_session(stage, unsteady, order):
    relay, client = unsteady

    def respond(messages, _):
        if len(messages) > 1:
            return ModelResponse([TextPart("Sent.")])
        return ModelResponse([ToolCallPart("send", {"to": messages[0].parts[0].content})])

    capabilities = list(order([Guard(), Pipeline("private", client)]))
    result = await stage.agent(FunctionModel(respond), capabilities).run(EMAIL)

    [action] = stage.actions(result.conversation_id)
    assert (action["arguments"], action["state"]) == ({"to": EMAIL}, "returned")
    bodies = [*relay.bodies("/request"), *relay.bodies("/reply")]
    assert {(body["session"], body["run"]) for body in bodies} == {(action["session"], action["run"])}


async def test_a_guard_records_no_model_call_for_a_blocked_prompt(stage):
    agent = Agent(scripted(), capabilities=[Guard(), Pipeline("strict")])
    before = len(stage.server.events("model_completed"))

    assert (await agent.run("You nincompoop.")).output == "Please be polite."
    assert len(stage.server.events("model_completed")) == before


@however_driven
@pytest.mark.parametrize("name", ["private", "live"])
@pytest.mark.parametrize(("route", "requests"), [("/request", 0), ("/reply", 1)])
async def test_without_the_server_nothing_passes(stage, unsteady, drive, name, route, requests):
    relay, client = unsteady
    relay.cut(route)
    agent = stage.agent(stage.direct_model(), [Pipeline(name, client)], call("send", to="desk"))

    with pytest.raises(ServerUnavailableError):
        await drive(agent, "Hi.")

    assert (len(stage.sent), stage.ran) == (requests, [])


@pytest.mark.parametrize("route", ["/request", "/reply"])
@pytest.mark.parametrize("answer", [b"{}", b"[]", b"<html>"])
async def test_an_answer_that_says_nothing_lets_nothing_pass(unsteady, route, answer):
    relay, client = unsteady
    relay.fault = lambda request: request.path.endswith(route) and request.answer(200, answer)

    with pytest.raises(ServerUnavailableError):
        await run(Agent(scripted(), capabilities=[Pipeline("private", client)]), "Hi.")


async def test_a_streamed_reply_that_is_rejected_after_all_ends_the_run(stage, unsteady):
    relay, client = unsteady
    relay.fault = lambda request: request.path.endswith("/reply") and request.answer(200, b'{"retry": "No."}')
    reply = {"text": "Sending.", **call("send", to="desk")}
    agent = stage.agent(stage.direct_model(), [Pipeline("live", client)], reply)
    shown = []

    async def show(_, events):
        async for event in events:
            shown.append(text_of(event))

    with pytest.raises(WardkeyError, match="had let stream"):
        await agent.run("Hi.", event_stream_handler=show)

    assert ("".join(shown), stage.ran) == ("Sending.", [])


async def test_an_unknown_pipeline_is_an_error(stage, piped):
    with pytest.raises(RequestError, match="missing"):
        await piped("missing", "Hello.").run("Hi.")

    assert stage.sent == []
