"""Stops a tool that is about to start without a grant of its own, inside a guarded call."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from langchain.agents.middleware import ToolCallRequest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables.config import merge_configs

from wardkey_client import WardkeyError

from ._interrupts import node_answers


class UnguardedToolError(WardkeyError):
    """A tool was stopped, because it would have run without Wardkey's grant."""


@dataclass
class _Grant:
    task: str | None
    call_id: str | None
    tool: str
    arguments: dict[str, Any]
    fields: set[str]
    is_used: bool = False


_grant: ContextVar[_Grant | None] = ContextVar("wardkey_grant", default=None)


class _ToolWatcher(BaseCallbackHandler):
    raise_error = True
    run_inline = True

    def on_tool_start(self, serialized: dict[str, Any], input_str: str, **details: Any) -> None:
        grant, name = _grant.get(), serialized["name"]
        if grant is None or (details.get("metadata") or {}).get("langgraph_checkpoint_ns") != grant.task:
            raise UnguardedToolError(
                f"`{name}` did not run, because its sub-agent has no guard. "
                "Give that agent `middleware=[Guard()]`, or its graph a `GuardedToolNode`."
            )
        # A tool that the granted tool invokes by itself is part of that tool's work.
        if details.get("tool_call_id") != grant.call_id:
            return
        # The framework leaves out of `inputs` whatever the model wrote for an injected argument.
        inputs = details.get("inputs") or {}
        judged = {
            key: value for key, value in grant.arguments.items() if key in inputs or key in grant.fields
        }
        if grant.is_used or (name, inputs) != (grant.tool, judged):
            raise UnguardedToolError(
                f"`{name}` was stopped, because a middleware changed or repeated the call that Wardkey "
                "granted. Put `Guard` last in `middleware`."
            )
        grant.is_used = True


_WATCHER = _ToolWatcher()


@contextmanager
def granted(request: ToolCallRequest, arguments: dict[str, Any]) -> Iterator[ToolCallRequest]:
    """Lets this one call start, once. `ToolNode` invokes the tool with this config, which is the call's."""
    config, call = request.runtime.config, request.tool_call
    config["callbacks"] = merge_configs(config, {"callbacks": [_WATCHER]})["callbacks"]
    task = config.get("metadata", {}).get("langgraph_checkpoint_ns")
    fields = set(request.tool.args if request.tool else ())
    grant = _grant.set(_Grant(task, call["id"], call["name"], deepcopy(arguments), fields))
    # A sub-agent's tasks have answers of their own.
    answers = node_answers.set(None)
    try:
        yield request.override(tool_call={**call, "args": arguments})
    finally:
        node_answers.reset(answers)
        _grant.reset(grant)
