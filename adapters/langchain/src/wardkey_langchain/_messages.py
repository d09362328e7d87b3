"""Reads a graph's messages: who said what, and what the model has read."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, HumanMessage, ToolMessage

from wardkey_client import Session
from wardkey_client.adapter import key_digest

_MARK_KEY = "wardkey"
_NO_RESULT = "This call's result is not in the conversation. It may be held, or it may have run."


def messages_of(state: Any) -> list[BaseMessage]:
    if isinstance(state, Mapping):
        state = state.get("messages", [])
    elif not isinstance(state, list):
        state = getattr(state, "messages", [])
    state = state if isinstance(state, list | tuple) else [state]
    return [message for message in state if isinstance(message, BaseMessage)]


def new_words(messages: Sequence[BaseMessage]) -> list[str]:
    """The text of the user's last message. A summary, like all that middleware writes, has an `lc_source`.

    The messages just before it may end the previous turn, where tools and worker agents write in this role.
    """
    for message in reversed(messages):
        if not isinstance(message, HumanMessage):
            break
        if "lc_source" not in message.additional_kwargs:
            return [str(message.text)]
    return []


def mark_results(session: Session, messages: Iterable[Any]) -> None:
    """Marks results that add no label to this session: a claim has set theirs, or no tool wrote them."""
    for message in messages:
        if isinstance(message, ToolMessage):
            message.response_metadata[_MARK_KEY] = key_digest(session.client, session.id)


def note_readings(session: Session, messages: Sequence[BaseMessage]) -> bool:
    """Notes what the model reads that no claim stands behind, and says whether there is any."""
    mark = key_digest(session.client, session.id)
    called: dict[str | None, str | None] = {}
    tools: list[str] = []
    has_attachment = has_provider_result = False
    for message in messages:
        if isinstance(message, AIMessage):
            called |= {call["id"]: call["name"] for call in message.tool_calls}
            has_provider_result |= any(map(_is_from_provider, message.content_blocks))
        elif isinstance(message, HumanMessage):
            has_attachment |= any(block["type"] != "text" for block in message.content_blocks)
        elif isinstance(message, ToolMessage) and message.response_metadata.get(_MARK_KEY) != mark:
            tools.append(called.get(message.tool_call_id) or message.name or "unnamed")
    session.note_unclaimed(*tools)
    if has_attachment:
        session.note_attachment()
    if has_provider_result:
        session.note_untrusted("The result of a tool that the provider ran")
    return bool(tools) or has_attachment or has_provider_result


def _is_from_provider(block: Mapping[str, Any]) -> bool:
    """Whether it shows a tool that the provider ran, or a source that it cited."""
    return bool(block["type"].startswith("server_tool") or block.get("annotations"))


def with_every_result(messages: Sequence[AnyMessage]) -> list[AnyMessage]:
    """A new turn leaves the calls of a paused step without results, and providers refuse such a history."""
    answered = {message.tool_call_id for message in messages if isinstance(message, ToolMessage)}
    complete: list[AnyMessage] = []
    for message in messages:
        complete.append(message)
        for call in message.tool_calls if isinstance(message, AIMessage) else []:
            if call["id"] not in answered:
                complete.append(ToolMessage(_NO_RESULT, tool_call_id=call["id"]))
    return complete
