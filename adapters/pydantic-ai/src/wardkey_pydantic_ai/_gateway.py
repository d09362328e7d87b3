"""The capability for an agent whose model passes the gateway."""

import os
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from contextvars import ContextVar
from typing import Any

from pydantic_ai import (
    ModelMessage,
    ModelResponse,
    ModelSettings,
    RunContext,
    ToolCallPart,
    ToolDefinition,
    UserError,
)
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering, WrapToolExecuteHandler
from pydantic_ai.models import Model, ModelRequestContext, ModelRequestParameters, StreamedResponse
from pydantic_ai.models.wrapper import WrapperModel

from ._client import DEFAULT_URL
from ._events import Audience, OnEvent
from ._http import checked_url
from ._models import WrapsModels, candidates, layers, wants_json
from ._scope import mark_turn, session_and_run
from ._tap import Tap

inherited_on_event: ContextVar[OnEvent | None] = ContextVar("wardkey_on_event", default=None)
"""The callback of the agent whose tool is running."""


class Gateway(WrapsModels):
    """Names the session and run to the gateway, surfaces its events, and raises its blocks as `BlockedError`.

    Args:
        url: The server's address, which the model's base URL must match; `WARDKEY_URL` by default, or else
            `http://127.0.0.1:7341`.
        on_event: Called with each `ProcessorEvent` as it arrives. It may be async.
    """

    # Under one id, a run's capability replaces its agent's.
    id: str | None = "wardkey_gateway"

    def __init__(self, url: str | None = None, *, on_event: OnEvent | None = None) -> None:
        super().__init__()
        self._url = checked_url((os.environ.get("WARDKEY_URL", DEFAULT_URL) if url is None else url).strip())
        self._on_event = on_event

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        # Otherwise a forgotten base URL would send the Wardkey key, and unguarded text, to the provider.
        if not any(is_gateway(each.base_url, self._url) for each in candidates(request_context.model)):
            raise UserError(
                f"The model `{request_context.model.model_name}` does not pass the gateway, so nothing was "
                f"sent. Set its base URL to {self._url}/v1 for OpenAI, or to {self._url} for Anthropic."
            )
        return request_context

    def get_ordering(self) -> CapabilityOrdering:
        # Inside the guard, which wraps only a model that this has not.
        return CapabilityOrdering(position="innermost")

    def _wrap(self, ctx: RunContext[Any], model: Model) -> Model:
        return through_gateway(model, self._url, Audience(ctx, self._on_event))

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, response: ModelResponse
    ) -> ModelResponse:
        mark_turn(response, session_and_run(ctx)[1])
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
        token = inherited_on_event.set(self._on_event)
        try:
            return await handler(args)
        finally:
            inherited_on_event.reset(token)

    @classmethod
    def combine(cls, capabilities: Sequence[AbstractCapability[Any]]) -> AbstractCapability[Any]:
        raise UserError("An agent or a run takes one `Gateway`. Remove the others.")


def is_gateway(base_url: str | None, server: str) -> bool:
    return base_url is not None and base_url.rstrip("/") in (server, f"{server}/v1")


def through_gateway(model: Model, server: str, audience: Audience) -> Model:
    """Wrap a model that passes the gateway, once. Any other is left alone."""
    if not is_gateway(model.base_url, server) or any(isinstance(each, _Tapped) for each in layers(model)):
        return model
    return _Tapped(model, audience)


class _Tapped(WrapperModel):
    def __init__(self, wrapped: Model, audience: Audience) -> None:
        super().__init__(wrapped)
        self._audience = audience
        self._session, self._run = session_and_run(audience.ctx)

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        with self._tap(model_request_parameters) as tap, tap.attached():
            return await self.wrapped.request(messages, model_settings, model_request_parameters)

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncIterator[StreamedResponse]:
        opening = self.wrapped.request_stream(messages, model_settings, model_request_parameters, run_context)
        with self._tap(model_request_parameters) as tap:
            async with AsyncExitStack() as stack:
                # Only while it opens: a stream may be read and closed in other tasks.
                with tap.attached():
                    stream = await stack.enter_async_context(opening)
                yield stream

    @contextmanager
    def _tap(self, parameters: ModelRequestParameters) -> Iterator[Tap]:
        tap = Tap(self.wrapped, self._audience, self._session, self._run)
        try:
            yield tap
        except Exception as error:
            # As a `ModelAPIError`, a block would be retried, or handed to a fallback model.
            if tap.hard_abort is not None:
                raise tap.hard_abort from error
            raise
        # Readable text is no structured output, and the framework would only ask again.
        if abort := tap.hard_abort or (tap.any_abort if wants_json(parameters) else None):
            raise abort
