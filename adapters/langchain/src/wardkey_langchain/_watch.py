"""Stops a tool that is about to start without a grant of its own, inside a guarded call."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from copy import deepcopy
from traceback import walk_tb
from typing import Any
from uuid import UUID

from langchain.agents.middleware import ToolCallRequest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables.config import merge_configs

from wardkey_client import WardkeyError

from ._interrupts import node_answers


class UnguardedToolError(WardkeyError):
    """A tool was stopped, because it would have run without Wardkey's grant."""


class Grant:
    """Lets one call start, once, and keeps the exception that ends it."""

    def __init__(self, request: ToolCallRequest) -> None:
        self.error: BaseException | None = None
        self.had_invalid_input = False
        self._request = request
        self._task = request.runtime.config.get("metadata", {}).get("langgraph_checkpoint_ns")
        self._arguments: dict[str, Any] = {}
        self._run_id: UUID | None = None

    @contextmanager
    def open(self, arguments: dict[str, Any]) -> Iterator[ToolCallRequest]:
        self._arguments = deepcopy(arguments)
        # `ToolNode` invokes the tool with this config, which is the call's own.
        config = self._request.runtime.config
        config["callbacks"] = merge_configs(config, {"callbacks": [_WATCHER]})["callbacks"]
        grant = _grant.set(self)
        # A sub-agent's tasks have answers of their own.
        answers = node_answers.set(None)
        try:
            yield self._request.override(tool_call={**self._request.tool_call, "args": arguments})
        finally:
            node_answers.reset(answers)
            _grant.reset(grant)

    def check_start(self, name: str, details: dict[str, Any]) -> None:
        if (details.get("metadata") or {}).get("langgraph_checkpoint_ns") != self._task:
            raise _without_guard(name)
        call, tool = self._request.tool_call, self._request.tool
        # A tool that the granted tool invokes by itself is part of that tool's work.
        if details.get("tool_call_id") != call["id"]:
            return
        # The framework leaves out of `inputs` whatever the model wrote for an injected argument.
        inputs = details.get("inputs") or {}
        shown = {*inputs, *(tool.args if tool else ())}
        judged = {key: value for key, value in self._arguments.items() if key in shown}
        if self._run_id is not None or (name, inputs) != (call["name"], judged):
            raise UnguardedToolError(
                f"`{name}` was stopped, because a middleware changed or repeated the call that Wardkey "
                "granted. Put `Guard` last in `middleware`."
            )
        self._run_id = details["run_id"]

    def note_error(self, error: BaseException, run_id: UUID) -> None:
        if run_id == self._run_id:
            self.error, self.had_invalid_input = error, _is_invalid_input(error)


_grant: ContextVar[Grant | None] = ContextVar("wardkey_grant", default=None)


class _ToolWatcher(BaseCallbackHandler):
    raise_error = True
    run_inline = True

    def on_tool_start(self, serialized: dict[str, Any], input_str: str, **details: Any) -> None:
        if (grant := _grant.get()) is None:
            raise _without_guard(serialized["name"])
        grant.check_start(serialized["name"], details)

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **details: Any) -> None:
        if grant := _grant.get():
            grant.note_error(error, run_id)


_WATCHER = _ToolWatcher()


def _without_guard(tool: str) -> UnguardedToolError:
    return UnguardedToolError(
        f"`{tool}` did not run, because its sub-agent has no guard. "
        "Give that agent `middleware=[Guard()]`, or its graph a `GuardedToolNode`."
    )


def _is_invalid_input(error: BaseException) -> bool:
    """Whether the framework refused the arguments, before it entered the tool."""
    functions = {frame.f_code.co_name for frame, _ in walk_tb(error.__traceback__)}
    return "_parse_input" in functions and functions.isdisjoint({"_run", "_arun"})
