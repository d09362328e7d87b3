"""Where one run of the framework stands: its session, its turn, and the run whose tool started it."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from typing import Any, TypeAlias, TypeVar

from pydantic_ai import ModelMessage, ModelResponse, RunContext, UserError
from pydantic_ai._run_context import get_current_run_context

from ._client import Client
from ._errors import WardkeyError
from ._marks import Mark, digest, first_run, key_digest, last_run, mark_of, put_mark
from ._readings import Reading, earlier_results, readings_in
from ._session import Session
from ._words import Prompt, marked_words, own_words

EndUser: TypeAlias = str | Callable[[RunContext[Any]], str | None]
T = TypeVar("T")

running: ContextVar[Mapping[str | None, "Turn"]] = ContextVar("wardkey_running")
"""By the framework's id of each run. It reaches into the host's own block around a stream."""
enclosing: ContextVar["Turn | None"] = ContextVar("wardkey_enclosing", default=None)
"""The turn whose tool or output function is running."""


class Turn:
    def __init__(self, session: Session, parent: "Turn | None" = None, run: str | None = None) -> None:
        self.session = session
        self.parent = parent
        self.is_delegated = parent is not None
        self.ctx: RunContext[Any] | None = None
        self.is_guarded = False
        self.charged_by: Client | None = None
        """The client whose pipeline has charged the latest response to the budget."""
        self.reached_gate: set[str | None] = set()
        """The ids of the tool calls that no hook or wrapper has answered before the gate."""
        self._keys: set[str] = set()
        self._run = run
        self._said: list[str] = []

    @classmethod
    def of_run(cls, ctx: RunContext[Any]) -> "Turn":
        if ctx.conversation_id is None or ctx.run_id is None:
            raise WardkeyError("A guarded tool can be called only within an agent run.")
        history, prompt = _opening(ctx)
        outer = get_current_run_context()
        if (parent := enclosing.get()) is not None:
            turn = cls(parent.session, parent)
        elif outer is not None and outer.run_id != ctx.run_id and outer.tool_name is not None:
            turn = cls(Session(ctx.conversation_id, []))
            turn.is_delegated = True
            turn.session.note([Reading("untrusted", "A task from an agent that is not guarded")])
        else:
            turn = cls(Session(ctx.conversation_id, own_words(history, prompt)))
            known = marked_words(history)
            turn._said = [said for said in map(digest, turn.session.words) if said not in known]
        turn.ctx = ctx
        # Now, since a history processor may put a summary in their place.
        turn._note_history(history)
        return turn

    @classmethod
    def of_messages(cls, messages: Sequence[ModelMessage], client: Client) -> "Turn":
        """That of a run that is over."""
        responses = [message for message in messages if isinstance(message, ModelResponse)]
        mark, run = mark_of(responses[-1]) if responses else None, last_run(responses)
        if mark is None or run is None or key_digest(client, mark.session) not in mark.keys:
            raise UserError(
                "This result's labels are unknown, so nothing was stored. It must be that of a finished run "
                "with a `Guard` or a `Gateway`, under the same key as the memory's guard."
            )
        turn = cls(Session(mark.session, own_words(messages, None)), run=run)
        turn._note_history(messages)
        return turn

    @cached_property
    def run(self) -> str:
        """Not asked before the run's first node, which may find a prompt in the history."""
        if self.parent is not None:
            return self.parent.run
        return self._run or (self.ctx and first_run(self.ctx)) or self.session.name

    def names(self) -> dict[str, str]:
        """How a request says where it belongs. A sub-agent is part of its parent's run."""
        names = {"session": self.session.name, "run": self.run}
        if self.is_delegated:
            names["parent_run"] = self.run
        if self.session.end_user is not None:
            names["end_user"] = self.session.end_user
        return names

    def identify(self, end_user: EndUser | None) -> "Turn":
        if end_user is not None:
            name = end_user if isinstance(end_user, str) else self.ctx and end_user(self.ctx)
            if not isinstance(name, str) or not name:
                raise UserError(
                    "`end_user` found nobody, so nothing was done. It must give a name as a string."
                )
            self.session.belongs_to(name)
        return self

    def mark(self, response: ModelResponse, gated: Iterable[str]) -> None:
        earlier = mark_of(response)
        mark = Mark(
            session=self.session.name,
            said=sorted({*self._said, *(earlier.said if earlier else ())}),
            gated=sorted(
                {*gated, *(earlier.gated if earlier and earlier.session == self.session.name else ())}
            ),
            keys=sorted(self._keys),
        )
        put_mark(response, self.run, mark)

    def claims_under(self, client: Client) -> None:
        self._keys.add(key_digest(client, self.session.name))
        # A sub-agent's key joins only when it is used, since another key costs the session its trust.
        if self.parent is None:
            self.session.join(client, is_guest=False)

    def observe(self) -> None:
        if self.ctx is not None:
            self.session.note(readings_in(self.ctx.messages, self.session.name))
        if self.parent is not None:
            self.parent.observe()

    async def brief(self, client: Client, *, with_words: bool = True) -> None:
        """Tell the server what it needs to judge a call under this key."""
        self.observe()
        side = self.session.join(client, is_guest=self.parent is not None)
        await self.session.tell(side, self.run if with_words else None)

    async def recall(self, client: Client, store: str) -> None:
        await self.session.recall(self.session.join(client, is_guest=self.parent is not None), store)

    def _note_history(self, history: Sequence[ModelMessage]) -> None:
        self.session.note([*earlier_results(history), *readings_in(history, self.session.name)])


def known_turn(ctx: RunContext[Any]) -> Turn | None:
    for turn in (running.get({}).get(ctx.run_id), enclosing.get()):
        if turn is not None and turn.ctx is not None and turn.ctx.run_id == ctx.run_id:
            turn.ctx = ctx
            return turn
    return None


def turn_of(ctx: RunContext[Any]) -> Turn:
    return known_turn(ctx) or Turn.of_run(ctx)


def checked_end_user(end_user: EndUser | None) -> EndUser | None:
    if end_user is None or callable(end_user) or (isinstance(end_user, str) and end_user):
        return end_user
    raise ValueError("`end_user` must be a name, or a function from the run context to one.")


@contextmanager
def setting(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def _opening(ctx: RunContext[Any]) -> tuple[Sequence[ModelMessage], Prompt | None]:
    """The history and the prompt that the run began with. Later, `ctx.prompt` may be a tool's text."""
    for index, message in enumerate(ctx.messages):
        if message.run_id == ctx.run_id:
            return ctx.messages[: index + 1], None
    return ctx.messages, ctx.prompt if ctx.run_step == 0 else None
