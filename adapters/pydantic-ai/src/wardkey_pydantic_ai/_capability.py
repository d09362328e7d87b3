"""What `Guard`, `Gateway` and `Pipeline` all do: keep the run's turn, and wrap the model of each request."""

import logging
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar
from typing import Any

import anyio
from pydantic_ai import AgentRunResult, ModelResponse, RunContext, UserError
from pydantic_ai.capabilities import (
    AbstractCapability,
    CapabilityOrdering,
    WrapModelRequestHandler,
    WrapRunHandler,
)
from pydantic_ai.models import Model, ModelRequestContext, ModelRequestParameters, StreamedResponse

from wardkey_client import WardkeyError
from wardkey_client.adapter import MAX_OPTIONAL_SECONDS

from ._framework import WRAPS_MODELS, refuse_durable
from ._models import Intercepted, is_gateway, wrap_candidates
from ._readings import attachments_in, from_provider
from ._tap import through_gateway
from ._turn import EndUser, Turn, enclosing, known_turn, running, setting, turn_of

logger = logging.getLogger("wardkey")

_steps: ContextVar[Mapping["KeepsTurn", tuple[Turn, bool]]] = ContextVar("wardkey_steps")
"""The turn of each capability's request, and whether it streams. `get_wrapper_model` is told neither."""


class KeepsTurn(AbstractCapability[Any]):
    # The base class compares only its own fields, which would make all instances equal.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __init__(self, end_user: EndUser | None = None) -> None:
        if not (end_user is None or callable(end_user) or (isinstance(end_user, str) and end_user)):
            raise ValueError("`end_user` must be a name, or a function from the run context to one.")
        self._end_user = end_user

    def _turn(self, ctx: RunContext[Any]) -> Turn:
        return turn_of(ctx).identify(self._end_user)

    def _wrap(self, turn: Turn, model: Model) -> Model:
        """Wraps a model that may serve the request. One that is wrapped already is returned as it is."""
        return through_gateway(model, turn.gateway, turn)

    @contextmanager
    def _around_call(self, ctx: RunContext[Any]) -> Iterator[None]:
        """Around a tool or an output function, either of which may run another agent."""
        with setting(enclosing, self._turn(ctx)):
            yield

    def get_ordering(self) -> CapabilityOrdering:
        # A capability further out could add a tool, or answer a request, without this one.
        return CapabilityOrdering(position="outermost")

    async def wrap_run(self, ctx: RunContext[Any], *, handler: WrapRunHandler) -> AgentRunResult[Any]:
        refuse_durable(ctx)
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

    async def wrap_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, handler: WrapModelRequestHandler
    ) -> ModelResponse:
        with setting(_steps, {**_steps.get({}), self: (self._turn(ctx), request_context.streaming)}):
            if not WRAPS_MODELS:
                request_context.model = self.get_wrapper_model(request_context.model) or request_context.model
            return await handler(request_context)

    def get_wrapper_model(self, model: Model) -> Model | None:
        turn, is_streamed = _steps.get()[self]

        def wrap(candidate: Model) -> Model:
            own = self._wrap(turn, candidate)
            return _Watched(own, turn) if is_streamed else own

        wrapped = wrap_candidates(model, wrap)
        return None if wrapped is model else wrapped

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, response: ModelResponse
    ) -> ModelResponse:
        turn, model = self._turn(ctx), request_context.model
        if not WRAPS_MODELS and wrap_candidates(model, lambda each: self._wrap(turn, each)) is not model:
            raise UserError(
                f"A hook replaced the model, which then ran without `{type(self).__name__}`. Choose the "
                "model before the request, or upgrade to a Pydantic AI that has `get_wrapper_model`."
            )
        provider_has_read = _take_in(turn, response, request_context.model_request_parameters)
        if provider_has_read or any(attachments_in(ctx.prompt or "")):
            try:
                # At once, since the history may be compacted before the session makes a call.
                with anyio.fail_after(MAX_OPTIONAL_SECONDS):
                    await turn.readings.tell_all()
            except (WardkeyError, TimeoutError) as error:
                logger.warning("The session is not yet labelled. No call runs until it is. %r", error)
        return response

    async def wrap_tool_execute(self, ctx: RunContext[Any], *, args: Any, handler: Any, **_: Any) -> Any:
        with self._around_call(ctx):
            return await handler(args)

    async def wrap_output_process(self, ctx: RunContext[Any], *, output: Any, handler: Any, **_: Any) -> Any:
        with self._around_call(ctx):
            return await handler(output)

    def durable_unsupported_reason(self, spec: object) -> str:
        return "its turn and its claims live in one process's memory, and must never be replayed"


class _Watched(Intercepted):
    """`run_stream` saves its own copy of the last response, and runs that one's tools before any hook."""

    @asynccontextmanager
    async def _stream(
        self, messages: Any, settings: Any, parameters: ModelRequestParameters, ctx: Any
    ) -> AsyncIterator[StreamedResponse]:
        async with self.wrapped.request_stream(messages, settings, parameters, ctx) as stream:
            get = stream.get

            def watched() -> ModelResponse:
                _take_in(self.turn, response := get(), parameters)
                return response

            stream.get = watched  # type: ignore[method-assign]
            yield stream


def _take_in(turn: Turn, response: ModelResponse, parameters: ModelRequestParameters) -> bool:
    """Mark a response, and say whether its provider has read something for it."""
    servers = [client.url for client in turn.readings.clients()]
    has_gate = turn.is_guarded or any(is_gateway(response.provider_url, url) for url in servers)
    external = {tool.name for tool in parameters.function_tools if tool.kind == "external"}
    turn.mark(response, {call.tool_name for call in response.tool_calls if has_gate} - external)
    turn.readings.note(readings := list(from_provider(response)))
    return bool(readings)


async def _hand_back(turn: Turn) -> None:
    turn.observe()
    await turn.readings.tell_all()
