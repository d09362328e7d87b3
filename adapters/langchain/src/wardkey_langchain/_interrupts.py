"""Pauses a graph on a held call, and reads the host's answers."""

import threading
from contextvars import ContextVar
from typing import Literal, NoReturn, NotRequired

from langchain_core.messages import ToolCall
from langgraph.errors import GraphInterrupt
from langgraph.types import interrupt
from typing_extensions import TypedDict

from wardkey_client import Action, Session


class Answer(TypedDict):
    """What resumes a held call. `check` gives no answer, and only asks the server again."""

    type: Literal["approve", "reject", "check"]
    action: str
    remember: NotRequired[Literal["session"]]


# The calls of one `ToolNode` share one list of answers, which LangGraph hands out to whoever asks first.
node_answers: ContextVar[list[Answer] | None] = ContextVar("wardkey_answers", default=None)
_reading_answers = threading.Lock()


def pause(call: ToolCall, action: Action) -> NoReturn:
    raise _read_answers(call, action, [])


async def report_answers(session: Session, call: ToolCall, action: Action) -> None:
    """Tells the server of the host's answers. This comes before the claim, so that a no beats an approval."""
    if action.verdict.decision != "review" and action.state != "pending" and action.review is None:
        return
    shared = node_answers.get()
    answers = [] if shared is None else shared
    _read_answers(call, action, answers)
    own = [answer for answer in answers if answer["action"] == action.id]
    if any(answer["type"] == "reject" for answer in own):
        await session.decline(action.id)
    elif approvals := [answer for answer in own if answer["type"] == "approve"]:
        await session.confirm(action.id, remember=approvals[-1].get("remember"))


def _read_answers(call: ToolCall, action: Action, answers: list[Answer]) -> GraphInterrupt:
    """Adds every answer that this task was resumed with, and returns the interrupt that would ask again."""
    value = {
        "type": "wardkey",
        "action": action.id,
        "tool_call_id": call["id"],
        "name": call["name"],
        "args": call["args"],
        "reason": action.verdict.reason,
        "question": action.question,
        "ask": action.ask,
        "can_remember": action.can_remember,
    }
    with _reading_answers:
        try:
            while True:
                answers.append(interrupt(value, response_schema=Answer))
        except GraphInterrupt as unanswered:
            return unanswered
