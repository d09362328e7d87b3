"""Carries a guard into the agents that a guarded tool runs.

A sub-agent is just an `Agent` that a tool happens to call, and the framework passes no capability down to it.
Every kind of run starts in `Agent.iter`, so that method is wrapped. Outside a guarded call the wrapper does
nothing.
"""

import functools
from collections.abc import Callable
from typing import Any

from pydantic_ai import Agent
from pydantic_ai.capabilities import AbstractCapability

from ._scope import Scope, current


@functools.cache
def inherit_in_subagents(guard_for: Callable[[Scope], AbstractCapability[Any]]) -> None:
    original = Agent.iter

    @functools.wraps(original)
    def guarded_iter(*args: Any, **kwargs: Any) -> Any:
        if (scope := current.get()) is not None:
            kwargs["capabilities"] = [guard_for(scope), *(kwargs.get("capabilities") or ())]
        return original(*args, **kwargs)

    Agent.iter = guarded_iter  # type: ignore[method-assign]
