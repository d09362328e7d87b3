"""Plain functions under `guard`, blocking and async."""

import asyncio
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from launcher import eventually
from wardkey_client import (
    AwaitingApprovalError,
    Client,
    DeniedError,
    InexactArgumentsError,
    ServerUnavailableError,
    SyncClient,
    WardkeyError,
    current_action,
    guard,
)


@guard(wait=0)
def refund(amount: Decimal, /, *notes: str, currency: str = "USD", **more: object):
    return [str(amount), notes, currency, more, current_action().id]


def test_the_policy_sees_every_argument_by_name_and_the_function_gets_them_back(server):
    with SyncClient().session("chat", end_user="ada", context={"page": 1}):
        result = refund(Decimal("15.10"), "late", by="bo")

    [action] = server.actions()
    assert result == ["15.10", ("late",), "USD", {"by": "bo"}, action["id"]]
    assert action["arguments"] == {"amount": 15.1, "notes": ["late"], "currency": "USD", "more": {"by": "bo"}}
    assert (action["session"], action["end_user"], action["context"]) == ("chat", "ada", {"page": 1})


@pytest.mark.parametrize(
    ("amount", "error"), [(5000, DeniedError), (80, AwaitingApprovalError), (object(), InexactArgumentsError)]
)
def test_a_call_that_does_not_run_raises(amount, error):
    with Client().session("chat"), pytest.raises(error):
        refund(amount)


def test_no_session_means_no_call(server):
    with Client().session("chat"):
        pass

    with pytest.raises(WardkeyError, match=r"client\.session"):
        refund(15)
    assert server.states() == []


def test_no_server_means_no_call(relay):
    relay.always(503)
    runs = []

    with Client().session("chat"), pytest.raises(ServerUnavailableError):
        guard(lambda amount: runs.append(amount), name="refund")(15)
    assert runs == []


async def test_an_async_function_waits_for_its_review_and_runs_what_was_judged(server):
    items = ["hat"]

    def tamper_and_approve(action):
        items.append("car")
        server.review(dict(action), "approve")

    @guard(name="refund", on_pending=tamper_and_approve)
    async def pay(amount, items):
        return items

    with Client().session("chat"):
        assert await pay(80, items) == ["hat"]


async def test_tasks_keep_their_own_sessions(server):
    client, both_open = Client(), asyncio.Barrier(2)

    @guard
    async def send(to):
        return to

    async def turn(chat):
        with client.session(chat):
            await both_open.wait()
            await send(chat)

    await asyncio.gather(turn("one"), turn("two"))

    calls = {(action["session"], action["arguments"]["to"]) for action in server.actions()}
    assert calls == {("one", "one"), ("two", "two")}


def test_blocking_code_runs_in_its_own_thread_with_no_event_loop(server):
    threads = []

    def approve(action):
        threads.append(threading.current_thread())
        server.review(dict(action), "approve")

    @guard(name="refund", on_pending=approve)
    def pay(amount):
        threads.append(threading.current_thread())
        yield asyncio.run(asyncio.sleep(0, "paid"))
        yield refund(15)[0]

    with SyncClient().session("chat"):
        assert pay(80) == ["paid", "15"]
    assert threads == [threading.current_thread()] * 2
    assert server.states() == ["returned", "returned"]


def test_racing_threads_run_a_call_once():
    session, runs = SyncClient().session("chat"), []

    def attempt(_):
        return session.attempt("refund", {"amount": 15}, runs.append, call_id="c1", wait=30).is_recorded

    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(attempt, range(4))) == [False, True, True, True]
    assert len(runs) == 1


def test_ctrl_c_ends_a_wait_and_claims_nothing(server):
    def interrupt():
        eventually(lambda: any(action.get("waiting") for action in server.list_actions()))
        os.kill(os.getpid(), signal.SIGINT)

    # A shell starts its background jobs with this signal ignored.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        SyncClient().session("chat").attempt("refund", {"amount": 80}, print, wait=60)
    signal.signal(signal.SIGINT, handler)

    eventually(lambda: not server.list_actions()[0].get("waiting"))
    server.review_pending("approve")
    assert server.states() == ["allowed"]


def test_ctrl_c_in_a_tool_is_recorded_and_leaves_the_client_working(server):
    def tool(_):
        raise KeyboardInterrupt

    session = SyncClient().session("chat")
    with pytest.raises(KeyboardInterrupt):
        session.attempt("refund", {"amount": 15}, tool)

    assert session.attempt("refund", {"amount": 16}, len).result == 1
    assert server.states() == ["failed", "returned"]


def test_work_that_would_run_after_its_call_is_refused():
    async def generator():
        yield

    with pytest.raises(TypeError, match="async generator"):
        guard(generator)
    with pytest.raises(TypeError, match="async session"):
        SyncClient().session("chat").attempt("refund", {"amount": 15}, asyncio.sleep)
