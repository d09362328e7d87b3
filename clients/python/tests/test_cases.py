"""The table that the clients of both languages share."""

import asyncio
import inspect
import json

import pytest

from wardkey_client import Client, Held, Returned, SyncClient, no_effect


@pytest.mark.parametrize("client", [Client, SyncClient])
def test_case(server, client, case):
    session, action = client().session("chat", run="turn"), None
    for step in case["steps"]:
        match step["do"]:
            case "attempt":
                action = attempt(session, step, action)
            case "review":
                server.review(dict(action), step["decision"])
            case "confirm" | "decline":
                finished(getattr(session, step["do"])(action.id))
            case "restart":
                session = client().session("chat", run="turn")
            case "subagent":
                session = session.subagent()
            case note:
                getattr(session, note)(step["text"])

    assert server.states() == case["states"]
    assert "hunter2" not in json.dumps(server.actions())


def attempt(session, step, latest):
    entered = []

    def tool(arguments):
        entered.append(arguments)
        if "throws" in step:
            error = PermissionError("hunter2")
            raise no_effect(error) if step["throws"] == "no_effect" else error
        return {"ok": True}

    options = {"call_id": step.get("call_id"), "approved": latest.id if step.get("approved") else None}
    try:
        outcome = finished(session.attempt(step["tool"], step["arguments"], tool, **options))
    except PermissionError:
        assert (step["is"], len(entered)) == ("threw", 1)
        return None
    if isinstance(outcome, Returned):
        assert (step["is"], outcome.result) == ("recorded" if outcome.is_recorded else "ran", {"ok": True})
    else:
        assert step["is"] == ("held" if isinstance(outcome, Held) else "refused")
        assert outcome.message == outcome.action.message
        assert step.get("message", "") in outcome.message
    assert entered == ([step["arguments"]] if step["is"] == "ran" else [])
    return outcome.action


def finished(work):
    return asyncio.run(work) if inspect.iscoroutine(work) else work
