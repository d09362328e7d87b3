"""Puts the gate directly in front of each tool.

Hooks and wrapper toolsets may rewrite arguments, retry, or ask for approval of their own. So the gate sits
below all of them, on the leaves of the toolset tree. A second gate at the root takes the tools that a wrapper
serves itself. A tool's validator carries the mark of the gate that answers for it, because that is the one
part of a tool which renaming and `prepare` functions leave alone.
"""

import inspect
import sys
from collections.abc import Callable
from contextvars import ContextVar
from copy import copy
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Any

from pydantic_ai import (
    AbstractToolset,
    CombinedToolset,
    FunctionToolset,
    ModelResponse,
    RunContext,
    ToolCallPart,
    ToolsetTool,
    UserError,
    WrapperToolset,
)
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.toolsets import DynamicToolset, ToolsetFunc
from pydantic_ai.toolsets.abstract import SchemaValidatorProt
from pydantic_core import SchemaValidator

from wardkey_client.adapter import McpAuth, Reading

from ._approvals import denied_calls, report_declines
from ._call import Call
from ._readings import FRAMEWORK_TOOL_KINDS
from ._scope import Options, Scope, current, scope_of
from ._subagents import inherit_in_subagents
from ._turn import Turn, known_turn, setting, turn_of

_gates_reached: ContextVar[list["Gate"]] = ContextVar("wardkey_gates_reached")


def gate_all(toolset: AbstractToolset[Any], options: Options) -> AbstractToolset[Any]:
    return _RootGate(_gate_leaves(toolset, options), options)


def require_gate(ctx: RunContext[Any], name: str) -> str:
    """Refuse a tool that no gate answers for. Return the name by which its gate knows it."""
    tools = ctx.tool_manager.tools if ctx.tool_manager else None
    if not tools or name not in tools or not _is_gated(tools[name]):
        raise UserError(
            f"No guard covers `{name}`, so it was not run. List `Guard` first among the agent's capabilities."
        )
    return mark.name if isinstance(mark := tools[name].args_validator, _Mark) else name


@dataclass
class RequireGate(AbstractCapability[Any]):
    """Refuses these calls, or with `None` all calls, unless a guard covers them."""

    calls: set[str] | None

    async def before_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, args: Any, **_: Any
    ) -> Any:
        if self.calls is None or call.tool_call_id in self.calls:
            require_gate(ctx, call.tool_name)
        return args


def _definitions(ctx: RunContext[Any]) -> dict[str, Any]:
    """The guarded tools on offer, each with the schema of the arguments that the policy will see."""
    definitions: dict[str, Any] = {}
    for name, tool in ((ctx.tool_manager and ctx.tool_manager.tools) or {}).items():
        if isinstance(mark := tool.args_validator, _Mark) and tool.tool_def.kind in (
            "function",
            "unapproved",
        ):
            schema, sole = dict(tool.tool_def.parameters_json_schema), mark.sole_parameter
            if sole is not None:
                shared = {"$defs": schema.pop("$defs")} if "$defs" in schema else {}
                schema = {"type": "object", "properties": {sole: schema}, "required": [sole], **shared}
            definitions[name] = {"description": tool.tool_def.description or "", "inputSchema": schema}
    return definitions


def _is_gated(tool: ToolsetTool[Any]) -> bool:
    return isinstance(tool.args_validator, _Mark) or tool.tool_def.tool_kind in FRAMEWORK_TOOL_KINDS


def _gate_leaves(toolset: AbstractToolset[Any], options: Options) -> AbstractToolset[Any]:
    # Not `visit_and_replace`, which calls each wrapper's constructor and so breaks on a custom one.
    match toolset:
        case Gate():
            return toolset
        case WrapperToolset():
            wrapper = copy(toolset)
            wrapper.wrapped = _gate_leaves(toolset.wrapped, options)
            return wrapper
        case CombinedToolset():
            return replace(toolset, toolsets=[_gate_leaves(each, options) for each in toolset.toolsets])
        # A subclass may get its tools elsewhere than from the function.
        case DynamicToolset() if type(toolset) is DynamicToolset:
            factory = _gated_factory(toolset.toolset_func, options)
            return DynamicToolset(factory, per_run_step=toolset.per_run_step, id=toolset.id)
        case _:
            return Gate(toolset, options)


def _gated_factory(factory: ToolsetFunc[Any], options: Options) -> ToolsetFunc[Any]:
    # The framework keeps a toolset connected between steps only while it gets the same object.
    source: AbstractToolset[Any] | None = None
    gated: AbstractToolset[Any] | None = None

    async def build(ctx: RunContext[Any]) -> AbstractToolset[Any] | None:
        nonlocal source, gated
        made = factory(ctx)
        toolset = await made if inspect.isawaitable(made) else made
        if toolset is not source:
            source, gated = toolset, None if toolset is None else _gate_leaves(toolset, options)
        return gated

    return build


@dataclass
class _Mark:
    validator: SchemaValidator | SchemaValidatorProt
    name: str
    at_root: bool
    sole_parameter: str | None = None
    """A parameter whose fields the model sees as the tool's own. The policy sees them under its name."""

    def validate_json(self, *args: Any, **kwargs: Any) -> Any:
        return self.validator.validate_json(*args, **kwargs)

    def validate_python(self, *args: Any, **kwargs: Any) -> Any:
        return self.validator.validate_python(*args, **kwargs)


