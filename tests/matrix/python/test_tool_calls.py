import asyncio
import json
import re

import anthropic
import openai
import pytest
from pydantic_ai import ModelHTTPError

from conversation import refund_of, text_by

DONE = {"text": "Done."}
A_CALL = re.compile(r"'(function_call|tool_calls|tool_use)'|ToolCallPart")


async def test_an_allowed_call_runs_once_and_its_result_is_recorded(client, gateway):
    chat = gateway.converse(client, replies=[{"text": "Voilà 🙂 ", "pause": "Voilà", **refund_of(15)}, DONE])
    turn = await chat.say("Refund A-1.")

    assert (turn.text, turn.tokens) == ("Voilà 🙂 Done.", 300)
    assert A_CALL.search(turn.received)
    assert chat.ran == [{"order": "A-1", "amount": 15}]
    assert [json.loads(text) for text in text_by("tool", chat.seen()[1])] == [{"refund": "re_1"}]
    [action] = gateway.actions()
    assert (action["state"], action["arguments"]) == ("returned", chat.ran[0])
    assert "re_1" in str(action["result"])


async def test_a_denied_call_gives_way_to_its_reason_and_the_talk_goes_on(client, gateway):
    chat = gateway.converse(client, replies=[refund_of(5000), {"text": "Sorry."}])
    turn = await chat.say("Refund A-1.")

    assert "the amount is above the limit" in turn.text
    assert not A_CALL.search(turn.received)
    assert (await chat.say("Why not?")).text == "Sorry."
    assert text_by("assistant", chat.seen()[1]) == [turn.text]
    assert (chat.ran, gateway.states()) == ([], ["denied"])


async def test_of_two_calls_only_the_allowed_one_arrives(client, gateway):
    calls = refund_of(5000)["calls"] + refund_of(15, "B-2")["calls"]
    chat = gateway.converse(client, replies=[{"calls": calls}, DONE])
    turn = await chat.say("Refund both.")

    assert re.search(r"(?s)the amount is above the limit.*Done\.$", turn.text)
    assert chat.ran == [{"order": "B-2", "amount": 15}]
    assert sorted(gateway.states()) == ["denied", "returned"]


async def test_a_held_call_runs_if_it_is_approved_during_the_wait(client, gateway):
    chat = gateway.converse(client, replies=[refund_of(80), DONE])
    turn = asyncio.create_task(chat.say("Refund A-1."))
    while not turn.done() and gateway.states() != ["pending"]:
        await asyncio.wait([turn], timeout=0.02)
    assert not turn.done(), turn.result()
    assert chat.ran == []
    await gateway.decide_pending("approve")

    assert (await turn).text == "Done."
    assert (chat.ran, gateway.states()) == ([{"order": "A-1", "amount": 80}], ["returned"])


async def test_a_call_held_past_the_wait_runs_once_when_asked_for_again(client, hasty_gateway):
    call = refund_of(80)
    chat = hasty_gateway.converse(client, replies=[call, call, DONE, call])

    turn = await chat.say("Refund A-1.")
    [action] = hasty_gateway.actions()
    assert action["review_url"] in turn.text
    assert chat.ran == []

    await hasty_gateway.decide_pending("approve")
    assert (await chat.say("It is approved now.")).text == "Done."
    assert "refund" in (await chat.say("Once more.")).text
    assert (chat.ran, hasty_gateway.states()) == ([{"order": "A-1", "amount": 80}], ["returned"])


async def test_an_error_of_the_provider_passes_with_its_status_and_message(client, gateway):
    chat = gateway.converse(client, replies=[{"error": "The prompt is too odd."}])
    errors = ModelHTTPError, openai.APIStatusError, anthropic.APIStatusError
    with pytest.raises(errors, match="The prompt is too odd") as raised:
        await chat.say("Hello.")
    assert raised.value.status_code == 400
