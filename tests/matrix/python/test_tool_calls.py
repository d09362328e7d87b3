import asyncio
import json
import re

import anthropic
import openai
import pytest
from pydantic import BaseModel
from pydantic_ai import ModelAPIError, ModelHTTPError, NativeOutput, ToolOutput

from conversation import refund_of
from provider_client import text_by

DONE = {"text": "Done."}
DENIAL = re.compile("Wardkey:.*the amount is above the limit")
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


async def test_the_model_answers_a_denial_and_the_talk_goes_on(client, gateway):
    chat = gateway.converse(
        client, replies=[refund_of(5000), {"text": "Sorry."}, {"text": "It is too much."}]
    )
    turn = await chat.say("Refund A-1.")

    assert turn.text == "Sorry."
    assert not A_CALL.search(turn.received)
    assert (await chat.say("Why not?")).text == "It is too much."
    _, second, last = chat.seen()
    [denial] = text_by("tool", second)
    assert DENIAL.match(denial)
    assert text_by("assistant", last)[-1] == "Sorry."
    assert (chat.ran, gateway.states()) == ([], ["denied"])


async def test_after_a_denial_the_model_can_take_another_way(client, gateway):
    chat = gateway.converse(client, replies=[{"text": "First. ", **refund_of(5000)}, refund_of(15), DONE])

    # Only a stream has shown the refused reply's text by the time that its call is judged.
    is_live = client.streamed or str(client) == "pydantic-messages-whole"
    assert re.fullmatch(r"First\.\s+Done\." if is_live else r"Done\.", (await chat.say("Refund A-1.")).text)
    assert json.loads(text_by("tool", chat.seen()[2])[-1]) == {"refund": "re_1"}
    assert (chat.ran, gateway.states()) == ([{"order": "A-1", "amount": 15}], ["denied", "returned"])


class Outcome(BaseModel):
    refunded: bool


@pytest.mark.parametrize("form", [ToolOutput, NativeOutput])
async def test_the_answer_to_a_denial_has_the_form_that_was_asked_for(framework, form, gateway):
    chat = gateway.converse(framework, replies=[refund_of(5000), {"json": {"refunded": False}}])
    turn = await chat.say("Refund A-1.", output_type=form(Outcome))

    assert (turn.output, chat.ran) == (Outcome(refunded=False), [])


async def test_a_model_that_insists_is_stopped_and_the_client_does_not_retry(client, gateway):
    chat = gateway.converse(client, replies=[refund_of(amount) for amount in range(5001, 5006)])
    with pytest.raises((ModelAPIError, openai.APIError, anthropic.APIError), match="`refund`") as raised:
        await chat.say("Refund A-1.")

    assert "calls_refused" in str((raised.value.__cause__ or raised.value).body)
    assert (chat.ran, len(chat.seen())) == ([], 4)


async def test_of_two_calls_the_allowed_one_arrives_and_the_model_hears_of_both(client, gateway):
    calls = refund_of(5000)["calls"] + refund_of(15, "B-2")["calls"]
    chat = gateway.converse(client, replies=[{"calls": calls}, DONE])

    assert (await chat.say("Refund both.")).text == "Done."
    assert chat.ran == [{"order": "B-2", "amount": 15}]
    denial, result = sorted(text_by("tool", chat.seen()[1]))
    assert DENIAL.match(denial)
    assert json.loads(result) == {"refund": "re_1"}
    assert sorted(gateway.states()) == ["denied", "returned"]


async def test_a_write_that_the_user_asks_for_again_runs_again(client, gateway):
    chat = gateway.converse(client, replies=[refund_of(15), DONE, refund_of(15), {"text": "Done again."}])

    assert (await chat.say("Refund A-1.")).text == "Done."
    assert (await chat.say("Refund A-1.")).text == "Done again."
    assert (chat.ran, gateway.states()) == ([{"order": "A-1", "amount": 15}] * 2, ["returned"] * 2)
    first, second = gateway.actions()
    assert (first["session"] == second["session"], first["run"] == second["run"]) == (True, False)


async def test_a_held_call_runs_if_it_is_approved_during_the_wait(client, gateway):
    chat = gateway.converse(client, replies=[refund_of(80), DONE])
    turn = asyncio.create_task(chat.say("Refund A-1."))
    while not turn.done() and gateway.states() != ["pending"]:
        await asyncio.wait([turn], timeout=0.02)
    assert not turn.done(), turn.result()
    assert chat.ran == []
    gateway.review_pending("approve")

    assert (await turn).text == "Done."
    assert (chat.ran, gateway.states()) == ([{"order": "A-1", "amount": 80}], ["returned"])


async def test_an_error_of_the_provider_passes_with_its_status_and_message(client, gateway):
    chat = gateway.converse(client, replies=[{"error": "The prompt is too odd."}])
    errors = ModelHTTPError, openai.APIStatusError, anthropic.APIStatusError
    with pytest.raises(errors, match="The prompt is too odd") as raised:
        await chat.say("Hello.")
    assert raised.value.status_code == 400
