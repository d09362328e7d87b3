import json
import re
import unicodedata

import pytest

from conversation import refund_of
from provider_client import text_by

RUN_APPROVED = "run_approved_call"
WAITS = "It waits for a review."
DONE = {"text": "Done."}


def visible(text):
    return "".join(each for each in text if unicodedata.category(each) not in ("Cf", "Mn"))


@pytest.fixture
async def chat(client, hasty_gateway):
    """A conversation whose call was held past the wait, and has since been approved."""
    chat = hasty_gateway.converse(client, replies=[refund_of(80), {"text": WAITS}])
    turn = await chat.say("Refund A-1.")
    [action] = hasty_gateway.actions()
    assert (visible(turn.text), action["state"], chat.ran) == (WAITS, "pending", [])

    requests = chat.seen()
    assert re.match("Wardkey:.*pending", text_by("tool", requests[1])[0])
    assert action["review_url"] not in str(requests)
    assert [request["tools"] for request in requests] == [["refund"]] * 2

    hasty_gateway.review_pending("approve")
    return chat


async def test_a_call_that_is_approved_late_runs_once_when_its_action_is_named(chat, hasty_gateway):
    [action] = hasty_gateway.actions()
    named = {"calls": [{"name": RUN_APPROVED, "arguments": {"action": action["id"]}}]}
    chat.will_reply(named, DONE, {"text": "Bye."})

    assert (await chat.say("It is approved now.")).text == "Done."
    assert (await chat.say("Thanks.")).text == "Bye."

    offering, told, last = chat.seen()[2:]
    assert (offering["tools"], last["tools"]) == (["refund", RUN_APPROVED], ["refund"])
    assert f'"enum": ["{action["id"]}"]' in json.dumps(offering["body"]["tools"])
    assert text_by("assistant", offering)[-1] == WAITS
    assert json.loads(text_by("tool", told)[-1]) == {"refund": "re_1"}
    assert (chat.ran, hasty_gateway.states()) == ([{"order": "A-1", "amount": 80}], ["returned"])


async def test_it_also_runs_once_when_the_model_writes_it_again(chat, hasty_gateway):
    chat.will_reply(refund_of(80), refund_of(80), DONE)

    assert (await chat.say("It is approved now.")).text == "Done."
    assert (chat.ran, hasty_gateway.states()) == ([{"order": "A-1", "amount": 80}], ["returned"])
