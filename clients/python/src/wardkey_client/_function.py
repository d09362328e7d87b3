"""The decorator that guards a plain function."""

import functools
import inspect
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, TypeVar, cast, overload

from ._attempt import OnPending, checked_wait
from ._blocking import run_blocking
from ._current import current_session
from ._errors import WardkeyError

DEFAULT_WAIT = 300

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])


@overload
def guard(
    function: FunctionT, /, *, name: str | None = ..., wait: float = ..., on_pending: OnPending | None = ...
) -> FunctionT: ...
@overload
def guard(
    *, name: str | None = ..., wait: float = ..., on_pending: OnPending | None = ...
) -> Callable[[FunctionT], FunctionT]: ...
def guard(
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    wait: float = DEFAULT_WAIT,
    on_pending: OnPending | None = None,
) -> Callable[..., Any]:
    """Run a function, blocking or async, only on the server's grant. Call it within `with session:`.

    The policy sees the arguments by name, with their defaults. A call that does not run raises a
    `WardkeyError`. A write that repeats the one before it returns the recorded result, as JSON data.

    Args:
        name: The tool's name in the policy; the function's by default.
        wait: Seconds to wait in place for a review.
        on_pending: Called with the action if it is held, before the wait.
    """
    checked_wait(wait)
    if function is None:
        return functools.partial(guard, name=name, wait=wait, on_pending=on_pending)
    if inspect.isasyncgenfunction(function):
        raise TypeError("An async generator runs after its call has ended, so it cannot be guarded.")
    signature, tool = inspect.signature(function), name or function.__name__

    def execute(arguments: dict[str, Any]) -> Any:
        call = inspect.BoundArguments(signature, cast(OrderedDict[str, Any], arguments))
        return function(*call.args, **call.kwargs)

    async def guarded(*args: Any, **kwargs: Any) -> Any:
        if (session := current_session()) is None:
            raise WardkeyError(f"`{tool}` was not run. Call it within `with client.session(ID):`.")
        call = signature.bind(*args, **kwargs)
        call.apply_defaults()
        outcome = await session.attempt(tool, call.arguments, execute, wait=wait, on_pending=on_pending)
        return outcome.unwrap()

    def guarded_blocking(*args: Any, **kwargs: Any) -> Any:
        return run_blocking(guarded(*args, **kwargs))

    return functools.wraps(function)(guarded if inspect.iscoroutinefunction(function) else guarded_blocking)
