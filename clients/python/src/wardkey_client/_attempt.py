"""One attempt at one call: claim it, run it, report it."""

import asyncio
import logging
import math
import secrets
from collections.abc import Callable, Coroutine, Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field
from hashlib import sha256
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypeVar

import anyio
from pydantic_core import to_jsonable_python

from ._action import Action
from ._blocking import call_host
from ._current import Claim, running_claim
from ._errors import (
    DeniedError,
    EvidenceNotSavedError,
    InexactArgumentsError,
    RequestError,
    ServerUnavailableError,
    WardkeyError,
)
from ._json import exact_json
from ._outcome import Outcome, Refused, Returned, outcome_without_grant

if TYPE_CHECKING:
    from ._session import Session

MAX_RESULT_BYTES = 2**20
MAX_MESSAGE_CHARACTERS = 1000
MIN_REQUEST_INTERVAL = 0.25
RELEASE_TIMEOUT = 1

logger = logging.getLogger("wardkey")

T = TypeVar("T")
OnPending: TypeAlias = Callable[[Action], object]


@dataclass(repr=False)
class Attempt:
    """Runs a tool only on the server's grant. `Session.attempt` describes the fields."""

    session: "Session"
    tool: str
    arguments: Mapping[str, Any]
    execute: Callable[[dict[str, Any]], Any]
    proposal: Mapping[str, Any]
    wait: float
    on_pending: OnPending | None
    declared: str | None
    approved: str | None
    remember: Literal["session"] | None
    definitions: Mapping[str, Mapping[str, Any]]
    record: Callable[[Any], Any] | None
    had_no_effect: Callable[[BaseException], bool] | None
    _token: str = field(default_factory=lambda: secrets.token_hex(16))
    _granted: Action | None = None

    async def make(self) -> Outcome:
        try:
            # Checked first, so that a value that cannot be copied gets the better error.
            exact_json(self.arguments, ("arguments",))
        except InexactArgumentsError as error:
            return Refused(error)
        # From here on nobody else holds the arguments, and what is judged is what runs.
        self.arguments = deepcopy(dict(self.arguments))
        async with self.session.client.connections():
            try:
                action = await self._decision()
            except RequestError as error:
                if error.code != "call_mismatch" or self.declared is None:
                    raise
                return Refused(
                    DeniedError(
                        f"This call of `{self.tool}` is not the declared action {self.declared}. "
                        "Only that tool with exactly those arguments, defaults included, may run."
                    )
                )
            except asyncio.CancelledError:
                if self._granted is not None:
                    await _to_completion(self._report_failure(self._granted, {"effect": "none"}))
                raise
            if self._granted is None:
                return outcome_without_grant(action)
            return Returned(action, await self._run(self._granted))

    async def _decision(self) -> Action:
        """The action once it is granted, or once it is clear that it will not be within the wait."""
        await self.session.flush()
        # A claim that was dropped half-way would leave a person to reconcile a tool that never ran.
        action = await _to_completion(self._claim(self.declared))
        if action.verdict.cause == "undeclared_tool":
            await self.session.client._define_once(self.definitions)
        if action.id == self.approved and action.ask == "end_user":
            await self.session._answer(action, "approve", self.remember)
            action = await _to_completion(self._claim(action.id))
        if action.state == "pending" and self.on_pending is not None:
            await call_host(self.on_pending, action)
        elif action.state == "pending" and self.wait:
            log_waiting(action)
        deadline = anyio.current_time() + self.wait
        try:
            while action.next == "wait" and (asked := anyio.current_time()) < deadline:
                # A held call outlasts a restart of the server.
                with suppress(ServerUnavailableError):
                    action = await self._claim(action.id, wait=deadline - asked)
                if action.next == "wait":
                    await anyio.sleep_until(asked + MIN_REQUEST_INTERVAL)
        except asyncio.CancelledError:
            await _to_completion(self._release(action))
            raise
        return action

    async def _claim(self, action_id: str | None, wait: float = 0) -> Action:
        """Claim the named action, or else propose the call with the claim."""
        call = {"tool": self.tool, "arguments": self.arguments, "claim": self._token}
        if action_id is None:
            action = await self.session.client._propose(**call, **self.proposal)
        else:
            action = await self.session.client._claim(action_id, wait, **call)
        if action.granted and action.state == "claimed":
            self._granted = action
        return action

    async def _release(self, action: Action) -> None:
        """The server may have granted the claim just as this attempt hung up. If not, it refuses this."""
        with suppress(WardkeyError), anyio.move_on_after(RELEASE_TIMEOUT):
            await self._report(action, status="failed", effect="none")

    async def _run(self, action: Action) -> Any:
        outer, claim = running_claim.get(), Claim(action)
        token = running_claim.set(claim)
        try:
            with self.session:
                result = await call_host(self.execute, dict(self.arguments))
                # Recording a generator would drain it, and its body is part of the tool.
                if isinstance(result, Iterator):
                    result = await call_host(list, result)
        except BaseException as error:
            if outer is not None:
                outer.inner_errors.append(error)
            if warning := await _to_completion(self._report_failure(action, self._failure(error, claim))):
                error.add_note(warning)
            raise
        finally:
            running_claim.reset(token)
        await _to_completion(self._report_result(action, result))
        return result

    def _failure(self, error: BaseException, claim: Claim) -> dict[str, Any]:
        result = {"error": type(error).__name__}
        if self.session.client.record_error_messages:
            result["message"] = str(error)[:MAX_MESSAGE_CHARACTERS].encode(errors="replace").decode()
        is_marked = any(error is each for each in claim.errors_without_effect)
        is_own = not any(error is each for each in claim.inner_errors)
        if is_marked or (is_own and self.had_no_effect is not None and self.had_no_effect(error)):
            return {"result": result, "effect": "none"}
        return {"result": result}

    async def _report_result(self, action: Action, result: Any) -> None:
        result_hash, record = _result_record(result, self.record)
        try:
            try:
                await self._report(action, status="returned", **record)
            except RequestError as error:
                if "result" not in record or error.code not in ("invalid_request", "too_large"):
                    raise
                await self._report(action, status="returned", result_hash=result_hash)
        except WardkeyError as error:
            raise EvidenceNotSavedError(
                f"`{action.tool}` ran, but its result (SHA-256 {result_hash}) was not saved. "
                f"Do not run it again: reconcile action {action.id}. {error}",
                action,
                result_hash,
                result,
            ) from error

    async def _report_failure(self, action: Action, details: dict[str, Any]) -> str | None:
        """Return a warning if the report was lost. Raising would hide the tool's own exception."""
        try:
            await self._report(action, status="failed", **details)
        except WardkeyError as error:
            warning = f"The failure of `{action.tool}` was not saved: reconcile action {action.id}. {error}"
            logger.warning(warning)
            return warning
        return None

    async def _report(self, action: Action, **fields: Any) -> None:
        await self.session.client._report(action.id, {"claim": self._token, **fields})


