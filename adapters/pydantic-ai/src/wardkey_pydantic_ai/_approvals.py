"""Puts a held call to the framework's own approval, and reads the answer.

The framework's approval does not say what was asked. So each question is noted on the model's response, and
an answer counts only for the action in that note.
"""

from collections.abc import Container, Sequence
from copy import copy
from dataclasses import dataclass, field
from typing import Any

from pydantic_ai import ModelMessage, ModelResponse, RunContext, ToolReturnPart

from wardkey_client import Action, Client, RequestError

from ._turn import Turn, latest_response

HELD_KEY = "wardkey"
"""Where a deferred call's metadata describes its action, and where that of its answer may add to it."""
NO_ANSWER = "no_answer"
"""Marks an approval that only brings its call back to the gate."""

_NOTES_KEY = "wardkey_held"


@dataclass(repr=False)
class Delegation:
    """The sub-agents of one tool call, which is entered again when they resume."""

    client: Client
    answer: dict[str, Any]
    """The end user's approval, as arguments of `Session.attempt`."""
    runs: dict[str, Any]
    """Each sub-agent's history, as JSON data."""
    started: list[str] = field(default_factory=list)
    questions: list[dict[str, Any]] = field(default_factory=list)


def question_about(action: Action, arguments: Any) -> dict[str, Any]:
    held = action.model_dump(
        include={"id", "digest", "review_url", "ask", "question", "can_remember", "tool"}
    )
    return {**held, "reason": action.verdict.reason, "arguments": arguments}


def answer_in(ctx: RunContext[Any]) -> dict[str, Any]:
    """The end user's approval of this call's question, as arguments of `Session.attempt`."""
    extras = (ctx.tool_call_metadata or {}).get(HELD_KEY, {})
    note = notes_in(ctx.messages).get(ctx.tool_call_id, {})
    if note.get("ask") != "end_user" or not ctx.tool_call_approved or extras.get(NO_ANSWER):
        return {}
    return {"approved": note["id"], "remember": extras.get("remember")}


def denied_calls(ctx: RunContext[Any], *, in_this_run: bool) -> set[str]:
    """The held calls of the latest response that the history shows as denied."""
    denied: set[str] = set()
    for message in reversed(ctx.messages):
        if isinstance(message, ModelResponse):
            break
        if (message.run_id == ctx.run_id) == in_this_run:
            returns = (part for part in message.parts if isinstance(part, ToolReturnPart))
            denied |= {part.tool_call_id for part in returns if part.outcome == "denied"}
    return denied & notes_in(ctx.messages).keys()


async def report_declines(
    ctx: RunContext[Any], calls: Container[str | None], client: Client, turn: Turn, *, is_answer: bool = True
) -> None:
    """End the actions of these calls, so that not even a reviewer's approval lets them run."""
    for call, note in notes_in(ctx.messages).items():
        if call not in calls:
            continue
        session = turn.session(client)
        try:
            await session.decline(note["id"], is_answer=is_answer and note["ask"] == "end_user")
            for other in note.get("others", ()):
                await session.decline(other, is_answer=False)
        except RequestError as error:
            # A tool that is guarded alone may have another key, and its own gate reports it.
            if error.code != "not_found":
                raise
        else:
            set_note(ctx, call, None)


def notes_in(messages: Sequence[ModelMessage]) -> dict[str | None, dict[str, Any]]:
    """The latest response's notes, by the id of each held call."""
    response = latest_response(messages)
    return dict(((response and response.metadata) or {}).get(_NOTES_KEY, {}))


def set_note(ctx: RunContext[Any], call: str | None, note: dict[str, Any] | None) -> None:
    if (response := latest_response(ctx.messages)) is None:
        return
    notes = {each: kept for each, kept in {**notes_in(ctx.messages), call: note}.items() if kept is not None}
    # The history that the host passed in may share an earlier run's response, and must not get the note.
    if response.run_id != ctx.run_id:
        index = ctx.messages.index(response)
        response = ctx.messages[index] = copy(response)
    response.metadata = {**(response.metadata or {}), _NOTES_KEY: notes}
