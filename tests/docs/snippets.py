"""The docs' Python blocks in their settings. test_docs.py says how this file is filled in and run."""

import asyncio
import json
import os
import re
import sys
from datetime import UTC, datetime
from pathlib import Path
from unittest import TestCase, mock

ENV = os.environ
refunds = []
raises = TestCase().assertRaises


def ran(block):
    with Path(ENV["RAN"]).open("a") as file:
        print(block, file=file)


def refund(order: str, amount: int) -> str:
    refunds.append(amount)
    return "Refunded."


def assert_refunded(*amounts):
    assert tuple(refunds) == amounts, refunds
    refunds.clear()


def loopgrid():
    import loopgrid

    def LoopGrid(url, api_key, **rest):  # noqa: N802
        return loopgrid.LoopGrid(url, api_key=ENV["LOOPGRID_KEY"], **rest)

    # <- loopgrid.md: LoopGrid(
    decision = client.record_decision(decision_type="refund", agent={"id": "support"})["decision_id"]
    Path("evidence.zip").write_bytes(client.export_evidence(decision))


def guarded():
    # <- README.md: Guard()
    agent.run_sync("Refund $15 for order A-1")
    assert agent.run_sync("Refund $5000 for order A-1").all_messages()[2].parts[0].outcome == "failed"
    assert_refunded(15)


def first_agent():
    # <- pydantic-ai.md: run_sync(
    assert "Refunded 80 for A-1" in str(agent.run_sync("Refund $80 for order A-1").all_messages())
    assert agent.run_sync("Refund $5000 for order A-1").all_messages()[2].parts[0].outcome == "failed"


async def remembered():
    # <- pydantic-ai.md: guard.memory(
    prompt = "Remember my size"
    # <- pydantic-ai.md: "thread:1"
    assert notes["notes:ada"] == prompt
    assert notes["thread:1"] == result.all_messages()


async def held_and_resumed():
    from pydantic_ai.models.test import TestModel

    paused, histories, delivered = {}, {}, []
    deliver = lambda *answer: delivered.append(answer)  # noqa: E731
    secret = "whsec_" + "a" * 32
    with mock.patch.dict(ENV, WARDKEY_KEY=ENV["TRAINEE_KEY"], NOTICE_SECRET=secret):
        # <- pydantic-ai.md: defer=True
        await say("chat-1", "Refund $80 for order A-1")
        assert_refunded()
        reviewer = Client(key=ENV["REVIEWER_KEY"])
        [turn] = paused.values()
        [note] = turn[-1].metadata["wardkey_held"].values()
        action = await reviewer.action(note["id"])
        with agent.override(model=TestModel(call_tools=[], custom_output_text="It waits.")):
            await say("chat-1", "Any update?")
        await reviewer.review(action.id, "approve", digest=action.digest)
        notice = {"type": "action.approved", "data": {"id": action.id, "agent": "support"}}
        body, now = json.dumps(notice), datetime.now(UTC)
        signature = Webhook(secret).sign("1", now, body)
        headers = {"id": "1", "timestamp": str(int(now.timestamp())), "signature": signature}
        for _ in range(2):
            await on_notice(body, {f"webhook-{name}": value for name, value in headers.items()})
    assert delivered == [("chat-1", "It waits."), ("chat-1", "Done.")]
    assert len(histories["chat-1"]) == 6
    assert_refunded(80)


async def gateway(key):
    printed = []
    print = lambda *values: printed.append(values[0])  # noqa: A001, E731
    with mock.patch.dict(ENV, OPENAI_BASE_URL="http://127.0.0.1:7341/v1", OPENAI_API_KEY=key):
        # <- pydantic-ai.md: BlockedError
        return printed


async def pipeline():
    # <- pydantic-ai.md: Pipeline(
    with raises(wardkey_pydantic_ai.BlockedError):
        await agent.run("It is 123-45-6789.")


async def mcp():
    # <- pydantic-ai.md: mcp_auth()
    assert (await agent.run("Find me")).all_messages()[2].parts[0].content == {"id": "1"}
    key = ENV["WARDKEY_KEY"]
    # <- mcp.md: MCPToolset(
    assert (await Agent(model, toolsets=[tools]).run("Find me")).usage.tool_calls == 1


async def main():
    for part in (remembered, held_and_resumed, pipeline, mcp):
        await part()
    assert (await gateway(ENV["WARDKEY_KEY"]))[0].type == "cost"
    assert_refunded(80)
    assert (await gateway(ENV["BLOCKED_KEY"]))[-1] == "no_refunds"
    assert_refunded()


def shows(expected_file, actual_file):
    """Checks that the expected lines appear in order. Spacing is ignored, and … stands for any text."""
    actual = Path(actual_file).read_text()
    remaining = (" ".join(line.split()) for line in actual.splitlines())
    for expected in Path(expected_file).read_text().splitlines():
        pattern = ".*".join(map(re.escape, " ".join(expected.split()).split("…")))
        assert any(re.fullmatch(pattern, line) for line in remaining), f"no {expected!r} in:\n{actual}"


def opencode(prompt):
    """Talks to the gateway as opencode does with this opencode.json, but runs none of the calls."""
    from openai import OpenAI

    provider = json.loads(Path("opencode.json").read_text())["provider"]["wardkey"]
    key = provider["options"]["apiKey"].replace("{env:CODER_KEY}", ENV["CODER_KEY"])
    client = OpenAI(base_url=provider["options"]["baseURL"], api_key=key)
    [model] = provider["models"]
    names = ["read", "bash", "apply_patch", "webfetch"]
    tools = [{"type": "function", "function": {"name": name}} for name in names]
    messages = [{"role": "user", "content": prompt}]
    while True:
        chunks = client.chat.completions.create(
            model=model, messages=messages, tools=tools, stream=True, extra_headers={"x-session-id": "task"}
        )
        deltas = [choice.delta for chunk in chunks for choice in chunk.choices]
        calls = [call.to_dict() for delta in deltas for call in delta.tool_calls or []]
        if not calls:
            return
        messages.append({"role": "assistant", "tool_calls": calls})
        messages += [{"role": "tool", "tool_call_id": call["id"], "content": "It ran."} for call in calls]


if sys.argv[1:]:
    commands = {"loopgrid": loopgrid, "shows": shows, "opencode": opencode}
    commands[sys.argv[1]](*sys.argv[2:])
else:
    import wardkey_pydantic_ai
    from pydantic_ai import Agent
    from standardwebhooks import Webhook
    from wardkey_pydantic_ai import Guard

    ENV.update(OPENAI_BASE_URL=f"{ENV['PROVIDER']}/v1", OPENAI_API_KEY="none")
    model = "openai:gpt-5.2"
    asyncio.run(main())
    guarded()
    first_agent()