def checked_wait(wait: float) -> float:
    if not 0 <= wait < math.inf:
        raise ValueError("`wait` must be a finite number of seconds, zero or more.")
    return wait


def log_waiting(action: Action) -> None:
    logger.warning("`%s` waits for a reviewer: wardkey review %s --approve", action.tool, action.id)


def _result_record(value: Any, record: Callable[[Any], Any] | None) -> tuple[str, dict[str, Any]]:
    """A result's hash, and the field that reports it: the value if it can be sent, or else that hash.

    A repeated call hands the record to the model, so it is serialized as the model would see it, with
    secrets masked and excluded fields left out.
    """
    try:
        value = to_jsonable_python(record(value) if record else value, bytes_mode="base64")
        text = exact_json(value).encode()
    except Exception:
        # Serializers are the host's code. Whatever they do, the action must be settled.
        digest = sha256(_description(value)).hexdigest()
        return digest, {"result_hash": digest}
    digest = sha256(text).hexdigest()
    return digest, {"result": value} if len(text) <= MAX_RESULT_BYTES else {"result_hash": digest}


def _description(value: Any) -> bytes:
    try:
        return ascii(value).encode()
    except Exception:
        return type(value).__qualname__.encode()


async def _to_completion(work: Coroutine[Any, Any, T]) -> T:
    """Await `work`, and let it finish before a cancellation takes effect. Requests bound their own time."""
    task = asyncio.create_task(work)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        with anyio.CancelScope(shield=True):
            await asyncio.wait([task])
        if not task.cancelled() and (error := task.exception()):
            logger.warning("While the call was being cancelled: %s", error)
        raise
