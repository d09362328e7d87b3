"""A reply that streams while its pipeline has yet to see it."""

from collections.abc import AsyncIterator
from dataclasses import replace
from datetime import datetime

from pydantic_ai import (
    ModelResponse,
    ModelResponseStreamEvent,
    PartDeltaEvent,
    PartStartEvent,
    RequestUsage,
    ToolCallPart,
)
from pydantic_ai.models import StreamedResponse

from wardkey_client import WardkeyError

from ._step import Step


class LiveReply(StreamedResponse):
    """Passes parts on until the first tool call. The rest waits, since its arguments may yet be restored."""

    def __init__(self, source: StreamedResponse, step: Step) -> None:
        super().__init__(source.model_request_parameters)
        vars(self)["canonical_system"] = getattr(source, "canonical_system", None)
        self._source = source
        self._step = step
        self._settled: ModelResponse | None = None

    async def _get_event_iterator(self) -> AsyncIterator[ModelResponseStreamEvent]:
        outputs = {tool.name for tool in self._step.parameters.output_tools}
        passed: set[int] = set()
        holding = False
        async for event in self._source:
            if isinstance(event, PartStartEvent) and event.index not in passed:
                is_call = isinstance(event.part, ToolCallPart) and event.part.tool_name not in outputs
                holding = holding or is_call or event.index != len(passed)
                if not holding:
                    passed.add(event.index)
            # The base class makes the other events from these.
            if isinstance(event, PartStartEvent | PartDeltaEvent) and event.index in passed:
                self._parts_manager.apply_event(event)
                yield event
        if self.cancelled:
            return

        response, streamed = self._source.get(), len(passed)
        verdict = await self._step.judge(response, attempt=0, streamed=streamed)
        if isinstance(verdict, str) or verdict.kept[:streamed] != response.parts[:streamed]:
            raise WardkeyError(
                "The pipeline changed or rejected a reply that it had let stream. Its config probably "
                "changed during the call. Run the agent again."
            )
        for part in [*verdict.kept[streamed:], *verdict.added_parts()]:
            yield self._parts_manager.handle_part(vendor_part_id=None, part=part)
        self._settled = verdict.response()

    def get(self) -> ModelResponse:
        if self._settled is not None:
            return self._settled
        partial = replace(self._source.get(), parts=self._parts_manager.get_parts())
        return replace(partial, state="interrupted" if self.cancelled else "incomplete")

    def _response_without_parts(self) -> ModelResponse:
        return self._source._response_without_parts()

    async def close_stream(self) -> None:
        await self._source.cancel()

    def get_stream_cancel_errors(self) -> tuple[type[BaseException], ...]:
        return self._source.get_stream_cancel_errors()

    @property
    def usage(self) -> RequestUsage:
        return self._source.usage

    @property
    def model_name(self) -> str:
        return self._source.model_name

    @property
    def provider_name(self) -> str | None:
        return self._source.provider_name

    @property
    def provider_url(self) -> str | None:
        return self._source.provider_url

    @property
    def timestamp(self) -> datetime:
        return self._source.timestamp
