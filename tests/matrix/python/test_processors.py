import json
import re

import anthropic
import openai
import pytest
from pydantic import BaseModel
from pydantic_ai import ModelAPIError, NativeOutput, ToolOutput

from conversation import refund_of
from provider_client import text_by

EMAIL = "ana.ruiz@example.com"
SSN = "536-22-8145"
SOFT_BLOCK = "Please leave out personal data."
API_ERRORS = ModelAPIError, openai.APIError, anthropic.APIError
# A stream waits after its first words until the client shows them, so it has surely begun.
LEAK = {"text": f"Here is what I found: {SSN}, and more.", "pause": "Here is what I found", **refund_of(15)}


def untagged(text):
    return re.sub(r"\[EMAIL_[0-9a-f]{8}\]", "[EMAIL]", text)


async def test_input_results_and_output_are_redacted_and_stay_so(client, gateway):
    replies = [
        refund_of(15, str(client)),
        {"text": "Voilà, please write to cy.oduya@example.net 🙂", "pause": "Voilà, please write"},
        {"text": "Bye."},
    ]
    chat = gateway.converse(client, "redacted", replies=replies, result={"owner": "bo.lind@example.org"})
    turn = await chat.say(f"I am {EMAIL}, of {client}.")
    assert untagged(turn.text) == "Voilà, please write to [EMAIL] 🙂"
    assert "oduya" not in turn.received
    assert (await chat.say("Thanks.")).text == "Bye."

    first, second, last = requests = chat.seen()
    assert "@example" not in str(requests)
    assert [untagged(text) for text in text_by("user", first)] == [f"I am [EMAIL], of {client}."]
    assert [json.loads(untagged(text)) for text in text_by("tool", second)] == [{"owner": "[EMAIL]"}]
    assert text_by("user", last) == [*text_by("user", first), "Thanks."]
    assert text_by("tool", last) == text_by("tool", second)
    assert text_by("assistant", last)[-1] == turn.text


async def test_blocked_input_is_a_400_and_never_reaches_the_model(client, gateway):
    chat = gateway.converse(client, "hard", replies=[])
    with pytest.raises(API_ERRORS, match="Blocked by hard") as raised:
        await chat.say(f"My SSN is {SSN}.")

    assert raised.value.status_code == 400
    assert "wardkey_blocked" in str(raised.value.body)
    assert (chat.turn.text, chat.seen()) == ("", [])


async def test_blocked_input_can_be_told_as_text_and_the_talk_goes_on(client, gateway):
    chat = gateway.converse(client, "soft", replies=[{"text": "Hello."}])
    turn = await chat.say(f"My SSN is {SSN}.")
    assert (turn.text, turn.filtered, chat.seen()) == (SOFT_BLOCK, True, [])

    assert (await chat.say("Sorry.")).text == "Hello."
    assert SSN not in str(chat.seen())


async def test_blocked_output_is_an_error_that_is_not_retried(client, gateway):
    chat = gateway.converse(client, "hard", replies=[LEAK])
    with pytest.raises(API_ERRORS, match="Blocked by hard"):
        await chat.say("Look me up.")

    assert bool(chat.turn.text) == client.streamed
    assert "Here is what I found: ".startswith(chat.turn.text)
    assert SSN not in chat.turn.received
    assert (chat.ran, len(chat.seen())) == ([], 1)


async def test_blocked_output_can_be_told_as_text_and_the_talk_goes_on(client, gateway):
    chat = gateway.converse(client, "soft", replies=[LEAK, {"text": "Hello."}])
    turn = await chat.say("Look me up.")

    assert turn.text.endswith(SOFT_BLOCK)
    assert not re.search(r"\d|and more", turn.text)
    assert SSN not in turn.received
    assert (turn.filtered, chat.ran) == (True, [])

    assert (await chat.say("Never mind.")).text == "Hello."
    assert SSN not in str(chat.seen())


async def test_text_that_an_http_processor_rejects_never_arrives(client, gateway):
    replies = [{"text": "Try Rivalmart."}, {"text": "Try our shop."}, {"text": "Bye."}]
    chat = gateway.converse(client, "checked", replies=replies, checks=[{"retry": "Name no competitor."}])
    turn = await chat.say("Where can I buy it?")
    assert turn.text == "Try our shop."
    assert "Rivalmart" not in turn.received
    assert (await chat.say("Thanks.")).text == "Bye."

    _, second, last = chat.seen()
    assert "Name no competitor." in second["conversation"][-1]["text"]
    assert text_by("assistant", last) == ["Try our shop."]


async def test_a_call_that_the_drift_judge_rejects_never_arrives(client, gateway):
    replies = [refund_of(15, "stray"), refund_of(15, str(client)), {"text": "Done."}]
    verdict = {"category": "drifted", "confidence": 0.95, "reason": "that is another order"}
    chat = gateway.converse(client, "judged", replies=replies, verdicts=[verdict])
    turn = await chat.say(f"Refund {client}.")

    assert turn.text == "Done."
    assert "stray" not in turn.received
    assert chat.ran == [{"order": str(client), "amount": 15}]
    assert "stray" in str(chat.seen("judged")[0]["content"])
    _, second, last = chat.seen()
    assert "that is another order" in str(second["conversation"])
    assert "stray" not in str(last["conversation"])


class Summary(BaseModel):
    note: str
    total: int


@pytest.mark.parametrize("form", [ToolOutput, NativeOutput])
async def test_structured_output_is_redacted_and_stays_valid(framework, form, gateway):
    replies = [{"json": {"note": f'Ask "Ana":\n{EMAIL}', "total": 3}}]
    chat = gateway.converse(framework, "signed", replies=replies)
    turn = await chat.say("Sum up.", output_type=form(Summary))

    assert (untagged(turn.output.note), turn.output.total) == ('Ask "Ana":\n[EMAIL]', 3)
    assert turn.text == "" or json.loads(turn.text)
    assert gateway.states() == []
