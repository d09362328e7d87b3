"""Finds in a history what its model has read, and whether a claim has labelled the session for it."""

from collections.abc import Iterator, Sequence
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_ai import (
    CachePoint,
    ModelMessage,
    ModelResponse,
    NativeToolCallPart,
    NativeToolReturnPart,
    TextContent,
    UserContent,
)

from wardkey_client.adapter import ATTACHMENT, Reading

from ._framework import STATUS_TEXTS

FRAMEWORK_TOOL_KINDS = ("tool-search", "capability-load")
"""The framework's own tools, which only reveal other tools."""
MARK_KEY, RUN_KEY = "wardkey", "wardkey_run"


class Mark(BaseModel):
    """What the adapter notes on each response, where a later run finds it, in any process."""

    session: str
    said: list[str]
    """Digests of those of the user's messages that no earlier mark has."""
    gated: list[str]
    """The tools among the response's calls that run only on a claim, which labels the session."""
    keys: list[str]
    """Digests of the keys under which those claims are made. Each key has a session of its own."""


def mark_of(message: ModelMessage) -> Mark | None:
    if not isinstance(message, ModelResponse) or MARK_KEY not in (metadata := message.metadata or {}):
        return None
    try:
        return Mark.model_validate(metadata[MARK_KEY])
    except ValidationError:
        return None


def run_of(response: ModelResponse) -> str | None:
    run = (response.metadata or {}).get(RUN_KEY)
    return run if isinstance(run, str) else None


def outcome_of(part: Any) -> str | None:
    """How a tool's call ended, if a tool wrote this part and not the framework in a tool's place."""
    if part.part_kind not in ("tool-return", "retry-prompt") or part.tool_name is None:
        return None
    outcome: str = getattr(part, "outcome", "retried")
    is_frameworks = (
        getattr(part, "tool_kind", None) in FRAMEWORK_TOOL_KINDS
        or (isinstance(part.content, str) and part.content in STATUS_TEXTS)
        or (outcome == "retried" and part.tool_name.startswith("final_result"))
    )
    return None if is_frameworks else outcome


def readings_in(messages: Sequence[ModelMessage], session: str, *, is_earlier: bool) -> Iterator[Reading]:
    """`is_earlier` says that the messages come from before this run."""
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
        parts: Sequence[Any] = message.parts
        # A user's part beside a result is where the framework puts that result's files.
        has_result = any(map(outcome_of, parts))
        for part in parts:
            if part.part_kind == "user-prompt" and not has_result:
                yield from attachments_in(part.content)
            elif (outcome := outcome_of(part)) not in (None, "denied"):
                yield Reading("unclaimed", part.tool_name, gated.get(part.tool_name, frozenset()))
                if is_earlier and outcome == "success":
                    yield Reading("history", part.tool_name)
            elif part.part_kind == "capability":
                source = type(part.source).__name__
                if source == "ToolResultSource":
                    yield Reading("unclaimed", part.source.tool_name)
                elif source in ("WorkspaceSource", "ImportedSource") and part.source.authority == "none":
                    yield Reading("untrusted", "A text that a capability added")


def attachments_in(prompt: str | Sequence[UserContent]) -> Iterator[Reading]:
    if not isinstance(prompt, str) and not all(
        isinstance(each, str | TextContent | CachePoint) for each in prompt
    ):
        yield ATTACHMENT


def from_provider(response: ModelResponse) -> Iterator[Reading]:
    for part in response.parts:
        # Some providers show only the call, or only what the reply cites.
        if isinstance(part, NativeToolCallPart | NativeToolReturnPart):
            if part.tool_kind not in FRAMEWORK_TOOL_KINDS:
                yield Reading("untrusted", f"The result of the provider's tool `{part.tool_name}`")
        elif getattr(part, "citations", None):
            yield Reading("untrusted", "A source that the provider cited")
