"""The capability that guards an agent."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from pydantic_ai import (
    AbstractToolset,
    AgentRunResult,
    CallToolsNode,
    FunctionToolset,
    ModelResponse,
    RunContext,
    Tool,
    ToolCallPart,
    ToolDefinition,
    ToolDenied,
    UserError,
)
from pydantic_ai.capabilities import (
    AbstractCapability,
    AgentNode,
    CapabilityOrdering,
    WrapRunHandler,
    WrapToolExecuteHandler,
)
from pydantic_ai.exceptions import SkipToolExecution
from pydantic_ai.models import Model, ModelRequestContext

from ._approvals import report_declines
from ._capability import KeepsTurn
from ._client import Client, checked_pipeline
from ._errors import WardkeyError
from ._events import Audience
from ._gateway import inherited_on_event, through_gateway
from ._http import is_gateway
from ._memory import Load, Memory, Save
from ._readings import FRAMEWORK_TOOL_KINDS, Reading
from ._records import model_call_record
from ._scope import Facts, OnPending, Options, Scope, scope_of, within
from ._subagents import inherit_in_subagents
from ._toolsets import LoneGate, gate_all, require_gate
from ._turn import EndUser, Turn

if TYPE_CHECKING:
    from pydantic_ai.durable_exec import DurabilityEngineSpec

logger = logging.getLogger("wardkey")


class Guard(KeepsTurn):
    """Guards every tool of an agent and of its sub-agents: `Agent(..., capabilities=[Guard()])`.

    Args:
        client: A client with an agent key. By default it is made from the environment.
        defer: End the run with `DeferredToolRequests` when a call is held, instead of waiting in place.
            A question for the end user does so anyway, if the run can.
        wait: Seconds to wait in place for a review, or for another attempt's result.
        tell_model: Hand a `RefusedError` to the model as a failed tool result, instead of raising it.
        on_pending: Called with each held action, to notify a reviewer. It may be async.
        action: The id of an action from `Client.declare`. Any other call is denied.
        authority: What the agent may do, for the policy: a mapping, or a function of the run context.
        context: Other facts for the policy, in the same form.
        end_user: Whom the agent acts for: a name, or a function of the run context.
        mcp_gateway: Globs over the names that the model sees. A tool that matches, of an `MCPToolset` with
            `Client.mcp_auth()`, is left to Wardkey's MCP gateway to claim.
    """

    # Under one id, a run's guard replaces its agent's.
    id: str | None = "wardkey"

    _inherited = False

    def __init__(
        self,
        client: Client | None = None,
        *,
        defer: bool = False,
        wait: float = 300,
        tell_model: bool = False,
        on_pending: OnPending | None = None,
        action: str | None = None,
        authority: Facts | None = None,
        context: Facts | None = None,
        end_user: EndUser | None = None,
        mcp_gateway: Sequence[str] = (),
    ) -> None:
        super().__init__(end_user)
        if not 0 <= wait < math.inf:
            raise ValueError("`wait` must be a finite number of seconds, zero or more.")
        if action == "":
            raise ValueError("`action` is empty. Pass the id that `Client.declare` returned.")
        globs = tuple(mcp_gateway)
        if isinstance(mcp_gateway, str) or not all(isinstance(glob, str) for glob in globs):
            raise ValueError('`mcp_gateway` must be a list, such as ["crm_*"].')
        self._options = Options(
            client or Client(),
            defer,
            wait,
            tell_model,
            on_pending,
            action,
            authority,
            context,
            end_user,
            globs,
            _inherited_guard,
        )

    def tool(self, tool: Tool[Any] | Callable[..., Any]) -> AbstractToolset[Any]:
        """Guard one tool alone: `Agent(..., toolsets=[guard.tool(refund)])`."""
        return LoneGate(FunctionToolset([tool]), self._options)

    def memory(self, load: Load, save: Save, *, kind: str = "note", pipeline: str | None = None) -> Memory:
        """Guard the host's own long-term storage.

        Args:
            load: Called with a store's name. It may be async.
            save: Called with a store's name and the content. It may be async.
            kind: What is stored, for the policy's `args.kind`.
            pipeline: One whose `input` processors each write passes first.
        """
        return Memory(
            self._options, load, save, kind, None if pipeline is None else checked_pipeline(pipeline)
        )

    def get_ordering(self) -> CapabilityOrdering:
        # From here the toolset shows the tools that other capabilities add.
        return CapabilityOrdering(position="outermost")

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        inherit_in_subagents()
        return gate_all(toolset, self._options)

    def _wrap(self, ctx: RunContext[Any], model: Model) -> Model:
        # With or without a `Gateway`, both doors must name the same session. A sub-agent has only the guard.
        audience = Audience(ctx, inherited_on_event.get())
        return through_gateway(model, self._options.client._http.url, self._turn(ctx), audience)

    def _turn(self, ctx: RunContext[Any]) -> Turn:
        turn = super()._turn(ctx)
        turn.is_guarded = True
        turn.claims_under(self._options.client)
        return turn

    @contextmanager
    def _around_call(self, ctx: RunContext[Any]) -> Iterator[None]:
        with within(scope_of(self._options, ctx, self._turn(ctx))):
            yield

    async def wrap_run(self, ctx: RunContext[Any], *, handler: WrapRunHandler) -> AgentRunResult[Any]:
        async with self._options.client._http.connections():
            return await super().wrap_run(ctx, handler=handler)

    async def before_node_run(self, ctx: RunContext[Any], *, node: "AgentNode[Any]") -> "AgentNode[Any]":
        # The gate finds a denial only at the next step, and this one may end the run.
        if isinstance(node, CallToolsNode) and (results := node.tool_call_results):
            denied = {call for call, result in results.items() if isinstance(result, ToolDenied)}
            await report_declines(ctx, denied, self._options.client, self._turn(ctx))
        return node

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: dict[str, Any],
        handler: WrapToolExecuteHandler,
    ) -> Any:
        called_as = {require_gate(ctx, call.tool_name): call.tool_name}
        turn = self._turn(ctx)
        # Some providers number their calls from 0 in every reply.
        turn.reached_gate.discard(call.tool_call_id)
        with within(replace(scope_of(self._options, ctx, turn), called_as=called_as)):
            try:
                result = await handler(args)
            except SkipToolExecution:
                await self._label_if_unclaimed(turn, call, tool_def)
                raise
            await self._label_if_unclaimed(turn, call, tool_def)
            return result

    async def _label_if_unclaimed(self, turn: Turn, call: ToolCallPart, tool_def: ToolDefinition) -> None:
        """A hook or a wrapper may answer in a tool's place, as from a cache."""
        if call.tool_call_id not in turn.reached_gate and tool_def.tool_kind not in FRAMEWORK_TOOL_KINDS:
            turn.session.note([Reading("result", call.tool_name)])
            await turn.brief(self._options.client, with_words=False)

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, response: ModelResponse
    ) -> ModelResponse:
        await super().after_model_request(ctx, request_context=request_context, response=response)
        turn, client = self._turn(ctx), self._options.client
        charged_by, turn.charged_by = turn.charged_by, None
        # The gateway records its own calls.
        if is_gateway(response.provider_url, client._http.url):
            return response
        try:
            await client._record_model_call(
                **{field: name for field, name in turn.names().items() if field != "end_user"},
                charged=(charged_by is not None and charged_by._http.identity == client._http.identity)
                or None,
                **model_call_record(request_context, response),
            )
        except WardkeyError as error:
            outputs = {tool.name for tool in request_context.model_request_parameters.output_tools}
            if any(call.tool_name not in outputs for call in response.tool_calls):
                raise
            # Failing a run whose work is done would invite the host to do that work again.
            logger.warning("The model's final answer was not recorded. %s", error)
        return response

    def is_bundled_default(self) -> bool:
        # A sub-agent's own guard goes before the one it inherits.
        return self._inherited

    @classmethod
    def combine(cls, capabilities: Sequence[AbstractCapability[Any]]) -> AbstractCapability[Any]:
        own = [guard for guard in capabilities if not guard.is_bundled_default()]
        # Merging could silently drop a declared action or change the key.
        if len(own) > 1:
            raise UserError("An agent or a run takes one `Guard`. Remove the others.")
        return (own or capabilities)[0]

    def durable_unsupported_reason(self, spec: "DurabilityEngineSpec") -> str:
        return "a claim lives in one process's memory and must never be replayed"


def _inherited_guard(scope: Scope) -> Guard:
    guard = Guard(scope.options.client)
    # The scope passes the facts down as values. Their functions expect the parent's `deps`.
    guard._options = replace(scope.options, authority=None, context=None, end_user=None)
    guard._inherited = True
    return guard
