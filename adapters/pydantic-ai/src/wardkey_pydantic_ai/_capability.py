"""What `Guard`, `Gateway` and `Pipeline` all do: keep the run's turn, and pass it on to sub-agents."""

import logging
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any

from pydantic_ai import (
    AgentRunResult,
    ModelMessage,
    ModelResponse,
    ModelSettings,
    RunContext,
    ToolCallPart,
    ToolDefinition,
)
from pydantic_ai.capabilities import (
    OutputContext,
    WrapOutputProcessHandler,
    WrapRunHandler,
    WrapToolExecuteHandler,
)
from pydantic_ai.models import Model, ModelRequestContext, ModelRequestParameters, StreamedResponse
from pydantic_ai.models.wrapper import WrapperModel

from ._errors import WardkeyError
from ._http import is_gateway
from ._models import WrapsModels
from ._readings import from_provider
from ._turn import EndUser, Turn, checked_end_user, enclosing, known_turn, running, setting, turn_of

logger = logging.getLogger("wardkey")


class KeepsTurn(WrapsModels):
    def __init__(self, end_user: EndUser | None = None) -> None:
        super().__init__()
        self._end_user = checked_end_user(end_user)

    def _turn(self, ctx: RunContext[Any]) -> Turn:
        return turn_of(ctx).identify(self._end_user)

    def _wrap_stream(self, ctx: RunContext[Any], model: Model) -> Model:
        return _Watched(model, self._turn(ctx))

    @contextmanager
    def _around_call(self, ctx: RunContext[Any]) -> Iterator[None]:
        """Around a tool or an output function, either of which may run another agent."""
        with setting(enclosing, self._turn(ctx)):
            yield

    async def wrap_run(self, ctx: RunContext[Any], *, handler: WrapRunHandler) -> AgentRunResult[Any]:
        is_first, turn = known_turn(ctx) is None, self._turn(ctx)
        with setting(running, {**running.get({}), ctx.run_id: turn}):
            if not is_first or turn.parent is None:
                return await handler()
            # A sub-agent's history is not saved with its parent's, so the server must know all by its end.
            try:
                result = await handler()
            except Exception:
                with suppress(WardkeyError):
                    await _hand_back(turn)
                raise
            await _hand_back(turn)
            return result

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, response: ModelResponse
    ) -> ModelResponse:
        turn = self._turn(ctx)
        if _take_in(turn, response, request_context.model_request_parameters):
            try:
                # At once, since the history may be compacted before the session makes a call.
                await turn.session.tell_all()
            except WardkeyError as error:
                logger.warning("The session is not yet labelled. No call runs until it is. %s", error)
        return response

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: dict[str, Any],
        handler: WrapToolExecuteHandler,
    ) -> Any:
        with self._around_call(ctx):
            return await handler(args)

    async def wrap_output_process(
        self,
        ctx: RunContext[Any],
        *,
        output_context: OutputContext,
        output: Any,
        handler: WrapOutputProcessHandler,
    ) -> Any:
        with self._around_call(ctx):
            return await handler(output)


class _Watched(WrapperModel):
    """`run_stream` saves its own copy of the last response, and runs that one's tools before any hook."""

    def __init__(self, wrapped: Model, turn: Turn) -> None:
        super().__init__(wrapped)
        self._turn = turn

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncIterator[StreamedResponse]:
        opening = self.wrapped.request_stream(messages, model_settings, model_request_parameters, run_context)
        async with opening as stream:
            get = stream.get

            def watched() -> ModelResponse:
                _take_in(self._turn, response := get(), model_request_parameters)
                return response

            stream.get = watched  # type: ignore[method-assign]
            yield stream


def _take_in(turn: Turn, response: ModelResponse, parameters: ModelRequestParameters) -> bool:
    """Mark a response, and say whether its provider has read something for it."""
    servers = [client._http.url for client in turn.session.clients()]
    has_gate = turn.is_guarded or any(is_gateway(response.provider_url, url) for url in servers)
    external = {tool.name for tool in parameters.function_tools if tool.kind == "external"}
    turn.mark(response, {call.tool_name for call in response.tool_calls if has_gate} - external)
    turn.session.note(readings := list(from_provider(response)))
    return bool(readings)


async def _hand_back(turn: Turn) -> None:
    turn.observe()
    await turn.session.tell_all()
