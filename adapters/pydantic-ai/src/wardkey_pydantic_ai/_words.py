"""Tells the user's own words from all else that the framework puts in a user's message.

A `UserPromptPart` may as well hold a tool's `content`, an enqueued message, a summary or a sub-agent's task,
and the framework merges requests. So each run's prompt is noted in a mark, and only a history that has no
marks is judged by its shape.
"""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from pydantic_ai import ModelMessage, ModelRequest, ModelResponse, TextContent, UserContent, UserPromptPart

from wardkey_client.adapter import digest

from ._readings import mark_of, outcome_of

Prompt = str | Sequence[UserContent]


def own_words(history: Sequence[ModelMessage], prompt: Prompt | None) -> list[str]:
    """The oldest first, and each only where it was last said."""
    is_marked, said = any(map(mark_of, history)), marked_words(history)
    words: list[str] = []
    for before, requests, after in _gaps(history):
        texts = (text for each in requests for part in _prompts(each) for text in _texts(part.content))
        words += [text for text in texts if digest(text) in said]
        # Without a prompt, the requests at the end stand for it, as they do under a UI adapter.
        if not is_marked or (after is None and prompt is None):
            words += _by_shape(before, requests, after)
    words += _texts(prompt or ())
    return list(dict.fromkeys(reversed(words)))[::-1]


def marked_words(history: Sequence[ModelMessage]) -> set[str]:
    return {said for message in history if (mark := mark_of(message)) for said in mark.said}


def misleads_gateway(messages: Sequence[ModelMessage], words: Collection[str]) -> bool:
    """Whether a provider would get other text as a user's message, or the user's words as a tool's."""
    for _, requests, _ in _gaps(messages):
        parts = [part for request in requests for part in request.parts]
        if any(_is_sent_as_users(part) for part in parts):
            return True
        follows_result = any(part.part_kind in ("tool-return", "retry-prompt") for part in parts)
        for part in (part for request in requests for part in _prompts(request)):
            items = [part.content] if isinstance(part.content, str) else part.content
            texts = (item.content if isinstance(item, TextContent) else item for item in items)
            if any(isinstance(text, str) and (follows_result or text not in words) for text in texts):
                return True
    return False


def _is_sent_as_users(part: Any) -> bool:
    if part.part_kind == "retry-prompt":
        return part.tool_name is None
    return part.part_kind in ("retry-feedback", "capability", "compaction")


def _gaps(
    history: Sequence[ModelMessage],
) -> Iterator[tuple[ModelResponse | None, list[ModelRequest], ModelResponse | None]]:
    """The requests between each two responses."""
    before: ModelResponse | None = None
    requests: list[ModelRequest] = []
    for message in history:
        if isinstance(message, ModelRequest):
            requests.append(message)
        else:
            yield before, requests, message
            before, requests = message, []
    yield before, requests, None


def _by_shape(
    before: ModelResponse | None, requests: list[ModelRequest], after: ModelResponse | None
) -> Iterator[str]:
    """A person speaks only at the start of a run, and not beside a tool's result."""
    run = before.run_id if before else None
    if run is not None and after and after.run_id == run:
        return
    if any(outcome_of(part) for request in requests for part in request.parts):
        return
    for request in requests:
        if len(prompts := _prompts(request)) == 1 and (request.run_id is None or request.run_id != run):
            yield from _texts(prompts[0].content)
        run = request.run_id or run


def _prompts(request: ModelRequest) -> list[UserPromptPart]:
    return [part for part in request.parts if isinstance(part, UserPromptPart)]


def _texts(prompt: Prompt) -> Iterator[str]:
    for item in [prompt] if isinstance(prompt, str) else prompt:
        if isinstance(item, str):
            yield item
        # Metadata and structure are how an application sets apart what it adds.
        elif type(item) is TextContent and item.metadata is None:
            yield item.content
