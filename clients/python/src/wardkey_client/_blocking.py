"""Lets blocking code use the async client.

Requests run on one background event loop. The host's own functions run in the thread that called, so that its
locks, thread-local connections and event loop work as they would without Wardkey.
"""

import asyncio
import contextvars
import functools
import inspect
import os
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, Concatenate, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

_Jobs = SimpleQueue[Callable[[], object] | None]
_Ending = tuple[Any, BaseException | None]
"""A result or an error. An event loop would stop on a `KeyboardInterrupt`, so errors cross as values."""

_caller: contextvars.ContextVar[_Jobs | None] = contextvars.ContextVar("wardkey_caller", default=None)


def blocking(
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Any, P], T]:
    """Makes the blocking form of a method, for an object whose `_async` has that method."""

    @functools.wraps(method)
    def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return run_blocking(method(self._async, *args, **kwargs))

    return call


def run_blocking(work: Coroutine[Any, Any, T]) -> T:
    jobs = _Jobs()
    ending: Future[_Ending] = Future()
    tasks: list[asyncio.Task[None]] = []

    async def finish() -> None:
        _caller.set(jobs)
        try:
            ending.set_result((await work, None))
        except BaseException as error:
            ending.set_result((None, error))
        jobs.put(None)

    loop = _background_loop(os.getpid())
    loop.call_soon_threadsafe(lambda: tasks.append(loop.create_task(finish())))
    try:
        while job := jobs.get():
            job()
    except BaseException:
        # After Ctrl-C, the work must still give back a claim that it has won.
        loop.call_soon_threadsafe(lambda: loop.call_soon(tasks[0].cancel))
        ending.result()
        raise
    result: T = _unwrapped(ending.result())
    return result


async def call_host(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls one of the host's functions, which may be async unless the caller blocks."""
    if (jobs := _caller.get()) is None:
        result = function(*arguments)
        return await result if inspect.isawaitable(result) else result
    ending: Future[_Ending] = Future()

    def job() -> None:
        if not ending.set_running_or_notify_cancel():
            return
        _caller.set(None)
        try:
            if inspect.iscoroutine(result := function(*arguments)):
                result.close()
                raise TypeError("A blocking session cannot run an async function. Use the async session.")
            ending.set_result((result, None))
        except BaseException as error:
            ending.set_result((None, error))

    jobs.put(functools.partial(contextvars.copy_context().run, job))
    return _unwrapped(await asyncio.wrap_future(ending))


def _unwrapped(ending: _Ending) -> Any:
    result, error = ending
    if error is not None:
        raise error
    return result


@functools.cache
def _background_loop(process: int) -> asyncio.AbstractEventLoop:
    """One for each process, since a forked child has no copy of the thread."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="wardkey", daemon=True).start()
    return loop
