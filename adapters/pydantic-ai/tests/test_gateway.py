"""An agent whose model passes the gateway."""

import pickle
import subprocess
import sys

import anyio
import pydantic_ai.capabilities
import pytest
from pydantic import BaseModel
from pydantic_ai import Agent, DeferredToolRequests, ModelAPIError, ModelHTTPError, Tool, UserError
from pydantic_ai.models.fallback import FallbackModel

from provider_client import call
from stage import DRIVES, PROTOCOLS, run_stream_events, text_of
from wardkey_pydantic_ai import BlockedError, Gateway, Guard, ProcessorEvent, RequestError, resume

on_every_protocol = pytest.mark.parametrize("protocol", PROTOCOLS)
however_driven = pytest.mark.parametrize("drive", DRIVES)
SSN = "My SSN is 536-22-8741."


class Answer(BaseModel):
    text: str


@on_every_protocol
@however_driven
async def test_each_request_names_its_session_and_run_and_brings_events(stage, protocol, drive):
    stage.act_as("metered")
    gateway = Gateway(on_event=stage.events.append)
    agent = stage.agent(stage.gateway_model(protocol), [gateway], call("send", to="desk"), "Sent.")

    outcome = await drive(agent, "Send it.")

    session, run = outcome.result.conversation_id, outcome.result.run_id
    assert outcome.output == "Sent."
    assert stage.named() == [(session, run)] * 2
    assert [(action["run"], action["state"]) for action in stage.actions(session)] == [(run, "returned")]
    first, second = [event for event in stage.heard("cost") if event.payload["final"]]
    assert first.processor == "cost"
    assert 0 < first.payload["run_usd"] < second.payload["run_usd"]


@on_every_protocol
async def test_events_join_the_event_stream(stage, protocol):
    stage.act_as("metered")
    agent = stage.agent(stage.gateway_model(protocol), [Gateway(on_event=stage.events.append)], "Hello.")

    outcome = await run_stream_events(agent, "Hi.")

    assert stage.events
    assert [event for event in outcome.stream if isinstance(event, ProcessorEvent)] == stage.events


@on_every_protocol
async def test_an_event_arrives_while_the_provider_is_still_answering(stage, protocol):
    stage.act_as("metered")

    async def let_it_finish(event):
        stage.events.append(event)
        stage.script.resume()

    reply = {"text": "word " * 400 + "halfway. The end.", "pause": "halfway"}
    agent = stage.agent(stage.gateway_model(protocol), [Gateway(on_event=let_it_finish)], reply)

    with anyio.fail_after(20):
        await run_stream_events(agent, "Talk.")

    assert [stage.events[0].payload["final"], stage.events[-1].payload["final"]] == [False, True]


async def test_a_failing_callback_is_logged_and_repeats_no_request(stage, caplog):
    stage.act_as("metered")
    agent = stage.agent(stage.gateway_model(), [Gateway(on_event=lambda event: 1 / 0)], "Hello.")

    assert (await agent.run("Hi.")).output == "Hello."
    assert len(stage.sent) == 1
    assert "ZeroDivisionError" in caplog.text


async def test_runs_that_share_a_model_hear_only_their_own_events(stage):
    model = stage.gateway_model()
    heard = {"A-1": [], "A-2": []}

    async with anyio.create_task_group() as runs:
        for order, events in heard.items():
            agent = stage.agent(
                model, [Gateway(on_event=events.append)], call("refund", order=order), "Held."
            )
            runs.start_soon(run_stream_events, agent, "Refund it.")

    for order, [event] in heard.items():
        assert (event.type, event.processor, event.payload["state"]) == ("withheld", None, "pending")
        assert (await stage.server.reviewer.action(event.payload["action"])).arguments == {"order": order}
    assert stage.ran == []


@on_every_protocol
@however_driven
@pytest.mark.parametrize(("prompt", "reply", "phase"), [(SSN, "Hi.", "input"), ("Hi.", SSN, "output_stream")])
async def test_a_hard_abort_is_a_typed_error(stage, protocol, drive, prompt, reply, phase):
    stage.act_as("strict")
    agent = stage.agent(stage.gateway_model(protocol), [Gateway()], reply)

    with pytest.raises(BlockedError, match="Blocked by no_ssn") as raised:
        await drive(agent, prompt)

    error = pickle.loads(pickle.dumps(raised.value))
    assert (error.processor, error.phase, error.metadata) == ("no_ssn", phase, {"types": ["ssn"]})
    assert "ssn" in error.reason
    assert len(stage.sent) == 1


