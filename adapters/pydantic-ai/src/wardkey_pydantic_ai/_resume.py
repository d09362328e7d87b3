"""Continues a run that ended on held calls."""

from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic_ai import (
    AgentRunResult,
    DeferredToolRequests,
    DeferredToolResults,
    RunContext,
    ToolCallPart,
    ToolDefinition,
)
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.conversation import Conversation, ConversationTypeAdapter

from ._approvals import HELD_KEY, NO_ANSWER
from ._toolsets import require_gate

OutputT = TypeVar("OutputT")


async def resume(
    agent: AbstractAgent[Any, OutputT],
    conversation: Conversation | str | bytes,
    *,
    deferred_tool_results: DeferredToolResults | None = None,
    **run_arguments: Any,
) -> AgentRunResult[OutputT]:
    """Ask the server again about each held call, and go on. It approves nothing by itself.

    Safe to call early or twice.

    Args:
        agent: The guarded agent.
        conversation: The suspended run's `result.conversation`, or its JSON.
        deferred_tool_results: The end user's answers, and those to deferred calls that are not Wardkey's.
        run_arguments: Passed on to `agent.run`, such as `deps`.
    """
    if not isinstance(conversation, Conversation):
        conversation = ConversationTypeAdapter.validate_json(conversation)
    if (requests := conversation.deferred_tool_requests) is None:
        raise ValueError("This conversation waits for no tool call, so there is nothing to resume.")

    results = resume_results(requests, deferred_tool_results)
    capabilities = [_RequireGate(_held(requests)), *(run_arguments.pop("capabilities", None) or ())]
    return await agent.run(
        conversation=conversation, deferred_tool_results=results, capabilities=capabilities, **run_arguments
    )


def resume_results(
    requests: DeferredToolRequests, answers: DeferredToolResults | None = None
) -> DeferredToolResults:
    """The `deferred_tool_results` with which a guarded agent's `run_stream` or `iter` does as `resume`."""
    results = DeferredToolResults()
    results.update(answers or DeferredToolResults())
    for call in _held(requests) - results.approvals.keys():
        # To the framework this is an approval. All it does is bring the call back to the gate.
        results.approvals[call] = True
        results.metadata[call] = {**results.metadata.get(call, {}), HELD_KEY: {NO_ANSWER: True}}
    return results


def _held(requests: DeferredToolRequests) -> set[str]:
    calls = (call.tool_call_id for call in requests.approvals)
    return {call for call in calls if HELD_KEY in requests.metadata.get(call, {})}


@dataclass
class _RequireGate(AbstractCapability[Any]):
    """Without its guard, an agent would take those approvals at their word."""

    held: set[str]

    async def before_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: ToolDefinition, args: dict[str, Any]
    ) -> dict[str, Any]:
        if call.tool_call_id in self.held:
            require_gate(ctx, call.tool_name)
        return args
