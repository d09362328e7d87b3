"""Adds the gateway's headers on the wire and reads its extra fields there, which the framework would drop.

Both providers' SDKs send through an HTTP client that takes hooks, so neither is imported here. The hooks stay
on that client, and do nothing for a request that no tap waits for.
"""

from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, contextmanager
from contextvars import ContextVar
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_ai import ModelResponse, UserError
from pydantic_ai.models import Model, StreamedResponse

from wardkey_client import BlockedError, Client, WardkeyError
from wardkey_client.adapter import id_headers, refusal

from ._events import WireEvent, tell
from ._models import Intercepted, is_gateway, layers, wants_json
from ._turn import Turn, setting
from ._words import misleads_gateway

_FINAL_CODES = {"over_budget": 400, "foreign_session": 403, "calls_refused": 400}
"""The gateway's refusals that no other attempt or model may get round, and their statuses."""

_waiting: ContextVar["Tap | None"] = ContextVar("wardkey_tap", default=None)


class _Finding(BaseModel):
    processor: str = ""
    phase: str = ""
    reason: str = ""
    metadata: Any = None


class _Error(BaseModel):
    code: Any = None
    message: str = ""
    wardkey: _Finding | None = None


class _Extra(BaseModel):
    events: list[WireEvent] = []


class _Frame(BaseModel):
    """A whole response, or one frame of a stream."""

    wardkey: _Extra = _Extra()
    error: _Error | None = None


def through_gateway(model: Model, server: str | None, turn: Turn) -> Model:
    """Wrap a model that passes the gateway, once. Any other is left alone."""
    if server is None or not is_gateway(model.base_url, server):
        return model
    return model if any(isinstance(each, _Tapped) for each in layers(model)) else _Tapped(model, turn, server)


class _Tapped(Intercepted):
    def __init__(self, wrapped: Model, turn: Turn, server: str) -> None:
        super().__init__(wrapped, turn)
        self._server = server

    async def _request(self, messages: Any, settings: Any, parameters: Any) -> ModelResponse:
        tap = Tap(self, await self._introduce(messages))
        with tap.raising(wants_json(parameters)), setting(_waiting, tap):
            return await self.wrapped.request(messages, settings, parameters)

    @asynccontextmanager
    async def _stream(
        self, messages: Any, settings: Any, parameters: Any, ctx: Any
    ) -> AsyncIterator[StreamedResponse]:
        tap = Tap(self, await self._introduce(messages))
        with tap.raising(wants_json(parameters)):
            async with AsyncExitStack() as stack:
                # Only while it opens: a stream may be read and closed in other tasks.
                with setting(_waiting, tap):
                    opening = self.wrapped.request_stream(messages, settings, parameters, ctx)
                    stream = await stack.enter_async_context(opening)
                yield stream

    async def _introduce(self, messages: Any) -> dict[str, str]:
        """Tell the server what the request itself does not show, and return the names for its headers."""
        sdk: Any = getattr(self.wrapped, "client", None)
        if (http := getattr(sdk, "_client", None)) is None:
            raise UserError("Only a model on the `openai` or the `anthropic` SDK can use the gateway.")
        for kind, hook in (("request", _on_request), ("response", _on_response)):
            if hook not in http.event_hooks[kind]:
                http.event_hooks[kind].insert(0, hook)
        # The SDK's own connections have the host's settings for TLS.
        key = getattr(sdk, "api_key", None) or getattr(sdk, "auth_token", None) or ""
        turn, client = self.turn, Client(self._server, key, connections=http)
        turn.claims_under(client)
        # The gateway tells who wrote a user's message by its place, unless there is a parent run. So one is
        # named also where the place would mislead it, and the user's own words go separately.
        is_mixed = turn.is_delegated or misleads_gateway(messages, set(turn.readings.words))
        session = turn.session(client)
        await session.flush(with_words=is_mixed)
        return session.names() | ({"parent_run": turn.run} if is_mixed else {})


class Tap:
    """Serves one request of a model whose base URL is the gateway's."""

    def __init__(self, model: _Tapped, names: Mapping[str, str]) -> None:
        self._model = model
        self._headers = id_headers(names)
        self.hard_abort: WardkeyError | None = None
        self.any_abort: BlockedError | None = None

    @contextmanager
    def raising(self, is_structured: bool) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            # As a `ModelAPIError`, a block would be retried, or handed to a fallback model.
            if self.hard_abort is not None:
                raise self.hard_abort from error
            raise
        # Readable text is no structured output, and the framework would only ask again.
        if abort := self.hard_abort or (self.any_abort if is_structured else None):
            raise abort

    def is_for_gateway(self, request: Any) -> bool:
        return str(request.url).startswith(f"{str(self._model.base_url).rstrip('/')}/")

    def label(self, request: Any) -> None:
        # A redirect copies the headers, so they come off again on the way to anywhere else.
        others = [(name, value) for name, value in request.headers.raw if name.lower() not in self._headers]
        ours = list(self._headers.items()) if self.is_for_gateway(request) else []
        request.headers = type(request.headers)(others + ours)

    async def listen(self, response: Any) -> None:
        if not response.headers.get("content-type", "").startswith("text/event-stream"):
            await self._read(await response.aread())
            return
        chunks = response.aiter_bytes

        async def tapped(*args: Any, **kwargs: Any) -> AsyncIterator[bytes]:
            line = bytearray()
            async with aclosing(chunks(*args, **kwargs)) as source:
                async for chunk in source:
                    # Line by line, so that an event is not told ahead of the text before it.
                    for piece in chunk.splitlines(keepends=True):
                        line += piece
                        if line.endswith((b"\n", b"\r")):
                            if line.startswith(b"data:"):
                                await self._read(bytes(line[5:]))
                            line.clear()
                        yield piece

        response.aiter_bytes = tapped

    async def _read(self, document: bytes) -> None:
        if b'"wardkey"' not in document:
            return
        try:
            frame = _Frame.model_validate_json(document)
        except ValidationError:
            # The SDK reads the same bytes, and reports them if they are no answer.
            return
        for event in frame.wardkey.events:
            await tell(self._model.ctx, self._model.turn.on_event, event)
            if event.type == "abort":
                found = _Finding.model_validate({**event.data, "processor": event.processor or ""})
                self.any_abort = BlockedError(f"Blocked by {found.processor}: {found.reason}", **dict(found))
        if frame.error and frame.error.code == "wardkey_blocked":
            self.hard_abort = BlockedError(frame.error.message, **dict(frame.error.wardkey or _Finding()))
        elif frame.error and (status := _FINAL_CODES.get(code := str(frame.error.code))):
            self.hard_abort = refusal(status, code, frame.error.message)


async def _on_request(request: Any) -> None:
    if (tap := _waiting.get()) is not None:
        tap.label(request)


async def _on_response(response: Any) -> None:
    if (tap := _waiting.get()) is not None and tap.is_for_gateway(response.request):
        await tap.listen(response)
