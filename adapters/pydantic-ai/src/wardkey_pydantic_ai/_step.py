"""One model call under a pipeline: the two routes, and what their answers mean."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

from pydantic import BaseModel
from pydantic_ai import (
    ModelMessage,
    ModelRequest,
    ModelResponse,
    ModelResponsePart,
    RequestUsage,
    TextPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models import Model, ModelRequestParameters

from wardkey_client import BlockedError, Client, ServerUnavailableError

from ._events import OnEvent, WireEvent, tell
from ._framework import WRAPS_MODELS
from ._models import renamed, wants_json
from ._readings import from_provider
from ._transcript import (
    Message,
    flatten_reply,
    flatten_request,
    rebuild_reply,
    rebuild_request,
    without_stray_reasoning,
)
from ._turn import Turn

MAX_RETRIES = 10
"""The most that a pipeline may be set to. The server counts them; this only bounds the loop."""


def checked_pipeline(name: str) -> str:
    if not name.strip("."):
        raise ValueError(f"{name!r} is not the name of a pipeline.")
    return name


class Abort(BaseModel):
    processor: str
    phase: str
    reason: str
    metadata: Any = None
    message: str
    deliver: str

    def error(self) -> BlockedError:
        return BlockedError(self.message, self.processor, self.phase, self.reason, self.metadata)


class _Answer(BaseModel):
    model: str | None = None
    tools: list[str] | None = None
    messages: list[Message] | None = None
    hold_reply: bool = True
    events: list[WireEvent] = []
    abort: Abort | None = None
    retry: str | None = None


@dataclass
class Reply:
    """What may be delivered of a model's response: the parts that were kept, and then the added texts."""

    original: ModelResponse
    kept: list[ModelResponsePart]
    added: list[str]

    def added_parts(self) -> list[TextPart]:
        """Set apart from the text before them, since the framework joins text parts with nothing between."""
        follows_text = any(isinstance(part, TextPart) and part.content for part in self.kept)
        return [
            TextPart(f"\n\n{text}" if (follows_text or index) and not text[:1].isspace() else text)
            for index, text in enumerate(self.added)
        ]

    def response(self) -> ModelResponse:
        kept = without_stray_reasoning(self.kept, self.original.parts)
        return replace(self.original, parts=[*kept, *self.added_parts()])


