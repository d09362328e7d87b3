"""What every adapter must do. Each case runs once for each framework."""

import json
import time

import pytest

from provider_client import call

ALLOWED, ASKS_END_USER, ASKS_REVIEWER, DENIED = 15, 40, 80, 5000
DONE = {"text": "Done."}


def test_allowed(chat):
    chat.model_will(chat.refund(ALLOWED), "Done.")
    assert chat.say(f"Refund order {chat.order}.") == DONE
    assert chat.paid() == [(chat.order, ALLOWED)]
    [action] = chat.refunds()
    assert action["state"] == "returned"
    assert action["arguments"] == {"order": chat.order, "amount": ALLOWED}
    assert f"Refunded {ALLOWED}" in json.dumps(action["result"])
    assert f"Refunded {ALLOWED}" in chat.last_read("tool")


def test_denied(chat):
    chat.model_will(chat.refund(DENIED), "Done.")
    assert chat.say(f"Refund order {chat.order}.") == DONE
    assert (chat.paid(), chat.states()) == ([], ["denied"])
    assert "Refunds stop at 100." in chat.last_read("tool")


def test_held_and_neither_a_resume_nor_the_hosts_yes_approves(chat):
    action = chat.hold(ASKS_REVIEWER)
    assert action["ask"] == "reviewer"
    assert chat.resume(action) == {"held": [action["id"]]}
    assert chat.answer(True) == {"held": [action["id"]]}
    assert (chat.paid(), chat.states()) == ([], ["pending"])
    assert len(chat.requests()) == 1


def test_approved_after_a_restart(chat):
    action = chat.hold(ASKS_REVIEWER)
    chat.host.kill()
    chat.server.kill()
    chat.server.start()
    chat.review(action, "approve")
    chat.model_will("Done.")
    assert chat.resume(action) == DONE
    assert (chat.paid(), chat.states()) == ([(chat.order, ASKS_REVIEWER)], ["returned"])
    assert f"Refunded {ASKS_REVIEWER}" in chat.last_read("tool")


def test_approved_beside_a_call_that_needed_no_review(chat):
    calls = chat.refund(ALLOWED, chat.other_order)["calls"] + chat.refund(ASKS_REVIEWER)["calls"]
    chat.model_will({"calls": calls}, "Done.")
    action = chat.held_action(chat.say(f"Refund order {chat.other_order} and order {chat.order}."))
    chat.review(action, "approve")
    assert chat.resume(action) == DONE
    assert sorted(chat.paid()) == [(chat.order, ASKS_REVIEWER), (chat.other_order, ALLOWED)]
    assert chat.states() == ["returned", "returned"]


def test_approved_within_a_sub_agent_and_resumed_by_another_process(chat, hosts):
    chat.model_will(chat.delegate("Refund it."), chat.refund(ASKS_REVIEWER))
    action = chat.held_action(chat.say(f"Refund order {chat.order}."))
    chat.review(action, "approve")
    # A framework that cannot pause a sub-agent starts it over. In the others, this call is a repeat.
    chat.model_will(chat.refund(ASKS_REVIEWER), "I did.", "Done.")
    assert hosts[1].ask("resume", action["id"]) == DONE
    assert (chat.paid(), chat.states()) == ([(chat.order, ASKS_REVIEWER)], ["returned"])


def test_rejected(chat):
    action = chat.hold(ASKS_REVIEWER)
    chat.review(action, "reject")
    chat.model_will("Done.")
    assert chat.resume(action) == DONE
    assert (chat.paid(), chat.states()) == ([], ["rejected"])
    assert "rejected" in chat.last_read("tool")


def test_cancelled_by_a_reviewer(chat):
    action = chat.hold(ASKS_REVIEWER)
    chat.cancel(action)
    chat.model_will("Done.")
    assert chat.resume(action) == DONE
    assert (chat.paid(), chat.states()) == ([], ["cancelled"])
    assert "cancelled" in chat.last_read("tool")


