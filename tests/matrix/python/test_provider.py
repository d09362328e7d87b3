"""The clients against the scripted provider alone, so that a failure elsewhere is the gateway's."""

import pytest
from pydantic import BaseModel
from pydantic_ai import NativeOutput, ToolOutput

from conversation import Conversation, refund_of
from provider_client import PROVIDER_KEY, text_by


class Sum(BaseModel):
    total: int


@pytest.fixture
def direct(provider, http):
    return provider, http, provider.url, PROVIDER_KEY


async def test_serves_a_tool_loop_and_a_second_turn(client, direct):
    calls = refund_of(1)["calls"] + refund_of(2)["calls"]
    replies = [{"text": "Voilà 🙂 ", "pause": "Voilà", "calls": calls}, {"text": "Done."}, {"text": "Bye."}]
    chat = Conversation(client, *direct, replies=replies)

    turn = await chat.say("Refund me.")
    assert (turn.text, turn.tokens) == ("Voilà 🙂 Done.", 300)
    assert chat.ran == [call["arguments"] for call in calls]
    assert (await chat.say("Thanks.")).text == "Bye."

    last = chat.seen()[2]
    assert text_by("user", last) == ["Refund me.", "Thanks."]
    assert len(text_by("tool", last)) == 2
    assert text_by("assistant", last)[-1] == "Done."
    assert ("previous_response_id" in last["body"]) == client.chained


@pytest.mark.parametrize("form", [ToolOutput, NativeOutput])
async def test_serves_structured_output(framework, form, direct):
    chat = Conversation(framework, *direct, replies=[{"json": {"total": 3}}])
    assert (await chat.say("Add it up.", output_type=form(Sum))).output == Sum(total=3)