@dataclass
class Gate(WrapperToolset[Any]):
    """Guards every tool of the wrapped toolset."""

    options: Options = field(repr=False)

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        # A denied call never comes to the gate, but each step lists the tools before it runs one.
        for in_this_run in (True, False):
            if denied := denied_calls(ctx, in_this_run=in_this_run):
                turn = self._turn(ctx).identify(self.options.end_user)
                await report_declines(ctx, denied, self.options.client, turn, is_answer=in_this_run)
        return {name: self._marked(name, tool) for name, tool in (await self.wrapped.get_tools(ctx)).items()}

    def _marked(self, name: str, tool: ToolsetTool[Any]) -> ToolsetTool[Any]:
        own = self.wrapped.tools.get(name) if isinstance(self.wrapped, FunctionToolset) else None
        sole = own.function_schema.single_arg_name if own else None
        return replace(tool, args_validator=_Mark(tool.args_validator, name, False, sole))

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        inherit_in_subagents()
        _gates_reached.get([]).append(self)
        outer, turn = current.get(), self._turn(ctx)
        scope = scope_of(self.options, ctx, turn)
        turn.claims_under(self.options.client)
        turn.ungated.pop(ctx.tool_call_id, None)
        # A tool that is guarded alone has no hook on the model's responses.
        if not turn.is_guarded and ctx.messages and isinstance(response := ctx.messages[-1], ModelResponse):
            turn.mark(response, [name])
        # A wrapper may call another tool than the model did. That one is judged under its own name.
        called = outer.called_as.get(name, name) if outer else name
        if (outer is None or outer.claimed is None) and self._leaves_to_gateway(scope, called):
            session = turn.session(self.options.client)
            await session.flush()
            try:
                with session:
                    return await self.wrapped.call_tool(name, tool_args, ctx, tool)
            finally:
                # The policy knows it by the gateway's name, whatever the model calls it.
                turn.readings.note([Reading("unclaimed", name)])
        call = Call(scope, called, lambda arguments: self.wrapped.call_tool(name, arguments, ctx, tool), ctx)
        return await call.make(tool_args, _definitions(ctx))

    def _leaves_to_gateway(self, scope: Scope, called: str) -> bool:
        """Whether Wardkey's MCP gateway claims the call. Refuses one that it would put in another session."""
        # Importing it needs an extra, and whoever has such a toolset has imported it.
        mcp, client = sys.modules.get("pydantic_ai.mcp"), self.options.client
        is_named = any(fnmatchcase(called, glob) for glob in self.options.mcp_gateway)
        # The gateway would not hold a call to the declared action.
        if not is_named or scope.declared or mcp is None or not isinstance(self.wrapped, mcp.MCPToolset):
            return False
        transport = self.wrapped.client.transport
        if (auth := getattr(transport, "auth", None)) == client.mcp_auth():
            return True
        if isinstance(auth, McpAuth) or getattr(transport, "url", None) == f"{client.url}/mcp":
            raise UserError(
                f"`{called}` would not run in the guard's session, so it was not run. "
                "Give its toolset `auth=client.mcp_auth()`, with the guard's client."
            )
        return False

    def _turn(self, ctx: RunContext[Any]) -> Turn:
        return turn_of(ctx)

    def visit_and_replace(
        self, visitor: Callable[[AbstractToolset[Any]], AbstractToolset[Any]]
    ) -> AbstractToolset[Any]:
        # A gate is a leaf, so that nothing is slipped in between it and its tools.
        return visitor(self)


@dataclass
class LoneGate(Gate):
    """Guards a tool of an agent that may have no capability to keep its turn."""

    turn: Turn | None = field(default=None, repr=False)

    async def for_run(self, ctx: RunContext[Any]) -> AbstractToolset[Any]:
        return replace(self, wrapped=await self.wrapped.for_run(ctx), turn=turn_of(ctx))

    def _turn(self, ctx: RunContext[Any]) -> Turn:
        if known_turn(ctx) is not None or self.turn is None:
            return turn_of(ctx)
        self.turn.ctx = ctx
        return self.turn


class _RootGate(Gate):
    """Guards the tools that no leaf lists, and checks that the others reach their gate."""

    def _marked(self, name: str, tool: ToolsetTool[Any]) -> ToolsetTool[Any]:
        if _is_gated(tool):
            return tool
        return replace(tool, args_validator=_Mark(tool.args_validator, name, at_root=True))

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        if not isinstance(mark := tool.args_validator, _Mark):
            return await self.wrapped.call_tool(name, tool_args, ctx, tool)
        if mark.at_root:
            return await super().call_tool(name, tool_args, ctx, tool)
        # Nothing shows beforehand that a wrapper will go round the gate, but it must not pass unnoticed.
        reached: list[Gate] = []
        with setting(_gates_reached, reached):
            result = await self.wrapped.call_tool(name, tool_args, ctx, tool)
        if not reached:
            raise UserError(
                f"A wrapper toolset answered `{name}` without the guard, and may have run it. A wrapper must "
                "call `self.wrapped.call_tool`, or raise `SkipToolExecution(result)` if it runs nothing."
            )
        return result
