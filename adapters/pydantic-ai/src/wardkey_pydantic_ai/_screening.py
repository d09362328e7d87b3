"""Passes the texts of what is about to be stored through a pipeline."""

import json
from collections.abc import Iterator
from copy import deepcopy
from typing import Any

from pydantic import BaseModel
from pydantic_ai import ModelMessagesTypeAdapter, ModelRequest, ModelResponse

from ._client import Client
from ._json import exact_json
from ._step import Abort
from ._transcript import Message, flatten_request, rebuild_request
from ._turn import Turn


class _Answer(BaseModel):
    texts: list[str]
    abort: Abort | None = None


class Draft:
    """A private copy of some content, so that what is judged is what is stored."""

    def __init__(self, content: Any) -> None:
        items = content if isinstance(content, list | tuple) else ()
        self._is_history = bool(items) and all(
            isinstance(each, ModelRequest | ModelResponse) for each in items
        )
        self.content: Any = (
            deepcopy(list(items)) if self._is_history else json.loads(exact_json(content, ("content",)))
        )

    def as_json(self) -> Any:
        return (
            ModelMessagesTypeAdapter.dump_python(self.content, mode="json")
            if self._is_history
            else self.content
        )

    def texts(self) -> list[str]:
        if self._is_history:
            return [message["text"] for message in flatten_request([], self.content)]
        return list(_strings(self.content))

    def with_texts(self, texts: list[str]) -> "Draft":
        if not self._is_history:
            return Draft(_replaced(self.content, iter(texts)))
        answer = [Message(id=position, role="user", text=text) for position, text in enumerate(texts)]
        return Draft(rebuild_request([], self.content, answer)[1])


async def screen(client: Client, pipeline: str, turn: Turn, draft: Draft) -> Draft:
    if not (texts := draft.texts()):
        return draft
    names = {field: name for field, name in turn.names().items() if field != "parent_run"}
    answer = await client._run_pipeline(pipeline, "memory", {**names, "texts": texts}, _Answer)
    if answer.abort:
        raise answer.abort.error()
    if len(answer.texts) != len(texts):
        raise client._http.unavailable("its answer lacks some of the texts")
    return draft.with_texts(answer.texts)


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)


def _replaced(value: Any, texts: Iterator[str]) -> Any:
    match value:
        case str():
            return next(texts)
        case list():
            return [_replaced(item, texts) for item in value]
        case dict():
            return {key: _replaced(item, texts) for key, item in value.items()}
        case _:
            return value