@on_every_protocol
@however_driven
async def test_a_soft_abort_is_text_and_an_event(stage, protocol, drive):
    stage.act_as("strict")
    agent = stage.agent(stage.gateway_model(protocol), [Gateway(on_event=stage.events.append)])

    outcome = await drive(agent, "You nincompoop.")

    assert outcome.output == "Please be polite."
    assert [(event.processor, event.payload["phase"]) for event in stage.heard("abort")] == [
        ("polite", "input")
    ]


@however_driven
async def test_a_soft_abort_of_structured_output_is_an_error(stage, drive):
    stage.act_as("strict")
    agent = stage.agent(stage.gateway_model(), [Gateway()], output_type=Answer)

    with pytest.raises(BlockedError, match="polite"):
        await drive(agent, "You nincompoop.")

    assert len(stage.sent) == 1


async def test_a_providers_error_stays_the_frameworks(stage):
    agent = stage.agent(stage.gateway_model(), [Gateway()], {"error": "No such model."})

    with pytest.raises(ModelHTTPError, match="No such model"):
        await agent.run("Hi.")


def with_fallback_model(stage):
    return FallbackModel(stage.gateway_model(), stage.direct_model()), [Gateway(), Guard()]


def with_fallback_capability(stage):
    if (fallback := getattr(pydantic_ai.capabilities, "ModelFallback", None)) is None:
        pytest.skip("This version has no such capability.")
    return stage.gateway_model(), [Gateway(), fallback(stage.direct_model(), fallback_on=ModelAPIError)]


@however_driven
@pytest.mark.parametrize("setup", [with_fallback_model, with_fallback_capability])
async def test_a_fallback_provider_gets_no_header_and_no_key(stage, drive, setup):
    agent = stage.agent(*setup(stage), {"error": "Try elsewhere."}, "Hello.")

    assert (await drive(agent, "Hi.")).output == "Hello."

    to_gateway, to_provider = stage.sent
    assert "x-wardkey-session" in to_gateway.headers
    assert str(to_provider.url).startswith(stage.provider.url)
    assert "wardkey" not in str(to_provider.headers.raw)
    assert stage.key not in str(to_provider.headers.raw)


@however_driven
@pytest.mark.parametrize("setup", [with_fallback_model, with_fallback_capability])
async def test_a_block_does_not_fall_back(stage, drive, setup):
    stage.act_as("strict")
    agent = stage.agent(*setup(stage), "Hello.")

    with pytest.raises(BlockedError):
        await drive(agent, SSN)

    assert stage.script.bodies() == []


@on_every_protocol
@however_driven
async def test_a_model_that_insists_on_a_refused_call_does_not_fall_back(stage, protocol, drive):
    model = FallbackModel(stage.gateway_model(protocol), stage.direct_model())
    agent = stage.agent(model, [Gateway()], *(call("refund", order=f"A-{number}") for number in range(5)))

    with pytest.raises(RequestError) as raised:
        await drive(agent, "Refund it.")

    assert (raised.value.status, raised.value.code) == (400, "calls_refused")
    assert (len(stage.sent), stage.ran) == (1, [])


async def test_a_model_that_misses_the_gateway_is_sent_nothing(stage):
    agent = stage.agent(stage.direct_model(), [Gateway()], "Hello.")

    with pytest.raises(UserError, match="does not pass the gateway"):
        await agent.run("Hi.")

    assert stage.sent == []


@on_every_protocol
async def test_a_session_may_have_any_letters(stage, protocol):
    agent = stage.agent(stage.gateway_model(protocol), [Gateway()], call("send", to="desk"), "Sent.")

    await agent.run("Send it.", conversation_id=f"会話-é-{protocol}")

    assert [action["state"] for action in stage.actions(f"会話-é-{protocol}")] == ["returned"]


async def test_the_hosts_own_headers_are_kept(stage):
    agent = stage.agent(stage.gateway_model(), [Gateway()], "Hello.")
    headers = {"x-trace": "7", "X-Wardkey-Session": "another"}

    await agent.run("Hi.", conversation_id="chat-1", model_settings={"extra_headers": headers})

    [request] = stage.sent
    assert (request.headers["x-trace"], request.headers["x-wardkey-session"]) == ("7", "chat-1")


@on_every_protocol
@however_driven
@pytest.mark.parametrize("others", [[], [Gateway]])
async def test_with_a_guard_each_call_is_claimed_and_recorded_once(stage, protocol, drive, others):
    stage.act_as("guarded")
    capabilities = [*(other() for other in others), Guard()]
    agent = stage.agent(stage.gateway_model(protocol), capabilities, call("send", to="desk"), "Sent.")
    before = len(stage.server.events("model_completed"))

    outcome = await drive(agent, "Send it.")

    [action] = stage.actions(outcome.result.conversation_id)
    assert (action["state"], stage.ran) == ("returned", [("send", "desk")])
    assert stage.named() == [(action["session"], action["run"])] * 2
    assert len(stage.server.events("model_completed")) == before + 2


