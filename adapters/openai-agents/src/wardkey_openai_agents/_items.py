"""Reads the SDK's input items: who said what, and what the model has read."""

from collections.abc import Sequence
from typing import Any

from agents import get_conversation_history_wrappers

from wardkey_client import Session


def new_words(prompt: str | list[Any]) -> list[str]:
    """The user's messages at the end of the input. In a history, that role may hold a model's text."""
    if isinstance(prompt, str):
        return [prompt]
    words: list[str] = []
    for item in reversed(prompt):
        if item.get("role") != "user":
            break
        words = [part["text"] for part in _parts(item) if "text" in part] + words
    return words


def note_history(session: Session, items: Sequence[Any]) -> None:
    for item in items:
        kind = item.get("type") or ""
        if kind == "function_call" and not item["name"].startswith("transfer_to_"):
            session.note_history(".".join(filter(None, [item.get("namespace"), item["name"]])))
        elif kind.endswith("_call") and kind not in ("function_call", "tool_search_call"):
            session.note_untrusted(f"The result of an unguarded {kind}")
        elif item.get("role") == "assistant" and _is_nested_history(item):
            # It hides its calls in a text. No policy declares this name, so it counts as untrusted.
            session.note_history("nested_handoff_history")


def note_attachments(session: Session, items: Sequence[Any]) -> None:
    if any("text" not in part for item in items if item.get("role") == "user" for part in _parts(item)):
        session.note_attachment()


def with_late_calls_moved(items: Sequence[Any]) -> list[Any]:
    """Moves each resumed call up to its result.

    A session stores that result after the turns that came meanwhile, which providers refuse. Moving the
    result back instead would leave the model with an earlier answer of its own to reply to.
    """
    ordered: list[Any] = []
    for item in items:
        if item.get("type") == "function_call_output":
            start, end = _paused_reply(ordered, item["call_id"])
            ordered[start:] = ordered[end:] + ordered[start:end]
        ordered.append(item)
    return ordered


def _paused_reply(items: Sequence[Any], call_id: str) -> tuple[int, int]:
    """Where the reply with this call starts and where its turn ends, if another turn has followed."""
    end = None
    for start in reversed(range(len(items))):
        if items[start].get("role") == "user":
            end = start
        elif items[start].get("type") == "function_call" and items[start]["call_id"] == call_id:
            break
    else:
        end = None
    if end is None:
        return len(items), len(items)
    while start > 0 and _is_models(items[start - 1]):
        start -= 1
    return start, end


def _is_models(item: Any) -> bool:
    return item.get("role") in (None, "assistant") and item.get("type") != "function_call_output"


def _is_nested_history(message: Any) -> bool:
    start, _ = get_conversation_history_wrappers()
    return any(start in part.get("text", "") for part in _parts(message))


def _parts(message: Any) -> list[Any]:
    content = message.get("content") or []
    return [{"text": content}] if isinstance(content, str) else list(content)
