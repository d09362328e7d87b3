"""Where a call stands: its session and run, and what it inherits from the guarded call around it."""

from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from pydantic_ai import RunContext, UserError
from pydantic_ai.capabilities import AbstractCapability

from ._action import Action
from ._client import Client
from ._errors import WardkeyError
from ._turn import EndUser, Turn, enclosing, setting

Facts: TypeAlias = Mapping[str, Any] | Callable[[RunContext[Any]], Mapping[str, Any]]
OnPending: TypeAlias = Callable[[Action], Awaitable[object] | None]


@dataclass(frozen=True)
class Options:
    """The arguments of a `Guard`, and how it makes the guard that a sub-agent inherits."""

    client: Client
    defer: bool
    wait: float
    tell_model: bool
    on_pending: OnPending | None
    action: str | None
    authority: Facts | None
    context: Facts | None
    end_user: EndUser | None
    mcp_gateway: tuple[str, ...]
    subagent_guard: Callable[["Scope"], AbstractCapability[Any]]


@dataclass
class Claim:
    action: Action
    arguments: str = field(repr=False)
    passed_on: bool = False
    """Whether a gate further in has let the call through on this claim, which it may do once."""
    errors_without_effect: list[BaseException] = field(default_factory=list, repr=False)
    """Those that the tool has passed to `no_effect`."""


@dataclass(frozen=True)
class Scope:
    options: Options
    turn: Turn
    declared: str | None
    authority: Mapping[str, Any] | None
    context: Mapping[str, Any] | None
    nested: bool
    """Inside a sub-agent or a claimed tool. Neither can suspend, since a claimed tool is never re-entered."""
    call: tuple[str | None, str | None]
    """The framework's ids of the run and the tool call."""
    called_as: Mapping[str, str] = field(default_factory=dict)
    """The name that the model called, by the name that the tool has in its own toolset."""
    claimed: Claim | None = None


current: ContextVar[Scope | None] = ContextVar("wardkey_scope", default=None)


def current_action() -> Action:
    """The action that the running tool executes. Its `id` suits a provider's idempotency key."""
    scope = current.get()
    if scope is None or scope.claimed is None:
        raise WardkeyError("`current_action()` works only inside a guarded tool.")
    return scope.claimed.action


def scope_of(options: Options, ctx: RunContext[Any], turn: Turn) -> Scope:
    turn.identify(options.end_user)
    outer = current.get()
    call = (ctx.run_id, ctx.tool_call_id)
    authority, context = _resolved(options.authority, ctx), _resolved(options.context, ctx)
    if outer is None:
        return Scope(
            options,
            turn,
            declared=options.action,
            authority=authority,
            context=context,
            nested=turn.parent is not None,
            call=call,
        )
    return Scope(
        options,
        turn,
        declared=outer.declared or options.action,
        authority=outer.authority if authority is None else authority,
        context=outer.context if context is None else context,
        nested=outer.nested or outer.claimed is not None or outer.call != call,
        call=call,
    )


@contextmanager
def within(scope: Scope) -> Iterator[None]:
    with setting(current, scope), setting(enclosing, scope.turn):
        yield


def _resolved(facts: Facts | None, ctx: RunContext[Any]) -> Mapping[str, Any] | None:
    if not callable(facts):
        return facts
    # Taking `None` for "no facts" would give a sub-agent its parent's authority.
    if not isinstance(resolved := facts(ctx), Mapping):
        raise UserError("A guard's `authority` or `context` function must return a mapping. Use {} for none.")
    return resolved