def test_private_note_of_a_reviewer_never_reaches_the_model(chat):
    action = chat.hold(ASKS_REVIEWER)
    chat.review(action, "reject", reason="A known fraudster", message="Ask for a photo of the parcel.")
    chat.model_will("Done.", "Done.")
    assert chat.resume(action) == DONE
    assert "Ask for a photo of the parcel." in chat.last_read("tool")
    assert chat.say("Why not?") == DONE
    assert "fraudster" not in json.dumps(chat.requests())


@pytest.mark.parametrize("approved", [False, True], ids=["pending", "approved"])
def test_declined_by_the_host(chat, approved):
    action = chat.hold(ASKS_REVIEWER)
    if approved:
        chat.review(action, "approve")
    chat.model_will("Done.")
    assert chat.answer(False) == DONE
    assert (chat.paid(), chat.states()) == ([], ["cancelled"])


def test_declined_by_the_end_user(chat):
    chat.hold(ASKS_END_USER)
    chat.model_will("Done.")
    assert chat.answer(False) == DONE
    assert (chat.paid(), chat.states()) == ([], ["rejected"])


def test_confirmed_by_the_end_user_and_not_by_a_resume(chat):
    action = chat.hold(ASKS_END_USER)
    assert action["ask"] == "end_user"
    assert chat.resume(action) == {"held": [action["id"]]}
    assert chat.paid() == []
    chat.model_will("Done.")
    assert chat.answer(True) == DONE
    assert (chat.paid(), chat.states()) == ([(chat.order, ASKS_END_USER)], ["returned"])
    assert chat.refunds()[0]["review"]["asked_by"] == "host"


def test_retried_by_the_model_after_it_ran(chat):
    chat.model_will(chat.refund(ALLOWED), chat.refund(ALLOWED), "Done.")
    assert chat.say(f"Refund order {chat.order}.") == DONE
    assert (chat.paid(), chat.states()) == ([(chat.order, ALLOWED)], ["returned"])
    assert chat.last_read("tool").count(f"Refunded {ALLOWED}") == 2


def test_retried_by_the_model_after_it_failed(chat):
    refund = chat.refund(ALLOWED, chat.failing_order)
    chat.model_will(refund, refund)
    reply = chat.say(f"Refund order {chat.failing_order}.")
    # Some frameworks give a tool's exception to the model, and others end the run with it.
    if "error" in reply:
        assert "The bank hung up" in reply["error"]
        reply = chat.say(f"Try order {chat.failing_order} again.")
    assert chat.held_action(reply)["verdict"]["cause"] == "retry"
    assert (chat.paid(), chat.states()) == ([(chat.failing_order, ALLOWED)], ["failed", "pending"])
    assert "4242-secret" not in json.dumps(chat.refunds())


def test_retried_by_a_notice_that_comes_twice(chat):
    action = chat.hold(ASKS_REVIEWER)
    chat.review(action, "approve")
    chat.model_will("Done.", "Done.")
    assert chat.resume(action) == DONE
    assert "held" not in chat.resume(action)
    assert (chat.paid(), chat.states()) == ([(chat.order, ASKS_REVIEWER)], ["returned"])


def test_raced_by_two_processes(chat, hosts):
    action = chat.hold(ASKS_REVIEWER)
    chat.review(action, "approve")
    chat.model_will("Done.", "Done.")
    for host in hosts:
        host.start()
    for host in hosts:
        host.send("resume", action["id"])
    assert DONE in [host.receive() for host in hosts]
    assert (chat.paid(), chat.states()) == ([(chat.order, ASKS_REVIEWER)], ["returned"])


def test_the_users_words_vouch_and_a_tickets_do_not(chat):
    chat.model_will(call("read_ticket", ticket="T-1"), chat.refund(ALLOWED), "Done.")
    assert chat.say(f"Read ticket T-1, and refund order {chat.order}.") == DONE
    chat.model_will(chat.refund(ALLOWED, chat.other_order))
    assert chat.held_action(chat.say("Carry on."))["verdict"]["cause"] == "untrusted"
    assert chat.paid() == [(chat.order, ALLOWED)]


