"""Puts a wrapper around the model that serves each request."""

from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager
from functools import cached_property
from typing import Any, Self

from pydantic_ai import ModelResponse, UserError
from pydantic_ai.models import Model, ModelRequestParameters, StreamedResponse
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel

from ._turn import Turn


class Intercepted(WrapperModel):
    """Serves one turn's requests. A subclass overrides `_request`, `_stream` or both."""

    def __init__(self, wrapped: Model, turn: Turn) -> None:
        super().__init__(wrapped)
        self.turn = turn
        # The framework takes an event only from the context of the capability that made this wrapper.
        self.ctx = turn.ctx

    async def request(
        self, messages: Any, model_settings: Any, model_request_parameters: Any
    ) -> ModelResponse:
        return await self._request(messages, model_settings, model_request_parameters)

    def request_stream(  # type: ignore[override]
        self, messages: Any, model_settings: Any, model_request_parameters: Any, run_context: Any = None
    ) -> AbstractAsyncContextManager[StreamedResponse]:
        return self._stream(messages, model_settings, model_request_parameters, run_context)

    async def _request(self, messages: Any, settings: Any, parameters: Any) -> ModelResponse:
        return await self.wrapped.request(messages, settings, parameters)

    def _stream(
        self, messages: Any, settings: Any, parameters: Any, ctx: Any
    ) -> AbstractAsyncContextManager[StreamedResponse]:
        return self.wrapped.request_stream(messages, settings, parameters, ctx)


def is_gateway(base_url: str | None, server: str) -> bool:
    return base_url is not None and base_url.rstrip("/") in (server, f"{server}/v1")


def layers(model: Model) -> Iterator[Model]:
    yield model
    if isinstance(model, WrapperModel):
        yield from layers(model.wrapped)


def innermost(model: Model) -> Model:
    *_, last = layers(model)
    return last


def candidates(model: Model) -> list[Model]:
    """The models that may serve a request: those of a `FallbackModel`, or else this one."""
    if isinstance(fallback := innermost(model), FallbackModel):
        return [candidate for each in fallback.models for candidate in candidates(each)]
    return [model]


def renamed(model: Model, name: str) -> Model:
    """Another model of the same provider, with the same client, settings and wrappers."""
    if model.model_name == name:
        return model
    other = _copy(model)
    if isinstance(other, WrapperModel):
        other.wrapped = renamed(other.wrapped, name)
    else:
        # What was worked out from the old name, such as the profile, must be worked out again.
        for attribute in list(vars(other)):
            if isinstance(getattr(type(other), attribute, None), cached_property):
                delattr(other, attribute)
        vars(other)["_model_name"] = name
    if other.model_name != name:
        raise UserError(f"The pipeline chose `{name}`, but a {type(model).__name__} cannot change its model.")
    return other


def _copy(model: Model) -> Model:
    """`copy.copy` never ends on the `WrapperModel` of some versions."""
    other = object.__new__(type(model))
    vars(other).update(vars(model))
    return other


def wants_json(parameters: ModelRequestParameters) -> bool:
    """Whether plain text is no answer to this request."""
    return parameters.output_object is not None or not parameters.allow_text_output


def wrap_candidates(model: Model, wrap: Callable[[Model], Model]) -> Model:
    wrapped = _wrap_candidates(model, wrap)
    is_copy = wrapped is not model and isinstance(innermost(model), FallbackModel)
    return _Rebuilt(wrapped, model) if is_copy else wrapped


def _wrap_candidates(model: Model, wrap: Callable[[Model], Model]) -> Model:
    """Go inside a `FallbackModel`: its models differ in address and name, and it must not outlast a block."""
    if not isinstance(innermost(model), FallbackModel):
        return wrap(model)
    rebuilt = _copy(model)
    if isinstance(rebuilt, FallbackModel):
        before, rebuilt.models = rebuilt.models, [_wrap_candidates(each, wrap) for each in rebuilt.models]
        return model if all(old is new for old, new in zip(before, rebuilt.models, strict=True)) else rebuilt
    assert isinstance(rebuilt, WrapperModel)
    inner, rebuilt.wrapped = rebuilt.wrapped, _wrap_candidates(rebuilt.wrapped, wrap)
    return model if inner is rebuilt.wrapped else rebuilt


class _Rebuilt(WrapperModel):
    """Serves requests with a copy of a model. Leaving the copy would close connections that both use."""

    def __init__(self, rebuilt: Model, original: Model) -> None:
        super().__init__(rebuilt)
        self._lifecycle = WrapperModel(original)

    async def __aenter__(self) -> Self:
        await self._lifecycle.__aenter__()
        return self

    async def __aexit__(self, *exception: Any) -> bool | None:
        return await self._lifecycle.__aexit__(*exception)
