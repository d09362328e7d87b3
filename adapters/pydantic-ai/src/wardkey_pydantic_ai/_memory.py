"""The host's own long-term storage, with a gate before each write and the labels behind each read."""

import inspect
import secrets
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from pydantic_ai import AgentRunResult, RunContext, UserError
from pydantic_ai.result import StreamedRunResult

from ._attempt import Attempt
from ._scope import Options, Scope, scope_of
from ._screening import Draft, screen
from ._session import Session
from ._turn import Turn, turn_of

MEMORY_TOOL = "memory:write"

Load = Callable[[str], Any]
Save = Callable[[str, Any], object]


class Memory:
    """Made by `Guard.memory`. A store is the name of a part of memory, such as `notes:42`."""

    def __init__(self, options: Options, load: Load, save: Save, kind: str, pipeline: str | None) -> None:
        self._options = options
        self._load = load
        self._save = save
        self._kind = kind
        self._pipeline = pipeline

    async def read(self, reader: RunContext[Any] | str, store: str, *, end_user: str | None = None) -> Any:
        """Return what `load` finds, once the reader's session has the store's labels.

        Args:
            reader: The run's context, or before a run the `conversation_id` that it will be given.
            store: Passed to `load`.
            end_user: Outside a run, in place of the guard's function.
        """
        turn = self._identified(
            Turn(Session(reader, [])) if isinstance(reader, str) else turn_of(reader), end_user
        )
        # A write labels its store before it saves. In this order, none can slip in between the two.
        content = await _called(self._load, store)
        await turn.recall(self._options.client, store)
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

        Args:
            author: The context of the run that produced the content, or after that run its result.
            store: Passed to `save`.
            content: A text, JSON data, or a list of the framework's messages.
            end_user: Outside a run, in place of the guard's function.
        """
        scope = self._scope(author, end_user)
        draft = Draft(content)
        if self._pipeline is not None:
            draft = await screen(self._options.client, self._pipeline, scope.turn, draft)

        async def save(_: dict[str, Any]) -> None:
            await _called(self._save, store, draft.content)

        arguments = {"stores": [store], "kind": self._kind, "content": draft.as_json()}
        # With a call id, a request sent twice finds the same action.
        await Attempt(scope, MEMORY_TOOL, arguments, f"memory-{secrets.token_hex(16)}").execute(save)

    def _scope(self, author: object, end_user: str | None) -> Scope:
        options = replace(self._options, defer=False, end_user=None)
        if isinstance(author, RunContext):
            turn = self._identified(turn_of(author), end_user)
            # Only a tool has a result in which to tell the model.
            options = replace(options, tell_model=options.tell_model and author.tool_call_id is not None)
            return scope_of(options, author, turn)
        if not isinstance(author, AgentRunResult | StreamedRunResult):
            raise UserError("A write needs the context or the result of the run that produced its content.")
        return Scope(
            replace(options, tell_model=False),
            self._identified(Turn.of_messages(author.all_messages(), options.client), end_user),
            declared=options.action,
            authority=None if callable(options.authority) else options.authority,
            context=None if callable(options.context) else options.context,
            nested=True,
            call=(None, None),
        )

    def _identified(self, turn: Turn, end_user: str | None) -> Turn:
        turn.identify(end_user)
        if turn.session.end_user is not None:
            return turn
        if turn.ctx is None and callable(self._options.end_user):
            raise UserError("Outside a run, the guard's `end_user` function has no context. Pass `end_user`.")
        return turn.identify(self._options.end_user)


async def _called(function: Callable[..., Any], *arguments: Any) -> Any:
    result = function(*arguments)
    return await result if inspect.isawaitable(result) else result
