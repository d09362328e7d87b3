"""Where one run of the framework stands: its session, its turn, and the run whose tool started it."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from pydantic_ai import ModelMessage, ModelResponse, RunContext, UserError

from wardkey_client import Client, Session, WardkeyError
from wardkey_client.adapter import Reading, Readings, digest, key_digest

from ._events import OnEvent
from ._framework import current_run
from ._readings import MARK_KEY, RUN_KEY, Mark, attachments_in, mark_of, readings_in, run_of
from ._words import Prompt, marked_words, own_words

if TYPE_CHECKING:
    from ._subagents import Subagent

EndUser: TypeAlias = str | Callable[[RunContext[Any]], str | None]
T = TypeVar("T")

running: ContextVar[Mapping[str | None, "Turn"]] = ContextVar("wardkey_running")
"""By the framework's id of each run. It reaches into the host's own block around a stream."""
enclosing: ContextVar["Turn | None"] = ContextVar("wardkey_enclosing", default=None)
"""The turn whose tool or output function is running."""


@dataclass(eq=False, repr=False)
class Turn:
    readings: Readings
    ctx: RunContext[Any] | None = None
    parent: "Turn | None" = None
    is_delegated: bool = False
    is_guarded: bool = False
    subagent: "Subagent | None" = None
    gateway: str | None = None
    """The address of this run's `Gateway`, or of the one that it inherits. So is `on_event`."""
    on_event: OnEvent | None = None
    held_message: str | None = None
    """The server's words on the held calls of earlier turns."""
    charged_by: Client | None = None
    """The client whose pipeline has charged the latest response to the budget."""
    ungated: dict[str | None, str] = field(default_factory=dict)
    """The tools of the calls, by id, that have begun and not come to the gate."""
    _keys: set[str] = field(default_factory=set)
    _said: list[str] = field(default_factory=list)

    @classmethod
    def of_run(cls, ctx: RunContext[Any]) -> "Turn":
        if ctx.conversation_id is None or ctx.run_id is None:
            raise WardkeyError("A guarded tool can be called only within an agent run.")
        history, prompt = _opening(ctx)
        if (parent := enclosing.get()) is not None:
            turn = cls(parent.readings, ctx, parent, True, gateway=parent.gateway, on_event=parent.on_event)
        elif doubt := _doubt_about_prompt(ctx):
            turn = cls(Readings(ctx.conversation_id), ctx, is_delegated=True)
            turn.readings.note([Reading("untrusted", doubt)])
        else:
            turn = cls(Readings(ctx.conversation_id), ctx)
            turn.readings.words, known = own_words(history, prompt), marked_words(history)
            turn._said = [said for said in map(digest, turn.readings.words) if said not in known]
        # Now, since a history processor may put a summary in their place.
        turn.readings.note(readings_in(history, turn.readings.session, is_earlier=True))
        turn.readings.note(attachments_in(prompt or ""))
        return turn

    @classmethod
    def of_messages(cls, messages: Sequence[ModelMessage], client: Client) -> "Turn":
        """The turn of a run that is over."""
        last = latest_response(messages)
        mark, run = (mark_of(last), run_of(last)) if last else (None, None)
        if mark is None or run is None or key_digest(client, mark.session) not in mark.keys:
            raise UserError(
                "This result's labels are unknown, so nothing was stored. It must be that of a finished run "
                "with a `Guard` or a `Gateway`, under the same key as the memory's guard."
            )
        turn = cls(Readings(mark.session))
        turn.run, turn.readings.words = run, own_words(messages, None)
        turn.readings.note(readings_in(messages, mark.session, is_earlier=True))
        return turn

    @cached_property
    def run(self) -> str:
        """Not asked before the run's first node, which may find a prompt in the history."""
        if self.parent is not None:
            return self.parent.run
        return (self.ctx and _first_run(self.ctx)) or self.readings.session

    def session(self, client: Client) -> Session:
        """This turn under one key, with a note of all that its models have read so far."""
        self.observe()
        return Session(client, self.readings, run=self.run, is_subagent=self.is_delegated)

    def observe(self) -> None:
        if self.ctx is not None:
            self.readings.note(readings_in(self.ctx.messages, self.readings.session, is_earlier=False))
        if self.parent is not None:
            self.parent.observe()

    def identify(self, end_user: EndUser | None) -> "Turn":
        if end_user is not None:
            name = end_user if isinstance(end_user, str) else self.ctx and end_user(self.ctx)
            if not isinstance(name, str) or not name:
                raise UserError(
                    "`end_user` found nobody, so nothing was done. It must give a name as a string."
                )
            if self.readings.end_user not in (None, name):
                raise UserError("This run names two different end users. Give `end_user` in one place.")
            self.readings.end_user = name
        return self

    def claims_under(self, client: Client) -> None:
        self._keys.add(key_digest(client, self.readings.session))
        # A sub-agent's key joins only when it is used, since another key costs the session its trust.
        if self.parent is None:
            self.readings.join(client, is_guest=False)

    def mark(self, response: ModelResponse, gated: Iterable[str]) -> None:
        earlier, session = mark_of(response), self.readings.session
        mark = Mark(
            session=session,
            said=sorted({*self._said, *(earlier.said if earlier else ())}),
            gated=sorted({*gated, *(earlier.gated if earlier and earlier.session == session else ())}),
            keys=sorted(self._keys),
        )
        response.metadata = {**(response.metadata or {}), RUN_KEY: self.run, MARK_KEY: mark.model_dump()}


def known_turn(ctx: RunContext[Any]) -> Turn | None:
    for turn in (running.get({}).get(ctx.run_id), enclosing.get()):
        if turn is not None and turn.ctx is not None and turn.ctx.run_id == ctx.run_id:
            turn.ctx = ctx
            return turn
    return None


def turn_of(ctx: RunContext[Any]) -> Turn:
    return known_turn(ctx) or Turn.of_run(ctx)


def latest_response(messages: Sequence[ModelMessage]) -> ModelResponse | None:
    return next((message for message in reversed(messages) if isinstance(message, ModelResponse)), None)


@contextmanager
def setting(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def _doubt_about_prompt(ctx: RunContext[Any]) -> str | None:
    """Why a model may have written the prompt of a run that no guarded call started."""
    if current_run is None:
        return "A prompt whose author this version of Pydantic AI does not show"
    outer = current_run()
    if outer is None or outer.run_id == ctx.run_id or outer.run_id in running.get({}):
        return None
    return "A task from an agent that is not guarded"


def _first_run(ctx: RunContext[Any]) -> str | None:
    """The id of the framework run that began this turn. A resume has a new id, but no prompt."""
    if ctx.prompt is not None:
        return ctx.run_id
    for message in reversed(ctx.messages):
        if not isinstance(message, ModelResponse):
            continue
        is_earlier = message.run_id != ctx.run_id
        if is_earlier and not message.tool_calls:
            break
        if run := run_of(message):
            return run
        if is_earlier:
            return message.run_id or ctx.run_id
    return ctx.run_id


def _opening(ctx: RunContext[Any]) -> tuple[Sequence[ModelMessage], Prompt | None]:
    """The history and the prompt that the run began with. Later, `ctx.prompt` may be a tool's text."""
    for index, message in enumerate(ctx.messages):
        if message.run_id == ctx.run_id:
            return ctx.messages[: index + 1], None
    return ctx.messages, ctx.prompt if ctx.run_step == 0 else None
