"""The host's own long-term storage, with a gate before each write and the labels behind each read."""

import json
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

from pydantic import BaseModel
from pydantic_ai import (
    AgentRunResult,
    ModelMessagesTypeAdapter,
    ModelRequest,
    ModelResponse,
    RunContext,
    UserError,
)
from pydantic_ai.result import StreamedRunResult

from wardkey_client import ServerUnavailableError
from wardkey_client.adapter import Readings, call_host, exact_json

from ._call import Call
from ._scope import Options, scope_of
from ._step import Abort
from ._transcript import Message, flatten_request, rebuild_request
from ._turn import Turn, turn_of

Load = Callable[[str], Any]
Save = Callable[[str, Any], object]


class _Screening(BaseModel):
    texts: list[str]
    abort: Abort | None = None


@dataclass(frozen=True)
class Memory:
    """Made by `Guard.memory`. A store is the name of a part of memory, such as `notes:42`.

    Outside a run, pass `end_user` to its methods in place of the guard's function.
    """

    _options: Options
    _load: Load
    _save: Save
    _kind: str
    _pipeline: str | None

    async def read(self, reader: RunContext[Any] | str, store: str, *, end_user: str | None = None) -> Any:
        """Return what `load` finds, once the reader's session has the store's labels.

        `reader` is the run's context, or before a run the `conversation_id` that it will be given.
        """
        turn = self._identified(
            Turn(Readings(reader)) if isinstance(reader, str) else turn_of(reader), end_user
        )
        # A write labels its store before it saves. In this order, none can slip in between the two.
        content = await call_host(self._load, store)
        await turn.session(self._options.client).recall(store)
        return content

    async def write(
        self,
        author: RunContext[Any] | AgentRunResult[Any] | StreamedRunResult[Any, Any],
        store: str,
        content: Any,
        *,
        end_user: str | None = None,
    ) -> None:
        """Call `save` if the server allows it, and give the store the labels of the author's session.

        `author` is the context of the run that produced the content, or after that run its result.
        `content` is a text, JSON data, or a list of the framework's messages.
        """
        if not isinstance(author, RunContext | AgentRunResult | StreamedRunResult):
            raise UserError("A write needs the context or the result of the run that produced its content.")
        if isinstance(author, RunContext):
            ctx, turn = author, turn_of(author)
        else:
            ctx, turn = None, Turn.of_messages(author.all_messages(), self._options.client)
        # Only a tool has a result in which to tell the model.
        tell_model = self._options.tell_model and ctx is not None and ctx.tool_call_id is not None
        options = replace(self._options, end_user=None, tell_model=tell_model)
        scope = scope_of(options, ctx, self._identified(turn, end_user))

        # A private copy, so that what is judged is what is stored.
        items = list(content) if isinstance(content, list | tuple) else []
        is_history = bool(items) and all(isinstance(each, ModelRequest | ModelResponse) for each in items)
        if is_history:
            copy = deepcopy(items)
            texts = await self._screened(turn, [message["text"] for message in flatten_request([], copy)])
            if self._pipeline is not None:
                edits = [Message(id=position, role="user", text=text) for position, text in enumerate(texts)]
                copy = rebuild_request([], copy, edits)[1]
        else:
            copy = json.loads(exact_json(content, ("content",)))
            copy = _replaced(copy, iter(await self._screened(turn, list(_strings(copy)))))

        async def save(_: dict[str, Any]) -> None:
            await call_host(self._save, store, copy)

        shown = ModelMessagesTypeAdapter.dump_python(copy, mode="json") if is_history else copy
        await Call(scope, "memory:write", save).make(
            {"stores": [store], "kind": self._kind, "content": shown}
        )

    async def _screened(self, turn: Turn, texts: list[str]) -> list[str]:
        if self._pipeline is None or not texts:
            return texts
        session, fields = turn.session(self._options.client), {"texts": texts, "parent_run": None}
        answer = await session.run_pipeline(self._pipeline, "memory", fields, _Screening)
        if answer.abort:
            raise answer.abort.error()
        if len(answer.texts) != len(texts):
            raise ServerUnavailableError("Wardkey's answer lacks some of the texts, so nothing was stored.")
        return answer.texts

    def _identified(self, turn: Turn, end_user: str | None) -> Turn:
        if turn.identify(end_user).readings.end_user is not None:
            return turn
        if turn.ctx is None and callable(self._options.end_user):
            raise UserError("Outside a run, the guard's `end_user` function has no context. Pass `end_user`.")
        return turn.identify(self._options.end_user)


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)


def _replaced(value: Any, texts: Iterator[str]) -> Any:
    if isinstance(value, list):
        return [_replaced(item, texts) for item in value]
    if isinstance(value, dict):
        return {key: _replaced(item, texts) for key, item in value.items()}
    return next(texts) if isinstance(value, str) else value
