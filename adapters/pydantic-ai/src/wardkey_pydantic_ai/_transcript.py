"""Turns the framework's messages into the pipeline routes' flat list, and their answers back."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal, TypeVar

from pydantic import BaseModel
from pydantic_ai import (
    InstructionPart,
    ModelMessage,
    ModelRequest,
    ModelRequestPart,
    ModelResponse,
    ModelResponsePart,
    SystemPromptPart,
    TextContent,
    TextPart,
    ThinkingPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_core import from_json

Part = InstructionPart | ModelRequestPart | ModelResponsePart
PartT = TypeVar("PartT", bound=Part)


class Message(BaseModel):
    """A message in an answer. `id` is its position in what was sent, and an added one has none."""

    id: int | None = None
    role: Literal["system", "user", "assistant", "tool"]
    text: str


def flatten_request(
    instructions: Sequence[InstructionPart], history: Sequence[ModelMessage]
) -> list[dict[str, Any]]:
    parts: list[Part] = [*instructions, *(part for message in history for part in message.parts)]
    return [flat for part in parts if (flat := _flat(part))]


def flatten_reply(response: ModelResponse, output_tools: Collection[str]) -> list[dict[str, Any]]:
    reply = [flat for part in response.parts if (flat := _flat(part))]
    for flat in reply:
        # Without its `tool`, structured output is guarded as text.
        if "tool" in flat and flat["tool"]["name"] in output_tools:
            del flat["tool"]
    return reply


def rebuild_request(
    instructions: Sequence[InstructionPart], history: Sequence[ModelMessage], answer: Sequence[Message]
) -> tuple[list[InstructionPart], list[ModelMessage]]:
    """Apply an answer to copies. Whatever it did not change stays the same object."""
    changes = _Changes(answer)
    kept = list(changes.apply(instructions))
    # Every provider takes instructions, but not all take a system message in mid-conversation.
    kept += [InstructionPart(each.text, dynamic=True) for each in answer if _is_added(each, "system")]

    rebuilt: list[ModelMessage] = []
    for message in history:
        if isinstance(message, ModelRequest):
            parts: list[ModelRequestPart] = [*changes.due()]
            for part in message.parts:
                parts += [*changes.apply([part]), *changes.due()]
            if parts:
                rebuilt.append(replace(message, parts=parts))
            continue
        if due := changes.due():
            rebuilt.append(ModelRequest(due))
        said = without_stray_reasoning(list(changes.apply(message.parts)), message.parts)
        if said or not message.parts:
            rebuilt.append(replace(message, parts=said))
    if due := changes.due():
        rebuilt.append(ModelRequest(due))
    return kept, rebuilt


def rebuild_reply(
    response: ModelResponse, answer: Sequence[Message]
) -> tuple[list[ModelResponsePart], list[str]]:
    """The reply's own parts as the pipeline left them, and the texts that it added."""
    added = [each.text for each in answer if _is_added(each, "assistant")]
    return list(_Changes(answer).apply(response.parts)), added


def without_stray_reasoning(
    kept: Sequence[ModelResponsePart], original: Sequence[ModelResponsePart]
) -> list[ModelResponsePart]:
    """Providers refuse reasoning that has lost what it led to."""
    parts = list(kept)
    while parts and len(kept) < len(original) and isinstance(parts[-1], ThinkingPart):
        parts.pop()
    return parts


class _Changes:
    """Walks the parts in the order in which they were flattened."""

    def __init__(self, answer: Sequence[Message]) -> None:
        self._texts = {each.id: each.text for each in answer if each.id is not None}
        self._position = 0
        self._prompts: defaultdict[int, list[UserPromptPart]] = defaultdict(list)
        """The added user messages, by the position that they go before."""
        following = 0
        for each in answer:
            if each.id is not None:
                following = each.id + 1
            elif each.role == "user":
                self._prompts[following].append(UserPromptPart(each.text))

    def apply(self, parts: Sequence[PartT]) -> Iterator[PartT]:
        for part in parts:
            if (flat := _flat(part)) is None:
                yield part
                continue
            text = self._texts.get(self._position)
            self._position += 1
            if text is not None:
                yield part if text == flat["text"] else _edited(part, text)

    def due(self) -> list[UserPromptPart]:
        """Take the added user messages whose place has been reached."""
        reached = [position for position in self._prompts if position <= self._position]
        return [prompt for position in reached for prompt in self._prompts.pop(position)]


def _is_added(message: Message, role: str) -> bool:
    return message.id is None and message.role == role


def _flat(part: Any) -> dict[str, Any] | None:
    match part:
        case InstructionPart() | SystemPromptPart():
            return {"role": "system", "text": part.content}
        case UserPromptPart():
            items = [part.content] if isinstance(part.content, str) else part.content
            texts = (
                item if isinstance(item, str) else item.content
                for item in items
                if isinstance(item, str | TextContent)
            )
            return {"role": "user", "text": "\n".join(texts)}
        case _ if part.part_kind in ("retry-feedback", "retry-prompt"):
            text = part.content if isinstance(part.content, str) else part.model_response()
            if getattr(part, "tool_name", None) is None:
                return {"role": "user", "text": text}
            return {"role": "tool", "text": text, "tool": {"id": part.tool_call_id, "name": part.tool_name}}
        case TextPart():
            return {"role": "assistant", "text": part.content}
        case ToolCallPart():
            text = part.args if isinstance(part.args, str) and part.args else part.args_as_json_str()
            return {
                "role": "assistant",
                "text": text,
                "tool": {"id": part.tool_call_id, "name": part.tool_name},
            }
        case ToolReturnPart():
            text = part.model_response_str(wrap_if_error=False)
            return {"role": "tool", "text": text, "tool": {"id": part.tool_call_id, "name": part.tool_name}}
        case _:
            return None


def _edited(part: Any, text: str) -> Any:
    match part:
        case UserPromptPart() if not isinstance(part.content, str):
            files = [item for item in part.content if not isinstance(item, str | TextContent)]
            return replace(part, content=[text, *files])
        case ToolCallPart():
            return replace(part, args=text)
        case ToolReturnPart():
            value: Any = text
            if not isinstance(part.content, str):
                with suppress(ValueError):
                    value = from_json(text)
            return replace(part, content=[value, *part.files] if part.files else value)
        case _ if getattr(part, "citations", None):
            # Citations quote the old text, and point into it.
            return replace(part, content=text, citations=None)
        case _:
            return replace(part, content=text)
