"""The capability that runs a pipeline for a model that does not pass the gateway."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from pydantic_ai import AgentRunResult, ModelMessage, ModelResponse, ModelSettings, RunContext
from pydantic_ai.capabilities import CapabilityOrdering, WrapRunHandler
from pydantic_ai.models import (
    CompletedStreamedResponse,
    Model,
    ModelRequestParameters,
    StreamedResponse,
)
from pydantic_ai.models.wrapper import WrapperModel

from ._capability import KeepsTurn
from ._client import Client, checked_pipeline
from ._events import Audience, OnEvent
from ._live import LiveReply
from ._step import Step
from ._turn import EndUser

_NewStep = Callable[[Model, list[ModelMessage], ModelRequestParameters], Step]


class Pipeline(KeepsTurn):
    """Runs one of the server's pipelines around each model call: `capabilities=[Pipeline("shop")]`.

    Args:
        name: The pipeline's name in the server's config.
        client: A client with an agent key. By default it is made from the environment.
        on_event: Called with each `ProcessorEvent`. It may be async.
        end_user: As for `Guard`.
    """

    def __init__(
        self,
        name: str,
        client: Client | None = None,
        *,
        on_event: OnEvent | None = None,
        end_user: EndUser | None = None,
    ) -> None:
        super().__init__(end_user)
        self._name = checked_pipeline(name)
        self._client = client or Client()
        self._on_event = on_event

    def get_ordering(self) -> CapabilityOrdering:
        # A wrapper further out could answer a request without it.
        return CapabilityOrdering(position="outermost")

    async def wrap_run(self, ctx: RunContext[Any], *, handler: WrapRunHandler) -> AgentRunResult[Any]:
        async with self._client._http.connections():
            return await super().wrap_run(ctx, handler=handler)

    def _wrap(self, ctx: RunContext[Any], model: Model) -> Model:
        audience = Audience(ctx, self._on_event)
        return _Piped(model, partial(Step, self._client, self._name, self._turn(ctx), audience))


class _Piped(WrapperModel):
    """The hooks on a response run after it has streamed, so only a model can keep a reply from the caller."""

    def __init__(self, wrapped: Model, new_step: _NewStep) -> None:
        super().__init__(wrapped)
        self._new_step = new_step

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        step = self._new_step(self.wrapped, messages, model_request_parameters)
        return await step.begin() or await step.settle(
            lambda: step.model.request(step.messages, model_settings, step.parameters)
        )

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncIterator[StreamedResponse]:
        step = self._new_step(self.wrapped, messages, model_request_parameters)

        async def whole_reply() -> ModelResponse:
            async with step.model.request_stream(
                step.messages, model_settings, step.parameters, run_context
            ) as held:
                async for _ in held:
                    pass
            return held.get()

        refusal = await step.begin()
        if refusal or step.hold_reply:
            response = refusal or await step.settle(whole_reply)
            yield CompletedStreamedResponse(
                response, model_request_parameters=model_request_parameters, replay_events=True
            )
            return
        async with step.model.request_stream(
            step.messages, model_settings, step.parameters, run_context
        ) as live:
            yield LiveReply(live, step)
