"""Reads a graph's messages: who said what, and what the model has read."""

from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, HumanMessage, ToolMessage

from wardkey_client import Session


def messages_of(state: Any) -> list[BaseMessage]:
    if isinstance(state, Mapping):
        state = state.get("messages", [])
    elif not isinstance(state, list):
        state = getattr(state, "messages", [])
    return [message for message in state if isinstance(message, BaseMessage)]


def new_words(messages: Sequence[BaseMessage]) -> list[str]:
    """The user's messages at the end. A summary, like all that middleware writes, has an `lc_source`."""
    words: list[str] = []
    for message in reversed(messages):
        if not isinstance(message, HumanMessage):
            break
        if "lc_source" not in message.additional_kwargs:
            words.insert(0, str(message.text))
    return words


def note_history(session: Session, messages: Sequence[BaseMessage]) -> None:
    session.note_history(*(each.name or "unnamed" for each in messages if isinstance(each, ToolMessage)))
    note_provider_tools(session, messages)


def note_provider_tools(session: Session, messages: Sequence[BaseMessage]) -> bool:
    """Notes a tool that the provider ran, or a source that it cited, and says whether there was one."""
    blocks = [block for each in messages if isinstance(each, AIMessage) for block in each.content_blocks]
    if not any(block["type"].startswith("server_tool") or block.get("annotations") for block in blocks):
        return False
    session.note_untrusted("The result of a tool that the provider ran")
    return True


def with_every_result(messages: Sequence[AnyMessage]) -> list[AnyMessage]:
    """A new turn leaves a paused call without its result, and providers refuse such a history."""
    answered = {message.tool_call_id for message in messages if isinstance(message, ToolMessage)}
    complete: list[AnyMessage] = []
    for message in messages:
        complete.append(message)
        for call in message.tool_calls if isinstance(message, AIMessage) else []:
            if call["id"] not in answered:
                complete.append(ToolMessage("This call has no result yet.", tool_call_id=call["id"]))
    return complete
