"""The capability that runs a pipeline for a model that does not pass the gateway."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from pydantic_ai import AgentRunResult, ModelResponse, RunContext
from pydantic_ai.capabilities import WrapRunHandler
from pydantic_ai.models import CompletedStreamedResponse, Model, StreamedResponse

from wardkey_client import Client

from ._capability import KeepsTurn
from ._events import OnEvent
from ._framework import STREAMS_LIVE
from ._live import LiveReply
from ._models import Intercepted, layers
from ._step import Step, checked_pipeline
from ._turn import EndUser, Turn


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

    async def wrap_run(self, ctx: RunContext[Any], *, handler: WrapRunHandler) -> AgentRunResult[Any]:
        async with self._client.connections():
            return await super().wrap_run(ctx, handler=handler)

    def _wrap(self, turn: Turn, model: Model) -> Model:
        is_piped = any(isinstance(each, _Piped) and each.pipeline is self for each in layers(model))
        return model if is_piped else _Piped(model, turn, self)


class _Piped(Intercepted):
    """The hooks on a response run after it has streamed, so only a model can keep a reply from the caller."""

    def __init__(self, wrapped: Model, turn: Turn, pipeline: Pipeline) -> None:
        super().__init__(wrapped, turn)
        self.pipeline = pipeline

    def _step(self, messages: Any, parameters: Any) -> Step:
        own = self.pipeline
        return Step(own._client, own._name, self.turn, own._on_event, self.wrapped, messages, parameters)

    async def _request(self, messages: Any, settings: Any, parameters: Any) -> ModelResponse:
        step = self._step(messages, parameters)
        return await step.begin() or await step.settle(
            lambda: step.model.request(step.messages, settings, step.parameters)
        )

    @asynccontextmanager
    async def _stream(
        self, messages: Any, settings: Any, parameters: Any, ctx: Any
    ) -> AsyncIterator[StreamedResponse]:
        step = self._step(messages, parameters)

        async def whole_reply() -> ModelResponse:
            async with step.model.request_stream(step.messages, settings, step.parameters, ctx) as held:
                async for _ in held:
                    pass
            return held.get()

        refusal = await step.begin()
        if refusal or step.hold_reply or not STREAMS_LIVE:
            response = refusal or await step.settle(whole_reply)
            yield CompletedStreamedResponse(response, model_request_parameters=parameters, replay_events=True)
            return
        async with step.model.request_stream(step.messages, settings, step.parameters, ctx) as live:
            yield LiveReply(live, step)
