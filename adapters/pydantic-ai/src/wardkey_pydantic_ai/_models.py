"""Puts a wrapper around the model that serves each request."""

from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from copy import copy
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import pydantic_ai
from pydantic_ai import ModelResponse, RunContext, UserError
from pydantic_ai.capabilities import AbstractCapability, WrapModelRequestHandler
from pydantic_ai.models import Model, ModelRequestContext, ModelRequestParameters
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel

if TYPE_CHECKING:
    from pydantic_ai.durable_exec import DurabilityEngineSpec

TESTED_FRAMEWORK = "2.82."
"""The adapter relies on how runs start, and toolsets and models nest, which a minor release may change."""

_steps: ContextVar[Mapping["WrapsModels", tuple[RunContext[Any], bool]]] = ContextVar("wardkey_steps")


class WrapsModels(AbstractCapability[Any]):
    """A capability whose model wrapper needs the run's context, which the framework does not hand it."""

    # The base class compares only its own fields, which would make all instances equal.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __init__(self) -> None:
        # An installer only warns when an upgrade leaves the declared range.
        if not pydantic_ai.__version__.startswith(TESTED_FRAMEWORK):
            raise UserError(
                f"This adapter cannot guard Pydantic AI {pydantic_ai.__version__}. "
                f"Install pydantic-ai-slim {TESTED_FRAMEWORK}x, or a newer wardkey-pydantic-ai."
            )

    def _wrap(self, ctx: RunContext[Any], model: Model) -> Model:
        raise NotImplementedError

    def _wrap_stream(self, ctx: RunContext[Any], model: Model) -> Model:
        """Around that, for a streamed request."""
        raise NotImplementedError

    async def wrap_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, handler: WrapModelRequestHandler
    ) -> ModelResponse:
        token = _steps.set({**_steps.get({}), self: (ctx, request_context.streaming)})
        try:
            return await handler(request_context)
        finally:
            _steps.reset(token)

    def get_wrapper_model(self, model: Model) -> Model | None:
        ctx, is_streamed = _steps.get()[self]

        def wrap(candidate: Model) -> Model:
            own = self._wrap(ctx, candidate)
            return self._wrap_stream(ctx, own) if is_streamed else own

        wrapped = _wrap_candidates(model, wrap)
        if wrapped is model:
            return None
        return _Rebuilt(wrapped, model) if isinstance(innermost(model), FallbackModel) else wrapped

    def durable_unsupported_reason(self, spec: "DurabilityEngineSpec") -> str:
        return "its model wrapper needs the run's context, which a durable unit does not have"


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
    other = copy(model)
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


def wants_json(parameters: ModelRequestParameters) -> bool:
    """Whether plain text is no answer to this request."""
    return parameters.output_object is not None or not parameters.allow_text_output


def _wrap_candidates(model: Model, wrap: Callable[[Model], Model]) -> Model:
    """Go inside a `FallbackModel`: its models differ in address and name, and it must not outlast a block."""
    if not isinstance(innermost(model), FallbackModel):
        return wrap(model)
    rebuilt = copy(model)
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
