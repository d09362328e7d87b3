"""What the adapter notes on each response, where a later run finds it, in any process."""

from collections.abc import Sequence
from hashlib import sha256
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_ai import ModelMessage, ModelResponse, RunContext

from ._client import Client

_RUN_KEY = "wardkey_run"
_KEY = "wardkey"


class Mark(BaseModel):
    session: str
    said: list[str]
    """Digests of those of the user's messages that no earlier mark has."""
    gated: list[str]
    """The tools among the response's calls that run only on a claim, which labels the session."""
    keys: list[str]
    """Digests of the keys under which those claims are made. Each key has a session of its own."""


def digest(text: str) -> str:
    return sha256(text.encode(errors="backslashreplace")).hexdigest()[:32]


def key_digest(client: Client, session: str) -> str:
    return digest(" ".join([*client._http.identity, session]))


def put_mark(response: ModelResponse, run: str, mark: Mark) -> None:
    response.metadata = {**(response.metadata or {}), _RUN_KEY: run, _KEY: mark.model_dump()}


def mark_of(message: ModelMessage) -> Mark | None:
    if not isinstance(message, ModelResponse) or _KEY not in (metadata := message.metadata or {}):
        return None
    try:
        return Mark.model_validate(metadata[_KEY])
    except ValidationError:
        return None


def last_run(messages: Sequence[ModelMessage]) -> str | None:
    return next((run for message in reversed(messages) if (run := _run_of(message))), None)


def first_run(ctx: RunContext[Any]) -> str | None:
    """The id of the framework run that began this turn. A resume has a new id, but no prompt."""
    if ctx.prompt is not None:
        return ctx.run_id
    for message in reversed(ctx.messages):
        if not isinstance(message, ModelResponse):
            continue
        earlier = message.run_id != ctx.run_id
        if earlier and not message.tool_calls:
            break
        if run := _run_of(message):
            return run
        if earlier:
            return message.run_id or ctx.run_id
    return ctx.run_id


def _run_of(message: ModelMessage) -> str | None:
    run = (message.metadata or {}).get(_RUN_KEY)
    return run if isinstance(message, ModelResponse) and isinstance(run, str) else None
