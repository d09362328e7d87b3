"""Adds the gateway's headers on the wire and reads its extra fields there, which the framework would drop.

Both providers' SDKs send through an HTTP client that takes hooks, so neither is imported here. The hooks stay
on that client, and do nothing for a request that no tap waits for.
"""

from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import aclosing, contextmanager
from contextvars import ContextVar
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_ai import UserError
from pydantic_ai.models import Model

from ._errors import BlockedError, WardkeyError
from ._events import Audience, WireEvent
from ._http import id_headers, refusal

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


class Tap:
    """Serves one request of a model whose base URL is the gateway's."""

    def __init__(self, model: Model, audience: Audience, names: Mapping[str, str]) -> None:
        self._model = model
        self._headers = id_headers(names)
        self._audience = audience
        self.hard_abort: WardkeyError | None = None
        self.any_abort: BlockedError | None = None

    @contextmanager
    def attached(self) -> Iterator[None]:
        """Listen to the requests that the model sends from within the block, for as long as they last."""
        http = sdk_of(self._model)._client
        for kind, hook in (("request", _on_request), ("response", _on_response)):
            if hook not in http.event_hooks[kind]:
                http.event_hooks[kind].insert(0, hook)
        token = _waiting.set(self)
        try:
            yield
        finally:
            _waiting.reset(token)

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
            await self._audience.tell(event)
            if event.type == "abort":
                found = _Finding.model_validate({**event.data, "processor": event.processor or ""})
                self.any_abort = BlockedError(f"Blocked by {found.processor}: {found.reason}", **dict(found))
        if frame.error and frame.error.code == "wardkey_blocked":
            self.hard_abort = BlockedError(frame.error.message, **dict(frame.error.wardkey or _Finding()))
        elif frame.error and (status := _FINAL_CODES.get(code := str(frame.error.code))):
            self.hard_abort = refusal(status, code, frame.error.message)


def sdk_of(model: Model) -> Any:
    sdk = getattr(model, "client", None)
    if getattr(sdk, "_client", None) is None:
        raise UserError("Only a model on the `openai` or the `anthropic` SDK can use the gateway.")
    return sdk


async def _on_request(request: Any) -> None:
    if (tap := _waiting.get()) is not None:
        tap.label(request)


async def _on_response(response: Any) -> None:
    if (tap := _waiting.get()) is not None and tap.is_for_gateway(response.request):
        await tap.listen(response)
