"""Carries a guard into the agents that a guarded tool runs.

A sub-agent is just an `Agent` that a tool happens to call, and the framework passes no capability down to it.
Every kind of run starts in `Agent.iter`, so that method is wrapped. Outside a guarded call the wrapper does
nothing.
"""

import functools
from typing import Any

from pydantic_ai import Agent

from ._scope import current


def inherit_in_subagents() -> None:
    """Wrap `Agent.iter` if need be. Called each time, since a tracer that undoes its patch may undo ours."""
    original = Agent.iter
    if getattr(original, "_wardkey_inherits", False):
        return

    @functools.wraps(original)
    def guarded_iter(*args: Any, **kwargs: Any) -> Any:
        if (scope := current.get()) is not None:
            kwargs["capabilities"] = [
                scope.options.subagent_guard(scope),
                *(kwargs.get("capabilities") or ()),
            ]
        return original(*args, **kwargs)

    guarded_iter._wardkey_inherits = True  # type: ignore[attr-defined]
    Agent.iter = guarded_iter  # type: ignore[method-assign]
