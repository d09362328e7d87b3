"""One attempt at one call: claim it, run it, report it."""

import asyncio
import inspect
import logging
import secrets
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from typing import Any, TypeVar

import anyio
from pydantic_ai import RunContext, ToolDefinition, ToolFailed

from ._action import Action
from ._approvals import can_defer, defer, report_approval
from ._effect import had_no_effect
from ._errors import (
    AlreadyAttemptedError,
    AwaitingApprovalError,
    DeniedError,
    EvidenceNotSavedError,
    OverBudgetError,
    RefusedError,
    RejectedError,
    RequestError,
    ServerUnavailableError,
    WardkeyError,
)
from ._json import exact_json
from ._records import result_record
from ._scope import Claim, Scope, current, within

MIN_REQUEST_INTERVAL = 0.25
RELEASE_TIMEOUT = 1

logger = logging.getLogger("wardkey")

T = TypeVar("T")
Run = Callable[[dict[str, Any]], Awaitable[Any]]


class Attempt:
    """Runs a tool only on the server's grant. Nothing in the context or the history counts as one."""

    def __init__(
        self,
        scope: Scope,
        tool: str,
        arguments: dict[str, Any],
        call_id: str | None,
        ctx: RunContext[Any] | None = None,
        definition: ToolDefinition | None = None,
    ) -> None:
        """`ctx` and `definition` are those of a model's tool call."""
        self._scope = scope
        self._options = scope.options
        self._client = scope.options.client
        self._call_id = call_id
        self._model = ctx and {"name": ctx.model.model_name, "provider": ctx.model.system}
        self._deferrable = None if scope.nested else ctx
        self._definition = definition
        self._tool = tool
        self._arguments = arguments
        self._token = secrets.token_hex(16)
        self._granted: Action | None = None

    async def execute(self, run: Run) -> Any:
        if claim := self._enclosing_claim():
            return await self._pass_on(claim, run)
        async with self._client._http.connections():
            try:
                # Checked first, so that a value that cannot be copied gets the better error. From here on
                # nobody else holds the arguments, and what is judged is what runs.
                exact_json(self._arguments, ("arguments",))
                self._arguments = deepcopy(self._arguments)
                action = await self._decision()
                if self._granted is None:
                    return _recorded_result(action)
            except RefusedError as refusal:
                # A model that is told would try again, and spend more.
                if self._options.tell_model and not isinstance(refusal, OverBudgetError):
                    raise ToolFailed(str(refusal)) from refusal
                raise
            except asyncio.CancelledError:
                if self._granted is not None:
                    await _to_completion(self._report_failure(self._granted, {"effect": "none"}))
                raise
            return await self._run(self._granted, run)

    def _enclosing_claim(self) -> Claim | None:
        """The claim that a gate further out has won for this very call, as when a wrapper re-lists a tool."""
        outer = current.get()
        if outer is None or outer.call != self._scope.call or (claim := outer.claimed) is None:
            return None
        call = (self._tool, exact_json(self._arguments, ("arguments",)))
        return claim if (claim.action.tool, claim.arguments) == call else None

    async def _pass_on(self, claim: Claim, run: Run) -> Any:
        if claim.passed_on:
            raise AlreadyAttemptedError(
                f"`{self._tool}` (action {claim.action.id}) is not run again. A wrapper must not retry it.",
                claim.action,
            )
        claim.passed_on = True
        with within(replace(self._scope, claimed=replace(claim, passed_on=False))):
            return await run(self._arguments)

    async def _decision(self) -> Action:
        """The action once it is granted, or once it is clear that it will not be."""
        if self._options.action not in (None, self._scope.declared):
            raise DeniedError(
                f"Two guards around `{self._tool}` declare different actions. Declare only one."
            )
        await self._scope.turn.brief(self._client)
        # A claim that was dropped half-way would leave a person to reconcile a tool that never ran.
        action = await _to_completion(self._claim(self._scope.declared))
        if action.verdict.cause == "undeclared_tool" and (tool := self._definition):
            definition = {"description": tool.description or "", "inputSchema": tool.parameters_json_schema}
            await self._client._define_once(self._tool, definition)
        ctx = self._deferrable
        if ctx and await report_approval(ctx, action, self._client, self._scope.turn):
            action = await _to_completion(self._claim(action.id))
        if action.state == "pending":
            await self._announce(action)
        deadline = anyio.current_time() + self._options.wait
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

    async def _announce(self, action: Action) -> None:
        if self._options.on_pending and inspect.isawaitable(notice := self._options.on_pending(action)):
            await notice
        ctx, asks_user = self._deferrable, action.ask == "end_user"
        if ctx and (self._options.defer or (asks_user and can_defer(ctx))):
            defer(ctx, action)
        if self._options.on_pending is None:
            if asks_user:
                logger.warning(
                    "This run cannot ask its end user about `%s`. Add `DeferredToolRequests` to its output "
                    "types, or ask in `on_pending`.",
                    action.tool,
                )
            logger.warning("`%s` waits for a reviewer: wardkey review %s --approve", action.tool, action.id)

    async def _claim(self, action_id: str | None, wait: float = 0) -> Action:
        """Claim the named action, or else propose the call with the claim."""
        call = {"tool": self._tool, "arguments": self._arguments, "claim": self._token}
        try:
            if action_id is not None:
                action = await self._client._claim(action_id, wait, **call)
            else:
                action = await self._client._propose(
                    **call,
                    **self._scope.turn.names(),
                    call_id=self._call_id,
                    authority=self._scope.authority,
                    context=self._scope.context,
                    model=self._model,
                )
        except RequestError as error:
            if error.code != "call_mismatch":
                raise
            raise DeniedError(
                f"This call of `{self._tool}` is not the declared action {action_id}. "
                "Only that tool with exactly those arguments, defaults included, may run."
            ) from error
        if action.granted and action.state == "claimed":
            self._granted = action
        return action

    async def _release(self, action: Action) -> None:
        """The server may have granted the claim just as this attempt hung up. If not, it refuses this."""
        with suppress(WardkeyError), anyio.move_on_after(RELEASE_TIMEOUT):
            await self._client._report(
                action.id, {"claim": self._token, "status": "failed", "effect": "none"}
            )

    async def _run(self, action: Action, run: Run) -> Any:
        claim = Claim(action, exact_json(self._arguments))
        try:
            with within(replace(self._scope, claimed=claim)):
                result = await run(self._arguments)
                # Recording a generator would drain it, and its body is part of the tool.
                result = list(result) if isinstance(result, Iterator) else result
        except BaseException as error:
            # Only the type is recorded, since a message may quote a credential.
            details: dict[str, Any] = {"result": {"error": type(error).__name__}}
            if had_no_effect(error, claim, Attempt._run.__code__):
                details["effect"] = "none"
            if warning := await _to_completion(self._report_failure(action, details)):
                error.add_note(warning)
            raise
        await _to_completion(self._report_result(action, result))
        return result

    async def _report_result(self, action: Action, result: Any) -> None:
        result_hash, record = result_record(result)
        report = {"claim": self._token, "status": "returned"}
        try:
            try:
                await self._client._report(action.id, report | record)
            except RequestError as error:
                if "result" not in record or error.code not in ("invalid_request", "too_large"):
                    raise
                await self._client._report(action.id, report | {"result_hash": result_hash})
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
            await self._client._report(action.id, {"claim": self._token, "status": "failed", **details})
        except WardkeyError as error:
            warning = f"The failure of `{action.tool}` was not saved: reconcile action {action.id}. {error}"
            logger.warning(warning)
            return warning
        return None


def _recorded_result(action: Action) -> Any:
    """The result of an action that was not granted to this attempt, or else the reason why it has none."""
    if action.next == "use_result" and "result" in action.model_fields_set:
        return action.result
    # The server writes the message, which a model may be shown. The type is for the host.
    message = action.message or (
        f"Wardkey: action {action.id} was not granted. Use a server and an adapter of one version."
    )
    match action.state:
        case "pending":
            raise AwaitingApprovalError(message, action)
        case "denied" if action.verdict.cause == "over_budget":
            raise OverBudgetError(message, action)
        case "denied":
            raise DeniedError(message, action)
        case "rejected":
            raise RejectedError(message, action)
        case "claimed" | "returned" | "failed" | "unknown" | "reconciled":
            raise AlreadyAttemptedError(message, action)
        case _:
            raise RefusedError(message, action)


async def _to_completion(work: Coroutine[Any, Any, T]) -> T:
    """Await `work`, and let it finish before a cancellation takes effect. Requests bound their own time."""
    task = asyncio.create_task(work)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        with anyio.CancelScope(shield=True):
            await asyncio.wait([task])
        if not task.cancelled() and (error := task.exception()):
            logger.warning("While the run was being cancelled: %s", error)
        raise
