"""Carries a guard, and the way through the gateway, into the agents that a tool runs.

A sub-agent is just an `Agent` that a tool happens to call, and the framework passes no capability down to it.
Every kind of run starts in `Agent.iter`, so that method is wrapped. Outside a call of an agent that has
`Guard` or `Gateway`, the wrapper does nothing.
"""

import functools
from collections.abc import Sequence
from typing import Any

from pydantic_ai import (
    Agent,
    AgentRunResult,
    ModelMessage,
    ModelMessagesTypeAdapter,
    ModelResponse,
    RunContext,
)
from pydantic_ai.capabilities import AbstractCapability, WrapModelRequestHandler, WrapRunHandler
from pydantic_ai.models import ModelRequestContext

from wardkey_client import AwaitingApprovalError
from wardkey_client.adapter import digest

from ._approvals import Delegation
from ._capability import KeepsTurn
from ._framework import capabilities_of
from ._scope import current
from ._turn import enclosing


class SuspendedError(AwaitingApprovalError):
    """Ends a sub-agent's run, and the tool that started it, until the held call is decided."""


class Subagent(KeepsTurn):
    """Saves a sub-agent's history where its parent's call keeps it, and ends its run on a held call."""

    def __init__(self, delegation: Delegation | None, key: str = "") -> None:
        super().__init__()
        self.delegation = delegation
        self._key = key
        self._is_held = False

    def hold(self, ctx: RunContext[Any], questions: list[dict[str, Any]]) -> None:
        assert self.delegation is not None
        self._is_held = True
        self.delegation.questions += questions
        self._save(ctx.messages)

    async def wrap_run(self, ctx: RunContext[Any], *, handler: WrapRunHandler) -> AgentRunResult[Any]:
        async def run() -> AgentRunResult[Any]:
            self._turn(ctx).subagent = self
            result = await handler()
            self._end_if_held()
            # A later sub-agent of the same call may be held, and this one must then not work again.
            self._save(result.all_messages())
            return result

        return await super().wrap_run(ctx, handler=run)

    async def wrap_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, handler: WrapModelRequestHandler
    ) -> ModelResponse:
        self._end_if_held()
        return await super().wrap_model_request(ctx, request_context=request_context, handler=handler)

    def _end_if_held(self) -> None:
        if self._is_held:
            raise SuspendedError("A call of this sub-agent is held.")

    def _save(self, messages: Sequence[ModelMessage]) -> None:
        if self.delegation is not None:
            saved = ModelMessagesTypeAdapter.dump_python(list(messages), mode="json", fallback=repr)
            # Without the results at its end, the history has each call of its last response made again.
            while saved and saved[-1]["kind"] == "request":
                saved.pop()
            self.delegation.runs[self._key] = saved


def inherit_in_subagents() -> None:
    """Wrap `Agent.iter` if need be. Called each time, since a tracer that undoes its patch may undo ours."""
    original = Agent.iter
    if getattr(original, "_wardkey_inherits", False):
        return

    @functools.wraps(original)
    def guarded_iter(agent: Agent[Any, Any], user_prompt: Any = None, **arguments: Any) -> Any:
        parent = enclosing.get()
        if current.get() is not None or (parent is not None and parent.gateway is not None):
            return original(agent, **_as_subagent(agent, {**arguments, "user_prompt": user_prompt}))
        return original(agent, user_prompt, **arguments)

    guarded_iter._wardkey_inherits = True  # type: ignore[attr-defined]
    Agent.iter = guarded_iter  # type: ignore[assignment]


def _as_subagent(agent: Agent[Any, Any], arguments: dict[str, Any]) -> dict[str, Any]:
    # Both modules import this one.
    from ._guard import Guard
    from ._toolsets import RequireGate

    scope, given = current.get(), list(arguments.get("capabilities") or ())
    if scope is not None:
        has_guard = any(isinstance(each, Guard) for each in [*given, *capabilities_of(agent.root_capability)])
        # Older versions let the inherited guard replace the sub-agent's own, which an override may remove.
        is_replaced = has_guard and not hasattr(AbstractCapability, "is_bundled_default")
        given.insert(0, RequireGate(None) if is_replaced else Guard._inheriting(scope.options))
    delegation, key = scope and scope.claimed and scope.claimed.delegation, ""
    if delegation:
        delegation.started.append(task := digest(repr(arguments["user_prompt"])))
        key = f"{task}:{delegation.started.count(task)}"
        if key in delegation.runs:
            arguments = {name: value for name, value in arguments.items() if name not in _OPENING_ARGUMENTS}
            arguments["message_history"] = ModelMessagesTypeAdapter.validate_python(delegation.runs[key])
    return {**arguments, "capabilities": [*given, Subagent(delegation or None, key)]}


_OPENING_ARGUMENTS = ("user_prompt", "conversation", "deferred_tool_results", "run_id")
