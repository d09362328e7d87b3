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
    UserError,
)
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.models import Model, ModelRequestContext, ModelRequestParameters, StreamedResponse
from pydantic_ai.models.wrapper import WrapperModel

from ._capability import KeepsTurn
from ._client import DEFAULT_URL, Client
from ._events import Audience, OnEvent
from ._http import checked_url, is_gateway
from ._models import candidates, layers, wants_json
from ._subagents import inherit_in_subagents, inherited_gateway
from ._tap import Tap, sdk_of
from ._turn import EndUser, Turn, setting
from ._words import misleads_gateway

inherited_on_event: ContextVar[OnEvent | None] = ContextVar("wardkey_on_event", default=None)
"""The callback of the agent whose tool is running."""


class Gateway(KeepsTurn):
    """Names the session and run to the gateway, surfaces its events, and raises its blocks as `BlockedError`.

    Args:
        url: The server's address, which the model's base URL must match; `WARDKEY_URL` by default, or else
            `http://127.0.0.1:7341`.
        on_event: Called with each `ProcessorEvent` as it arrives. It may be async.
        end_user: As for `Guard`.
    """

    # Under one id, a run's capability replaces its agent's.
    id: str | None = "wardkey_gateway"

    def __init__(
        self, url: str | None = None, *, on_event: OnEvent | None = None, end_user: EndUser | None = None
    ) -> None:
        super().__init__(end_user)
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
        return through_gateway(model, self._url, self._turn(ctx), Audience(ctx, self._on_event))

    @contextmanager
    def _around_call(self, ctx: RunContext[Any]) -> Iterator[None]:
        inherit_in_subagents()
        with (
            super()._around_call(ctx),
            setting(inherited_on_event, self._on_event),
            setting(inherited_gateway, _Inherited(self._url)),
        ):
            yield

    @classmethod
    def combine(cls, capabilities: Sequence[AbstractCapability[Any]]) -> AbstractCapability[Any]:
        raise UserError("An agent or a run takes one `Gateway`. Remove the others.")


class _Inherited(KeepsTurn):
    """A sub-agent's. Its model may be anywhere, and its own `Gateway`, which lies further in, goes first."""

    def __init__(self, url: str) -> None:
        super().__init__()
        self._url = url

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="outermost")

    def _wrap(self, ctx: RunContext[Any], model: Model) -> Model:
        return through_gateway(model, self._url, self._turn(ctx), Audience(ctx, inherited_on_event.get()))


def through_gateway(model: Model, server: str, turn: Turn, audience: Audience) -> Model:
    """Wrap a model that passes the gateway, once. Any other is left alone."""
    if not is_gateway(model.base_url, server) or any(isinstance(each, _Tapped) for each in layers(model)):
        return model
    return _Tapped(model, server, turn, audience)


class _Tapped(WrapperModel):
    def __init__(self, wrapped: Model, server: str, turn: Turn, audience: Audience) -> None:
        super().__init__(wrapped)
        self._audience = audience
        self._server = server
        self._turn = turn

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        names = await self._introduce(messages)
        with self._tap(names, model_request_parameters) as tap, tap.attached():
            return await self.wrapped.request(messages, model_settings, model_request_parameters)

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncIterator[StreamedResponse]:
        names = await self._introduce(messages)
        opening = self.wrapped.request_stream(messages, model_settings, model_request_parameters, run_context)
        with self._tap(names, model_request_parameters) as tap:
            async with AsyncExitStack() as stack:
                # Only while it opens: a stream may be read and closed in other tasks.
                with tap.attached():
                    stream = await stack.enter_async_context(opening)
                yield stream

    async def _introduce(self, messages: list[ModelMessage]) -> dict[str, str]:
        """Tell the server what the request itself does not show, and return the names for its headers."""
        turn, client = self._turn, Client._of_sdk(self._server, sdk_of(self.wrapped))
        turn.claims_under(client)
        # The gateway tells who wrote a user's message by its place, unless there is a parent run. So one is
        # named also where the place would mislead it, and the user's own words go separately.
        is_mixed = turn.is_delegated or misleads_gateway(messages, set(turn.session.words))
        await turn.brief(client, with_words=is_mixed)
        return turn.names() | ({"parent_run": turn.run} if is_mixed else {})

    @contextmanager
    def _tap(self, names: dict[str, str], parameters: ModelRequestParameters) -> Iterator[Tap]:
        tap = Tap(self.wrapped, self._audience, names)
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
