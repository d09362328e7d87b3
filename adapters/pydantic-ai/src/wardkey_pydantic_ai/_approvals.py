"""Puts a held call to the framework's own approval, and reports the answer to the server.

The framework's approval does not say what was asked. So each question is noted on the model's response, and
an answer counts only for the action in that note.
"""

from collections.abc import Container, Sequence
from contextlib import suppress
from typing import Any, NoReturn

from pydantic_ai import ApprovalRequired, ModelMessage, ModelResponse, RunContext, ToolReturnPart

from ._action import Action
from ._client import Client
from ._errors import RequestError
from ._turn import Turn

HELD_KEY = "wardkey"
"""Where a deferred call's metadata describes its action, and where that of its answer may add to it."""
NO_ANSWER = "no_answer"
"""Marks an approval that only brings its call back to the gate."""

_NOTES_KEY = "wardkey_held"


def can_defer(ctx: RunContext[Any]) -> bool:
    """Whether the run can end on a request for approval, or has a handler that may still take one."""
    submitter: Any = ctx._output_submitter
    if submitter is not None and submitter.ctx.deps.output_schema.allows_deferred_tools:
        return True
    root = ctx.root_capability
    return root is not None and root._handles_deferred_tool_calls(ctx) and not ctx.tool_call_approved


def defer(ctx: RunContext[Any], action: Action) -> NoReturn:
    _set_note(ctx.messages, ctx.tool_call_id, _note(action))
    held = action.model_dump(include={"id", "digest", "review_url", "ask", "can_remember"})
    raise ApprovalRequired({HELD_KEY: {**held, "reason": action.verdict.reason}})


async def report_approval(ctx: RunContext[Any], action: Action, client: Client, turn: Turn) -> bool:
    """Report that the end user has approved this pending action, if they have."""
    extras = (ctx.tool_call_metadata or {}).get(HELD_KEY, {})
    was_asked = action.ask == "end_user" and _notes(ctx.messages).get(ctx.tool_call_id) == _note(action)
    if not (was_asked and ctx.tool_call_approved) or extras.get(NO_ANSWER):
        return False
    remember = extras.get("remember") if action.can_remember else None
    try:
        await client.answer(
            action.id, "approve", digest=action.digest, end_user=turn.session.end_user, remember=remember
        )
    except RequestError as error:
        # Somebody else has decided meanwhile, and the claim will say how.
        if error.code != "wrong_state":
            raise
    return True


def denied_calls(ctx: RunContext[Any], *, in_this_run: bool) -> set[str]:
    """The held calls of the latest response that the history shows as denied."""
    denied: set[str] = set()
    for message in reversed(ctx.messages):
        if isinstance(message, ModelResponse):
            break
        if (message.run_id == ctx.run_id) == in_this_run:
            returns = (part for part in message.parts if isinstance(part, ToolReturnPart))
            denied |= {part.tool_call_id for part in returns if part.outcome == "denied"}
    return denied & _notes(ctx.messages).keys()


async def report_declines(
    ctx: RunContext[Any], calls: Container[str | None], client: Client, turn: Turn, *, is_answer: bool = True
) -> None:
    """End the actions of these calls, so that not even a reviewer's approval lets them run."""
    for call, note in _notes(ctx.messages).items():
        if call not in calls:
            continue
        try:
            action = await client.action(note["id"])
        except RequestError as error:
            # A tool that is guarded alone may have another key, and its own gate reports it.
            if error.code == "not_found":
                continue
            raise
        if action.session == turn.session.name:
            if is_answer and action.ask == note["ask"] == "end_user":
                with suppress(RequestError):
                    action = await client.answer(
                        action.id, "reject", digest=action.digest, end_user=turn.session.end_user
                    )
            if action.state in ("pending", "allowed"):
                await client.cancel(action.id, reason="The call was declined in the application.")
        _set_note(ctx.messages, call, None)


def _note(action: Action) -> dict[str, Any]:
    return {"id": action.id, "ask": action.ask}


def _latest_response(messages: Sequence[ModelMessage]) -> ModelResponse | None:
    return next((message for message in reversed(messages) if isinstance(message, ModelResponse)), None)


def _notes(messages: Sequence[ModelMessage]) -> dict[str | None, dict[str, Any]]:
    response = _latest_response(messages)
    return dict(((response and response.metadata) or {}).get(_NOTES_KEY, {}))


def _set_note(messages: Sequence[ModelMessage], call: str | None, note: dict[str, Any] | None) -> None:
    # New dictionaries, since the history that the host passed in shares the old ones.
    notes = {each: kept for each, kept in {**_notes(messages), call: note}.items() if kept is not None}
    if (response := _latest_response(messages)) is not None:
        response.metadata = {**(response.metadata or {}), _NOTES_KEY: notes}
