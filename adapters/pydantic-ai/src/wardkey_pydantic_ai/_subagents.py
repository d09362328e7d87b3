"""Carries a guard, and the way through the gateway, into the agents that a tool runs.

A sub-agent is just an `Agent` that a tool happens to call, and the framework passes no capability down to it.
Every kind of run starts in `Agent.iter`, so that method is wrapped. Outside a call of an agent that has
`Guard` or `Gateway`, the wrapper does nothing.
"""

import functools
from contextvars import ContextVar
from typing import Any

from pydantic_ai import Agent
from pydantic_ai.capabilities import AbstractCapability

from ._scope import current

inherited_gateway: ContextVar[AbstractCapability[Any] | None] = ContextVar("wardkey_gateway", default=None)


def inherit_in_subagents() -> None:
    """Wrap `Agent.iter` if need be. Called each time, since a tracer that undoes its patch may undo ours."""
    original = Agent.iter
    if getattr(original, "_wardkey_inherits", False):
        return

    @functools.wraps(original)
    def guarded_iter(*args: Any, **kwargs: Any) -> Any:
        inherited = [scope.options.subagent_guard(scope)] if (scope := current.get()) is not None else []
        if (gateway := inherited_gateway.get()) is not None:
            inherited.append(gateway)
        if inherited:
            kwargs["capabilities"] = [*inherited, *(kwargs.get("capabilities") or ())]
        return original(*args, **kwargs)

    guarded_iter._wardkey_inherits = True  # type: ignore[attr-defined]
    Agent.iter = guarded_iter  # type: ignore[method-assign]