@dataclass
class Step:
    """After `begin`, `model`, `messages` and `parameters` are what the provider is to get."""

    client: Client
    pipeline: str
    turn: Turn
    on_event: OnEvent | None
    model: Model
    messages: list[ModelMessage]
    parameters: ModelRequestParameters
    hold_reply: bool = True

    def __post_init__(self) -> None:
        self.turn.charged_by = None
        self._ctx = self.turn.ctx
        self._body = {
            "model": self.model.model_name,
            "tools": [tool.name for tool in self.parameters.function_tools],
            "messages": flatten_request(self.parameters.instruction_parts or [], self.messages),
            "structured": wants_json(self.parameters),
        }
        self._hidden: set[str] = set()

    async def begin(self) -> ModelResponse | None:
        """Run the input phases. If one aborts with readable text, that is the response."""
        answer = await self._ask("request", self._body)
        if answer.abort:
            # Wardkey stands as its provider, so `Guard` records no model call.
            return ModelResponse(
                [TextPart(self._refusal(answer.abort))],
                finish_reason="content_filter",
                provider_name="wardkey",
                provider_url=self.client.url,
            )
        if answer.messages is None or answer.tools is None or answer.model is None:
            raise ServerUnavailableError("The pipeline's answer lacks the messages, the tools or the model.")
        instructions, self.messages = rebuild_request(
            self.parameters.instruction_parts or [], self.messages, answer.messages
        )
        self._hidden = {tool.name for tool in self.parameters.function_tools} - set(answer.tools)
        self.parameters = replace(
            self.parameters,
            instruction_parts=instructions,
            function_tools=[tool for tool in self.parameters.function_tools if tool.name not in self._hidden],
        )
        self.model = renamed(self.model, answer.model)
        self.hold_reply = answer.hold_reply
        return None

    async def settle(self, call_model: Callable[[], Awaitable[ModelResponse]]) -> ModelResponse:
        """Call the model until the pipeline accepts a reply, and return only that one."""
        rejected: list[RequestUsage] = []
        for attempt in range(MAX_RETRIES + 1):
            response = await call_model()
            verdict = await self.judge(response, attempt)
            if isinstance(verdict, Reply):
                return replace(verdict.response(), usage=sum(rejected, response.usage))
            # Older versions count nothing of a stream but its last response.
            if WRAPS_MODELS and self._ctx is not None:
                self._ctx.usage.incr(response.usage)
            else:
                rejected.append(response.usage)
            # The next attempt reads it, though the history will not have it.
            self.turn.readings.note(from_provider(response))
            self.messages = [*self.messages, response, _feedback(response, verdict)]
        raise ServerUnavailableError(f"The pipeline asked for more than {MAX_RETRIES} retries.")

    async def judge(self, response: ModelResponse, attempt: int, streamed: int = 0) -> Reply | str:
        """Run the output phases, and return the reply to deliver or the feedback for a retry.

        The caller already has the first `streamed` parts, so an abort keeps those.
        """
        if response.state == "suspended" and not response.parts:
            return Reply(response, [], [])
        outputs = {tool.name for tool in self.parameters.output_tools}
        structured = wants_json(self.parameters) or any(
            call.tool_name in outputs for call in response.tool_calls
        )
        usage = {"input_tokens": response.usage.input_tokens, "output_tokens": response.usage.output_tokens}
        reply = {"reply": flatten_reply(response, outputs), "attempt": attempt, "usage": usage}
        answer = await self._ask(
            "reply", self._body | reply | {"model": self.model.model_name, "structured": structured}
        )
        self.turn.charged_by = self.client
        if answer.abort:
            stopped = replace(response, finish_reason="content_filter", state="complete")
            return Reply(stopped, list(response.parts[:streamed]), [self._refusal(answer.abort, structured)])
        if answer.retry is not None:
            return answer.retry
        if answer.messages is None:
            raise ServerUnavailableError("The pipeline's answer lacks the reply.")
        parts, added = rebuild_reply(response, answer.messages)
        parts, notices = await self._without_hidden_calls(parts)
        # A paused reply goes on in another response, and that one gets the footer.
        return Reply(response, parts, notices + ([] if response.state == "suspended" else added))

    async def _without_hidden_calls(
        self, parts: list[ModelResponsePart]
    ) -> tuple[list[ModelResponsePart], list[str]]:
        """The framework still knows a tool that the model was not offered, and would run it."""
        kept: list[ModelResponsePart] = []
        notices: list[str] = []
        for part in parts:
            if not isinstance(part, ToolCallPart) or part.tool_name not in self._hidden:
                kept.append(part)
                continue
            data = {
                "tool": part.tool_name,
                "call_id": part.tool_call_id,
                "reason": "the tool is not on offer",
            }
            await tell(self._ctx, self.on_event, WireEvent(type="withheld", data=data))
            notices.append(f"The call to {part.tool_name} was not made: {data['reason']}.")
        return kept, notices

    async def _ask(self, route: Literal["request", "reply"], body: dict[str, Any]) -> _Answer:
        answer = await self.turn.session(self.client).run_pipeline(self.pipeline, route, body, _Answer)
        for event in answer.events:
            await tell(self._ctx, self.on_event, event)
        # As at the gateway, a host can tell a refusal from the model's own words.
        if (
            answer.abort
            and answer.abort.deliver == "text"
            and all(each.type != "abort" for each in answer.events)
        ):
            data = answer.abort.model_dump(include={"phase", "reason", "metadata"})
            await tell(
                self._ctx, self.on_event, WireEvent(type="abort", processor=answer.abort.processor, data=data)
            )
        return answer

    def _refusal(self, abort: Abort, structured: bool = False) -> str:
        # Readable text is no structured output, and the framework would only ask again.
        if abort.deliver != "text" or structured or wants_json(self.parameters):
            raise abort.error()
        return abort.message


def _feedback(rejected: ModelResponse, feedback: str) -> ModelRequest:
    """Providers demand a result for every call."""
    results = [
        ToolReturnPart(call.tool_name, "This call was not made.", call.tool_call_id, outcome="denied")
        for call in rejected.tool_calls
    ]
    return ModelRequest([*results, UserPromptPart(feedback)])
