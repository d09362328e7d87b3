"""The capability that guards an agent."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, contextmanager
from dataclasses import replace
from hashlib import sha256
from typing import Any

import anyio
from pydantic_ai import (
    AbstractToolset,
    AgentRunResult,
    CallToolsNode,
    FunctionToolset,
    InstructionPart,
    ModelMessage,
    ModelMessagesTypeAdapter,
    ModelResponse,
    RunContext,
    Tool,
    ToolCallPart,
    ToolDefinition,
    ToolDenied,
    UserError,
)
from pydantic_ai.capabilities import AbstractCapability, WrapModelRequestHandler, WrapRunHandler
from pydantic_ai.exceptions import SkipToolExecution
from pydantic_ai.models import Model, ModelRequestContext, ModelRequestParameters, StreamedResponse
from pydantic_core import to_json

from wardkey_client import Client, WardkeyError
from wardkey_client.adapter import checked_wait, key_digest

from ._approvals import report_declines
from ._capability import KeepsTurn
from ._memory import Load, Memory, Save
from ._models import Intercepted, is_gateway, layers
from ._readings import FRAMEWORK_TOOL_KINDS
from ._scope import Facts, OnPending, Options, scope_of, within
from ._step import checked_pipeline
from ._subagents import inherit_in_subagents
from ._tap import through_gateway
from ._toolsets import LoneGate, gate_all, require_gate
from ._turn import EndUser, Turn, latest_response

MAX_CALL_IDS = 256
MAX_FINAL_RECORD_SECONDS = 3

logger = logging.getLogger("wardkey")


class Guard(KeepsTurn):
    """Guards every tool of an agent and of its sub-agents: `Agent(..., capabilities=[Guard()])`.

    Args:
        client: A client with an agent key. By default it is made from the environment.
        defer: End the run with `DeferredToolRequests` when a call is held, instead of waiting in place.
            A question for the end user does so anyway, if the run can.
        wait: Seconds to wait in place for a review, or for another attempt's result.
        tell_model: Hand a `RefusedError` to the model as a failed tool result. If false, raise it.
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
        tell_model: bool = True,
        on_pending: OnPending | None = None,
        action: str | None = None,
        authority: Facts | None = None,
        context: Facts | None = None,
        end_user: EndUser | None = None,
        mcp_gateway: Sequence[str] = (),
    ) -> None:
        super().__init__(end_user)
        if action == "":
            raise ValueError("`action` is empty. Pass the id that `Client.declare` returned.")
        globs = tuple(mcp_gateway)
        if isinstance(mcp_gateway, str) or not all(isinstance(glob, str) for glob in globs):
            raise ValueError('`mcp_gateway` must be a list, such as ["crm_*"].')
        self._options = Options(
            client or Client(),
            defer,
            checked_wait(wait),
            tell_model,
            on_pending,
            action,
            authority,
            context,
            end_user,
            globs,
        )

    @classmethod
    def _inheriting(cls, options: Options) -> "Guard":
        guard = cls(options.client)
        # The scope passes the facts down as values. Their functions expect the parent's `deps`.
        guard._options = replace(options, authority=None, context=None, end_user=None)
        guard._inherited = True
        return guard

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

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        inherit_in_subagents()
        return gate_all(toolset, self._options)

    def _wrap(self, turn: Turn, model: Model) -> Model:
        # With or without a `Gateway`, both doors must name the same session.
        model = through_gateway(model, self._options.client.url, turn)
        is_told = any(isinstance(each, _Told) for each in layers(model))
        return model if turn.held_message is None or is_told else _Told(model, turn)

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
        async def run() -> AgentRunResult[Any]:
            turn, result = self._turn(ctx), await handler()
            await self._label_ungated(turn, list(turn.ungated))
            return result

        async with self._options.client.connections():
            return await super().wrap_run(ctx, handler=run)

    async def before_node_run(self, ctx: RunContext[Any], *, node: Any) -> Any:
        # The gate finds a denial only at the next step, and this one may end the run.
        if isinstance(node, CallToolsNode) and (results := node.tool_call_results):
            denied = {call for call, result in results.items() if isinstance(result, ToolDenied)}
            await report_declines(ctx, denied, self._options.client, self._turn(ctx))
            # That may have put a copy of the response in the history, and the node must hold the same one.
            node.model_response = latest_response(ctx.messages) or node.model_response
        return node

    async def wrap_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, handler: WrapModelRequestHandler
    ) -> ModelResponse:
        turn = self._turn(ctx)
        await self._label_ungated(turn, list(turn.ungated))
        # A resumed run and a sub-agent read of their held calls in those calls' results.
        if turn.held_message is not None or (
            ctx.run_step == 1 and turn.run == ctx.run_id and not turn.is_delegated
        ):
            turn.held_message = await turn.session(self._options.client).held_message()
        return await super().wrap_model_request(ctx, request_context=request_context, handler=handler)

    async def wrap_tool_execute(  # type: ignore[override]
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: ToolDefinition, args: Any, handler: Any
    ) -> Any:
        called_as = {require_gate(ctx, call.tool_name): call.tool_name}
        turn = self._turn(ctx)
        await self.before_tool_execute(ctx, call=call, tool_def=tool_def, args=args)
        with within(replace(scope_of(self._options, ctx, turn), called_as=called_as)):
            try:
                result = await handler(args)
            except SkipToolExecution:
                await self._label_ungated(turn, [call.tool_call_id])
                raise
            except BaseException:
                turn.ungated.pop(call.tool_call_id, None)
                raise
            await self._label_ungated(turn, [call.tool_call_id])
            return result

    async def before_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: ToolDefinition, args: Any
    ) -> Any:
        # Versions differ in whether these hooks come inside `wrap_tool_execute`, or before it.
        if tool_def.tool_kind not in FRAMEWORK_TOOL_KINDS:
            self._turn(ctx).ungated[call.tool_call_id] = call.tool_name
        return args

    async def _label_ungated(self, turn: Turn, calls: Sequence[str | None]) -> None:
        """A hook or a wrapper may answer in a tool's place, as from a cache."""
        if tools := [turn.ungated.pop(call) for call in calls if call in turn.ungated]:
            session = turn.session(self._options.client)
            session.note_unclaimed(*tools)
            await session.flush(with_words=False)

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, response: ModelResponse
    ) -> ModelResponse:
        await super().after_model_request(ctx, request_context=request_context, response=response)
        turn, client = self._turn(ctx), self._options.client
        charged_by, turn.charged_by = turn.charged_by, None
        # The gateway records its own calls.
        if is_gateway(response.provider_url, client.url):
            return response
        outputs = {tool.name for tool in request_context.model_request_parameters.output_tools}
        is_final = all(call.tool_name in outputs for call in response.tool_calls)
        try:
            with anyio.fail_after(MAX_FINAL_RECORD_SECONDS if is_final else None):
                await turn.session(client).record_model_call(
                    model=response.model_name or request_context.model.model_name,
                    provider=response.provider_name or request_context.model.system,
                    request_hash=_parts_hash(request_context.messages),
                    response_hash=_parts_hash([response]),
                    usage={name: getattr(response.usage, name) for name in ("input_tokens", "output_tokens")},
                    call_ids=[call.tool_call_id for call in response.tool_calls[:MAX_CALL_IDS]],
                    charged=(charged_by and key_digest(charged_by, "") == key_digest(client, "")) or None,
                )
        except (WardkeyError, TimeoutError) as error:
            if not is_final:
                raise
            # Failing a run whose work is done would invite the host to do that work again.
            logger.warning("The model's final answer was not recorded. %r", error)
        return response

    def is_bundled_default(self) -> bool:
        # A sub-agent's own guard goes before the one it inherits.
        return self._inherited

    @classmethod
    def combine(cls, capabilities: Sequence[AbstractCapability[Any]]) -> AbstractCapability[Any]:
        own = [guard for guard in capabilities if not getattr(guard, "_inherited", False)]
        # Merging could silently drop a declared action or change the key.
        if len(own) > 1:
            raise UserError("An agent or a run takes one `Guard`. Remove the others.")
        return (own or capabilities)[0]


class _Told(Intercepted):
    """Says where the session's held calls stand. A hook's instructions would be saved with the history."""

    async def _request(self, messages: Any, settings: Any, parameters: Any) -> ModelResponse:
        return await super()._request(messages, settings, self._extended(parameters))

    def _stream(
        self, messages: Any, settings: Any, parameters: Any, ctx: Any
    ) -> AbstractAsyncContextManager[StreamedResponse]:
        return super()._stream(messages, settings, self._extended(parameters), ctx)

    def _extended(self, parameters: ModelRequestParameters) -> ModelRequestParameters:
        status = InstructionPart(self.turn.held_message or "", dynamic=True)
        return replace(parameters, instruction_parts=[*(parameters.instruction_parts or ()), status])


def _parts_hash(messages: Sequence[ModelMessage]) -> str:
    """Only the parts, because the framework fills in a message's other fields later."""
    parts = ModelMessagesTypeAdapter.dump_python(
        list(messages), mode="json", include={"__all__": {"parts"}}, fallback=repr
    )
    return sha256(to_json(parts)).hexdigest()