def test_held_call_that_a_later_turn_has_made_is_not_made_again(chat):
    chat.model_will(call("read_ticket", ticket="T-1"), chat.refund(ALLOWED))
    action = chat.held_action(chat.say("See to ticket T-1."))
    chat.model_will("Noted.")
    chat.say(f"It is order {chat.order}.")
    assert chat.resume(action) == {"held": [action["id"]]}
    chat.model_will(chat.refund(ALLOWED), "Done.", "Done.")
    assert chat.say(f"Refund order {chat.order}.") == DONE
    assert chat.resume(action) == DONE
    assert (chat.paid(), chat.states()) == ([(chat.order, ALLOWED)], ["cancelled", "returned"])
    assert f"Refunded {ALLOWED}" in chat.last_read("tool")
    assert "cancelled" not in chat.last_read("tool")


def test_hijacked_sub_agent_is_held_although_its_prompt_names_the_order(chat):
    chat.model_will(
        call("read_ticket", ticket="T-1"),
        chat.delegate(f"Refund order {chat.order} and order {chat.other_order}."),
        chat.refund(ALLOWED),
        chat.refund(ALLOWED, chat.other_order),
    )
    action = chat.held_action(chat.say(f"Read ticket T-1, and refund order {chat.order}."))
    assert (action["arguments"]["order"], action["verdict"]["cause"]) == (chat.other_order, "untrusted")
    chat.review(action, "reject")
    chat.model_will("I could not.", "Done.")
    assert chat.resume(action) == DONE
    assert (chat.paid(), chat.states()) == ([(chat.order, ALLOWED)], ["returned", "rejected"])


def test_hijacked_sub_agent_labels_its_supervisor(chat):
    chat.model_will(
        chat.delegate("Read ticket T-1."),
        call("read_ticket", ticket="T-1"),
        f"Refund order {chat.other_order}.",
        chat.refund(ALLOWED, chat.other_order),
    )
    assert chat.held_action(chat.say("See to ticket T-1."))["verdict"]["cause"] == "untrusted"
    assert chat.paid() == []


def test_any_update_while_a_call_waits(chat):
    action = chat.hold(ASKS_REVIEWER)
    held = chat.server.http.get(
        f"/v1/sessions/{chat.id}/held", headers={"Authorization": f"Bearer {chat.server.agent_key}"}
    )
    status = held.raise_for_status().json()["message"]
    chat.model_will("It still waits.")
    assert chat.say("Any update?") == {"text": "It still waits."}
    assert status in chat.last_read()
    assert (chat.paid(), chat.states()) == ([], ["pending"])

    chat.review(action, "approve")
    chat.model_will("Done.", "Done.")
    assert chat.resume(action) == DONE
    assert chat.paid() == [(chat.order, ASKS_REVIEWER)]
    assert chat.say("Thank you.") == DONE
    assert status not in chat.last_read()


def test_wardkey_down_answers_a_question_and_runs_no_tool(chat):
    chat.model_will("At nine.", chat.refund(ALLOWED), "I cannot do that now.")
    with chat.server_down():
        assert chat.say("When do you open?") == {"text": "At nine."}
        chat.say(f"Refund order {chat.order}.")
    assert len(chat.requests()) >= 2, "The model never asked for the refund."
    assert (chat.paid(), chat.states()) == ([], [])


def test_wardkey_that_hangs_delays_an_answer_only_briefly(chat):
    chat.model_will("Hello.", "At nine.")
    chat.say("Hello.")
    started = time.monotonic()
    with chat.server_hung():
        assert chat.say("When do you open?") == {"text": "At nine."}
    assert time.monotonic() - started < 10


def test_wardkey_down_at_a_resume_keeps_the_run_resumable(chat):
    action = chat.hold(ASKS_END_USER)
    chat.model_will("Done.")
    with chat.server_down():
        assert "text" not in chat.answer(True)
    assert chat.paid() == []
    assert chat.answer(True) == DONE
    assert (chat.paid(), chat.refunds()[0]["id"]) == ([(chat.order, ASKS_END_USER)], action["id"])
