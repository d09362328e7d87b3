"""The agent whose tools are guarded, and the check before each of its model calls."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import agents
from agents import (
    FunctionTool,
    RunConfig,
    RunContextWrapper,
    TContext,
    Tool,
    ToolOriginType,
    ToolSearchTool,
    UserError,
)
from agents.run_config import CallModelData, ModelInputData
from agents.tool import get_function_tool_origin

from wardkey_client.adapter import call_host, claimed_session

from ._hooks import GuardHooks
from ._items import note_attachments, note_history, with_late_calls_moved
from ._tools import guarded
from ._turn import running_turn

_GUARDED_AGENT = "_wardkey_guarded_agent"


@dataclass
class Agent(agents.Agent[TContext]):
    """The SDK's `Agent`, whose tools run only on Wardkey's grant."""

    unguarded_tools: Sequence[type] = field(default=(), kw_only=True)
    """The classes of tools that may run with no grant. Offering one labels the session `untrusted`."""

    async def get_all_tools(self, run_context: RunContextWrapper[TContext]) -> list[Tool]:
        tools = [self._guarded(tool) for tool in await super().get_all_tools(run_context)]
        # This is the one hook that a resumed run reaches, also for a call that the host has rejected.
        if turn := running_turn.get():
            await turn.report_answers(self, run_context)
        return tools

    def as_tool(self, *args: Any, run_config: Any = None, hooks: Any = None, **options: Any) -> FunctionTool:
        # Without a config of its own, a sub-agent has its parent's.
        options.update(run_config=run_config and guarded_config(run_config), hooks=GuardHooks(hooks))
        tool = super().as_tool(*args, **options)
        setattr(tool, _GUARDED_AGENT, True)
        return tool

    def _guarded(self, tool: Tool) -> Tool:
        if isinstance(tool, FunctionTool):
            origin = get_function_tool_origin(tool)
            is_agent = origin is not None and origin.type == ToolOriginType.AGENT_AS_TOOL
            if origin is not None and is_agent and not hasattr(tool, _GUARDED_AGENT):
                raise unguarded_agent(origin.agent_name)
            return guarded(tool, is_agent=is_agent)
        # A search only reveals function tools.
        if isinstance(tool, ToolSearchTool):
            return tool
        kind = type(tool).__name__
        if not isinstance(tool, tuple(self.unguarded_tools)):
            raise UserError(
                f"Wardkey cannot guard the {kind} of the agent `{self.name}`. Use a function tool or a local "
                f"MCP server, or let it run unguarded with `Agent(..., unguarded_tools=[{kind}])`."
            )
        if turn := running_turn.get():
            turn.session.note_untrusted(f"What an unguarded {kind} returns")
        return tool


def unguarded_agent(name: str | None) -> UserError:
    return UserError(
        f"The agent `{name}` would run unguarded. Make it with `Agent` from `wardkey_openai_agents`."
    )


@cache
def refuse_sdk_agents_in_guarded_tools() -> None:
    """A tool's own code may run the SDK's `Agent` under the SDK's `Runner`, which no hook or config reaches.

    Each run lists its agent's tools first, so that method is wrapped. Other runs are left alone, such as a
    guardrail's.
    """
    original = agents.Agent.get_all_tools

    async def get_all_tools(agent: agents.Agent[Any], run_context: RunContextWrapper[Any]) -> list[Tool]:
        tools = await original(agent, run_context)
        if tools and running_turn.get() and claimed_session() and not isinstance(agent, Agent):
            raise unguarded_agent(agent.name)
        return tools

    agents.Agent.get_all_tools = get_all_tools  # type: ignore[assignment]


def guarded_config(config: RunConfig | dict[str, Any] | None) -> RunConfig:
    """The config with a check before each model call, which also reaches the target of any handoff."""
    config = config if isinstance(config, RunConfig) else RunConfig(**(config or {}))
    own_filter = config.call_model_input_filter

    async def before_model_call(call: CallModelData[Any]) -> ModelInputData:
        if not isinstance(call.agent, Agent):
            raise unguarded_agent(call.agent.name)
        turn = running_turn.get()
        if turn:
            note_attachments(turn.session, call.model_data.input)
        if turn and turn.is_new:
            note_history(turn.session, call.model_data.input)
        data = replace(call.model_data, input=with_late_calls_moved(call.model_data.input))
        if own_filter:
            data = await call_host(own_filter, replace(call, model_data=data))
        if turn and (status := await turn.before_model_call()):
            return replace(data, instructions=f"{data.instructions or ''}\n\n{status}".lstrip())
        return data

    return replace(config, call_model_input_filter=before_model_call)
