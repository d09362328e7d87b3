"""Whether a tool that raised has said that it changed nothing."""

from collections.abc import Iterator
from traceback import walk_tb
from types import CodeType
from typing import TypeVar

from pydantic_ai import ModelRetry

from ._scope import Claim, current

_RELAYING_PACKAGES = ("pydantic_ai", "mcp", "fastmcp")
"""These raise for a timeout, while the tool's thread runs on, and for any error of an MCP server."""

ErrorT = TypeVar("ErrorT", bound=BaseException)


def no_effect(error: ErrorT) -> ErrorT:
    """`raise no_effect(error)` says that the running tool changed nothing, so the call may be made again.

    It returns the error as it is, and does nothing else outside a guarded tool.
    """
    if (scope := current.get()) and scope.claimed:
        scope.claimed.errors_without_effect.append(error)
    return error


def had_no_effect(error: BaseException, claim: Claim, runner: CodeType) -> bool:
    """`runner` is the function that runs each claimed tool, and that has caught the error."""
    if any(error is marked for marked in claim.errors_without_effect):
        return True
    if not isinstance(error, ModelRetry):
        return False
    # A tool that lets another guarded tool's `ModelRetry` through has said nothing of its own work.
    if sum(frame.f_code is runner for frame, _ in walk_tb(error.__traceback__)) > 1:
        return False
    return not any(_raising_package(link) in _RELAYING_PACKAGES for link in _chain(error))


def _raising_package(error: BaseException) -> str:
    modules = [frame.f_globals.get("__name__", "") for frame, _ in walk_tb(error.__traceback__)]
    return str(modules[-1]).partition(".")[0] if modules else ""


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    """The error and those that led to it, also where `from None` hides them."""
    seen: set[int] = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__
