"""Where a call stands: its guard's options, and what it inherits from the guarded call around it."""

from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from pydantic_ai import RunContext, UserError

from wardkey_client import Action, Client

from ._approvals import Delegation
from ._turn import EndUser, Turn, enclosing, setting

Facts: TypeAlias = Mapping[str, Any] | Callable[[RunContext[Any]], Mapping[str, Any]]
OnPending: TypeAlias = Callable[[Action], Awaitable[object] | None]


@dataclass(frozen=True)
class Options:
    """The arguments of a `Guard`."""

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


@dataclass
class Claim:
    action: Action
    arguments: str = field(repr=False)
    delegation: Delegation | None
    """Present if the tool's sub-agents may suspend it."""
    passed_on: bool = False
    """Whether a gate further in has let the call through on this claim, which it may do once."""


@dataclass(frozen=True)
class Scope:
    options: Options
    turn: Turn
    declared: str | None
    authority: Mapping[str, Any] | None
    context: Mapping[str, Any] | None
    nested: bool
    """Inside a sub-agent or a claimed tool, where the framework's own approval reaches nobody."""
    call: tuple[str | None, str | None]
    """The framework's ids of the run and the tool call."""
    called_as: Mapping[str, str] = field(default_factory=dict)
    """The name that the model called, by the name that the tool has in its own toolset."""
    claimed: Claim | None = None


current: ContextVar[Scope | None] = ContextVar("wardkey_scope", default=None)


def scope_of(options: Options, ctx: RunContext[Any] | None, turn: Turn) -> Scope:
    turn.identify(options.end_user)
    outer, call = current.get(), (ctx.run_id, ctx.tool_call_id) if ctx else (None, None)
    authority, context = _resolved(options.authority, ctx), _resolved(options.context, ctx)
    if outer is None or ctx is None:
        return Scope(options, turn, options.action, authority, context, turn.parent is not None, call)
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


def _resolved(facts: Facts | None, ctx: RunContext[Any] | None) -> Mapping[str, Any] | None:
    if not callable(facts):
        return facts
    if ctx is None:
        return None
    # Taking `None` for "no facts" would give a sub-agent its parent's authority.
    if not isinstance(resolved := facts(ctx), Mapping):
        raise UserError("A guard's `authority` or `context` function must return a mapping. Use {} for none.")
    return resolved
