"""Continues a run that ended on held calls."""

import json
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic_ai import (
    AgentRunResult,
    DeferredToolRequests,
    DeferredToolResults,
    ModelMessage,
    ModelMessagesTypeAdapter,
)
from pydantic_ai.agent import AbstractAgent

from ._approvals import HELD_KEY, NO_ANSWER, notes_in
from ._framework import CONVERSATION
from ._toolsets import RequireGate
from ._turn import latest_response

if TYPE_CHECKING:
    from pydantic_ai.conversation import Conversation

OutputT = TypeVar("OutputT")


async def resume(
    agent: AbstractAgent[Any, OutputT],
    conversation: "Sequence[ModelMessage] | Conversation | str | bytes",
    *,
    deferred_tool_results: DeferredToolResults | None = None,
    **run_arguments: Any,
) -> AgentRunResult[OutputT]:
    """Ask the server again about each held call, and go on. It approves nothing, and is safe to call twice.

    Args:
        agent: The guarded agent.
        conversation: The suspended run's `all_messages()` or its `conversation`, or the JSON of either.
        deferred_tool_results: The end user's answers, and those to deferred calls that are not Wardkey's.
        run_arguments: Passed on to `agent.run`, such as `deps`.
    """
    saved: Any = conversation
    if isinstance(saved, str | bytes):
        is_list = CONVERSATION is None or isinstance(json.loads(saved), list)
        saved = (ModelMessagesTypeAdapter if is_list else CONVERSATION).validate_json(saved)
    messages = saved if isinstance(saved, Sequence) else saved.messages
    if not (waiting := _waiting_calls(messages)):
        raise ValueError("This conversation waits for no tool call, so there is nothing to resume.")

    held = waiting & notes_in(messages).keys()
    run_arguments["message_history" if saved is messages else "conversation"] = saved
    # Without its guard, an agent would take the approvals at their word.
    run_arguments["capabilities"] = [RequireGate(held), *(run_arguments.get("capabilities") or ())]
    return await agent.run(deferred_tool_results=_results(held, deferred_tool_results), **run_arguments)


def resume_results(
    requests: DeferredToolRequests, answers: DeferredToolResults | None = None
) -> DeferredToolResults:
    """The `deferred_tool_results` with which a guarded agent's `run_stream` or `iter` does as `resume`."""
    calls = (call.tool_call_id for call in requests.approvals)
    return _results([call for call in calls if HELD_KEY in requests.metadata.get(call, {})], answers)


def _results(held: Collection[str], answers: DeferredToolResults | None) -> DeferredToolResults:
    results = DeferredToolResults()
    results.update(answers or DeferredToolResults())
    for call in set(held) - results.approvals.keys():
        # To the framework this is an approval. All it does is bring the call back to the gate.
        results.approvals[call] = True
        results.metadata[call] = {**results.metadata.get(call, {}), HELD_KEY: {NO_ANSWER: True}}
    return results


def _waiting_calls(messages: Sequence[ModelMessage]) -> set[str]:
    if (response := latest_response(messages)) is None:
        return set()
    later = (part for message in messages[messages.index(response) + 1 :] for part in message.parts)
    return {call.tool_call_id for call in response.tool_calls} - {
        getattr(part, "tool_call_id", "") for part in later
    }
