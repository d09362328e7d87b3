"""What a session tells the server, and what it learns from it."""

import asyncio
import socket

import pytest

from wardkey_client import Client, Held, Returned


async def test_each_of_the_users_messages_is_reported_once(relay):
    session = Client().session("chat", run="turn")
    session.note_user("first")
    assert relay.requests == []

    await asyncio.gather(*(session.attempt("refund", {"amount": amount}, len) for amount in (1, 2, 3)))
    session.note_user("first", "second")
    await session.attempt("refund", {"amount": 4}, len)

    assert [body["texts"] for body in relay.bodies("/inputs")] == [["first"], ["second"]]


async def test_labels_cross_to_a_subagent_with_another_key_and_words_do_not(server):
    parent = Client().session("chat", run="turn")
    parent.note_user("Answer ada@example.com")
    helper = parent.subagent(Client(key=server.key_of(f"{server.agent}-helper")))

    assert isinstance(await helper.attempt("send", {"to": "ada@example.com"}, len), Held)
    assert isinstance(await parent.attempt("send", {"to": "eve@evil.example"}, len), Held)
    assert isinstance(await parent.attempt("send", {"to": "ada@example.com"}, len), Returned)


async def test_one_session_cannot_answer_for_another(server):
    held = await Client().session("ada").attempt("refund", {"amount": 50}, len)

    await Client().session("eve").confirm(held.action.id)
    await Client().session("eve").decline(held.action.id)

    assert server.states() == ["pending"]


async def test_a_proposal_finds_an_approved_call_and_does_not_claim_it(server):
    session = Client().session("chat", run="turn", context={"thread": 7})
    held = await session.attempt("refund", {"amount": 80}, len, call_id="c1")
    server.review_pending("approve")

    found = await session.propose("refund", {"amount": 80}, call_id="c1")
    action = await Client().action(found.id)

    assert (found.id, action.state) == (held.action.id, "allowed")
    assert (action.session, action.run, action.call_id, action.context) == (
        "chat",
        "turn",
        "c1",
        {"thread": 7},
    )


async def test_an_errors_message_is_recorded_on_request(server):
    def tool(_):
        raise KeyError("order")

    with pytest.raises(KeyError):
        await Client(record_error_messages=True).session("chat").attempt("refund", {"amount": 15}, tool)

    assert server.actions()[0]["result"] == {"error": "KeyError", "message": "'order'"}


async def test_a_server_that_is_down_has_no_word_on_held_calls(relay):
    relay.always(503)

    assert await Client().session("chat").held_message() is None
    assert len(relay.requests) == 1


async def test_the_model_can_be_told_where_a_held_call_stands():
    session = Client().session("chat.1")
    assert await session.held_message() is None

    held = await session.attempt("refund", {"amount": 50}, len)

    assert "refund" in await session.held_message()
    assert held.action.question


async def test_a_reviewers_private_note_stays_out_of_the_message(server):
    session, desk = Client().session("chat"), Client(key=server.reviewer_key)
    action = (await session.attempt("refund", {"amount": 80}, len, call_id="c1")).action

    await desk.review(action.id, "reject", digest=action.digest, reason="A fraud?", message="Send a photo.")
    refused = await session.attempt("refund", {"amount": 80}, len, call_id="c1")

    assert "Send a photo." in refused.message
    assert "fraud" not in refused.message


async def test_another_end_user_is_not_told_of_a_held_call():
    await Client().session("chat", end_user="ada & co").attempt("refund", {"amount": 80}, len)

    assert await Client().session("chat", end_user="ada & co").held_message()
    assert await Client().session("chat", end_user="eve").held_message() is None


async def test_a_server_that_never_answers_delays_an_optional_flush_only_briefly():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        session = Client(f"http://127.0.0.1:{silent.getsockname()[1]}").session("chat")

        await asyncio.wait_for(session.flush_if_available(), 9)


async def test_an_attachment_labels_the_session():
    session = Client().session("chat")
    session.note_attachment()

    assert await session.flush() == ["untrusted"]
