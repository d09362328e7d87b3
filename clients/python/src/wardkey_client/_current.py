"""The session and the claim within which code is running."""

from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeVar

from ._action import Action
from ._errors import WardkeyError

if TYPE_CHECKING:
    from ._session import Session

ErrorT = TypeVar("ErrorT", bound=BaseException)


@dataclass
class Claim:
    action: Action
    errors_without_effect: list[BaseException] = field(default_factory=list, repr=False)
    """The errors that the tool has passed to `no_effect`."""
    inner_errors: list[BaseException] = field(default_factory=list, repr=False)
    """The errors of guarded calls inside the tool, which say nothing of the tool's own work."""


open_sessions: ContextVar[tuple["Session", ...]] = ContextVar("wardkey_sessions", default=())
running_claim: ContextVar[Claim | None] = ContextVar("wardkey_claim", default=None)


def current_session() -> "Session | None":
    """The session of the innermost `with` block or running tool."""
    sessions = open_sessions.get()
    return sessions[-1] if sessions else None


def claimed_session() -> "Session | None":
    """The session of the guarded tool that is running, if one is. An agent that it runs is a sub-agent."""
    return None if running_claim.get() is None else current_session()


def current_action() -> Action:
    """The action that the running tool executes. Its `id` suits a provider's idempotency key."""
    if (claim := running_claim.get()) is None:
        raise WardkeyError("`current_action()` works only inside a guarded tool.")
    return claim.action


def no_effect(error: ErrorT) -> ErrorT:
    """`raise no_effect(error)` says that the running tool changed nothing, so the call may be made again.

    It returns the error as it is, and does nothing else outside a guarded tool.
    """
    if (claim := running_claim.get()) is not None:
        claim.errors_without_effect.append(error)
    return error
