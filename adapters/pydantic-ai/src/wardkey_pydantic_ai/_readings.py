"""Finds in a history what its model has read, and whether a claim has labelled the session for it."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple, TypeGuard

from pydantic_ai import (
    CapabilityPart,
    ImportedSource,
    ModelMessage,
    ModelResponse,
    NativeToolCallPart,
    NativeToolReturnPart,
    TextPart,
    ToolResultSource,
    ToolReturnPart,
    WorkspaceSource,
)
from pydantic_ai._tool_status import TOOL_STATUS_TEXTS

from ._marks import mark_of

FRAMEWORK_TOOL_KINDS = ("tool-search", "capability-load")
"""The framework's own tools, which only reveal other tools."""

_OUTPUT_TOOL = "final_result"


class Reading(NamedTuple):
    kind: Literal["earlier", "result", "session", "untrusted"]
    name: str
    """A tool's for the first two, another session's id, or else words for what was read."""
    claimed_under: frozenset[str] = frozenset()
    """Digests of the keys whose session has a result's labels from its claim."""


def is_result(part: object) -> TypeGuard[ToolReturnPart]:
    """Whether a tool wrote it, and not the framework in a tool's place."""
    return (
        isinstance(part, ToolReturnPart)
        and part.tool_kind not in FRAMEWORK_TOOL_KINDS
        and not (isinstance(part.content, str) and part.content in TOOL_STATUS_TEXTS)
        and not (part.outcome == "retried" and part.tool_name.startswith(_OUTPUT_TOOL))
    )


def earlier_results(history: Sequence[ModelMessage]) -> Iterator[Reading]:
    for part in (part for message in history for part in message.parts):
        if is_result(part) and part.outcome == "success":
            yield Reading("earlier", part.tool_name)


def readings_in(messages: Sequence[ModelMessage], session: str) -> Iterator[Reading]:
    gated: dict[str, frozenset[str]] = {}
    for message in messages:
        if isinstance(message, ModelResponse):
            mark, gated = mark_of(message), {}
            if mark and mark.session == session:
                gated = dict.fromkeys(mark.gated, frozenset(mark.keys))
            elif mark:
                yield Reading("session", mark.session)
            yield from from_provider(message)
            continue
        for part in message.parts:
            if is_result(part) and part.outcome != "denied":
                yield Reading("result", part.tool_name, gated.get(part.tool_name, frozenset()))
            elif isinstance(part, CapabilityPart):
                if isinstance(part.source, ToolResultSource):
                    yield Reading("result", part.source.tool_name)
                elif (
                    isinstance(part.source, WorkspaceSource | ImportedSource)
                    and part.source.authority == "none"
                ):
                    yield Reading("untrusted", "A text that a capability added")


def from_provider(response: ModelResponse) -> Iterator[Reading]:
    for part in response.parts:
        # Some providers show only the call, or only what the reply cites.
        if isinstance(part, NativeToolCallPart | NativeToolReturnPart):
            if part.tool_kind not in FRAMEWORK_TOOL_KINDS:
                yield Reading("untrusted", f"The result of the provider's tool `{part.tool_name}`")
        elif isinstance(part, TextPart) and part.citations:
            yield Reading("untrusted", "A source that the provider cited")