async def test_a_guard_still_records_a_model_that_misses_the_gateway(stage):
    agent = stage.agent(stage.direct_model(), [Guard()], "Hello.")
    before = len(stage.server.events("model_completed"))

    await agent.run("Hi.")

    assert len(stage.server.events("model_completed")) == before + 1
    assert stage.named() == [(None, None)]


@on_every_protocol
async def test_the_run_survives_a_resume_under_a_guard(stage, protocol):
    stage.act_as("guarded")
    agent = stage.agent(
        stage.gateway_model(protocol),
        [Guard(defer=True), Gateway()],
        call("refund", order="A-1"),
        "Refunded.",
        output_type=[str, DeferredToolRequests],
    )
    held = await agent.run("Refund it.")
    await stage.server.decide_pending("approve")

    assert (await resume(agent, held.all_messages())).output == "Refunded."
    assert stage.named() == [(held.conversation_id, held.run_id)] * 2


async def test_the_run_survives_resumes_without_a_guard_and_ends_with_the_turn(stage):
    def delegate(task: str) -> str:
        return task

    agent = stage.agent(
        stage.gateway_model(),
        [Gateway()],
        *(call("delegate", task="one"), call("delegate", task="two"), "Done.", "Bye."),
        tools=[Tool(delegate, requires_approval=True)],
        output_type=[str, DeferredToolRequests],
    )
    first = result = await agent.run("Do both.")
    for _ in range(2):
        approvals = result.output.build_results(approve_all=True)
        result = await agent.run(message_history=result.all_messages(), deferred_tool_results=approvals)
    later = await agent.run("Thanks.", message_history=result.all_messages())

    session = first.conversation_id
    assert stage.named() == [*[(session, first.run_id)] * 3, (session, later.run_id)]


@on_every_protocol
async def test_a_sub_agent_shares_the_session_the_run_and_the_callback(stage, protocol):
    stage.act_as("guarded")
    helper = stage.agent(stage.gateway_model(protocol), [], "Helped.")

    async def delegate() -> str:
        return (await helper.run("Help.")).output

    capabilities = [Guard(), Gateway(on_event=stage.events.append)]
    agent = stage.agent(stage.gateway_model(), capabilities, call("delegate"), "Done.", tools=[delegate])

    result = await agent.run("Get help.")

    assert stage.named() == [(result.conversation_id, result.run_id)] * 3
    totals = [event.payload["run_usd"] for event in stage.heard("cost") if event.payload["final"]]
    assert len(totals) == 3
    assert totals[0] < totals[1] < totals[2]


async def test_a_caller_may_leave_a_stream(stage):
    reply = {"text": "Here is the start, and the rest never comes.", "pause": "start"}
    agent = stage.agent(stage.gateway_model(), [Gateway()], reply, "Hello.")

    with anyio.fail_after(20):
        async with agent.run_stream_events("Talk.") as events:
            async for event in events:
                if text_of(event):
                    break

        assert (await agent.run("Hi.")).output == "Hello."


def test_the_adapter_imports_neither_providers_sdk():
    program = "import sys, wardkey_pydantic_ai; print({'openai', 'anthropic'} & set(sys.modules))"

    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"


def test_an_agent_takes_one_gateway():
    with pytest.raises(UserError, match="one `Gateway`"):
        Agent("test", capabilities=[Gateway(), Gateway()]).run_sync("Hi.")


@pytest.mark.parametrize("choose", [lambda names: names[0], lambda names: FallbackModel(*names)])
async def test_a_model_named_by_a_string_takes_the_gateway_from_the_environment(stage, monkeypatch, choose):
    stage.act_as("metered")
    for provider, path in ("OPENAI", "/v1"), ("ANTHROPIC", ""):
        monkeypatch.setenv(f"{provider}_BASE_URL", stage.server.url + path)
        monkeypatch.setenv(f"{provider}_API_KEY", stage.key)
    model = choose(["openai:gpt-5.2", "anthropic:claude-sonnet-4-6"])
    agent = stage.agent(model, [Gateway(on_event=stage.events.append)], *["Hello."] * len(DRIVES))

    async with agent:
        assert [(await drive(agent, "Hi.")).output for drive in DRIVES] == ["Hello."] * len(DRIVES)

    assert sum(event.payload["final"] for event in stage.heard("cost")) == len(DRIVES)
