"""Continues a run that ended on held calls."""

from dataclasses import dataclass, replace
from typing import Any, TypeVar

from pydantic_ai import AgentRunResult, DeferredToolResults, RunContext, ToolCallPart, ToolDefinition
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.conversation import Conversation, ConversationTypeAdapter

from ._attempt import HELD_KEY
from ._toolsets import require_gate

OutputT = TypeVar("OutputT")


async def resume(
    agent: AbstractAgent[Any, OutputT],
    conversation: Conversation | str | bytes,
    *,
    deferred_tool_results: DeferredToolResults | None = None,
    **run_arguments: Any,
) -> AgentRunResult[OutputT]:
    """Ask the server again about each held call, and go on. Safe to call early or twice.

    Args:
        agent: The guarded agent.
        conversation: The suspended run's `result.conversation`, or its JSON.
        deferred_tool_results: Answers to the deferred calls that are not Wardkey's.
        run_arguments: Passed on to `agent.run`, such as `deps`.
    """
    if not isinstance(conversation, Conversation):
        conversation = ConversationTypeAdapter.validate_json(conversation)
    if (requests := conversation.deferred_tool_requests) is None:
        raise ValueError("This conversation waits for no tool call, so there is nothing to resume.")

    # To the framework these are approvals. All they do is bring each call back to the gate.
    held = {
        call.tool_call_id: True
        for call in requests.approvals
        if HELD_KEY in requests.metadata.get(call.tool_call_id, {})
    }
    given = deferred_tool_results or DeferredToolResults()
    results = replace(given, approvals={**held, **given.approvals})
    capabilities = [_RequireGate(set(held)), *(run_arguments.pop("capabilities", None) or ())]
    return await agent.run(
        conversation=conversation, deferred_tool_results=results, capabilities=capabilities, **run_arguments
    )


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
