"""One call at the gate: the client's attempt, and what its outcome means to the framework."""

import json
import logging
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import replace
from traceback import walk_tb
from typing import Any, NoReturn

from pydantic_ai import (
    ApprovalRequired,
    ModelRetry,
    RunContext,
    ToolFailed,
    ToolReturn,
    UserError,
)

from wardkey_client import (
    Action,
    AlreadyAttemptedError,
    DeniedError,
    Outcome,
    OverBudgetError,
    Refused,
    Returned,
    current_action,
)
from wardkey_client.adapter import call_host, exact_json, key_digest, log_waiting

from ._approvals import HELD_KEY, Delegation, answer_in, notes_in, question_about, set_note
from ._framework import can_defer
from ._scope import Claim, Scope, current, within
from ._subagents import SuspendedError

_RELAYING_PACKAGES = ("pydantic_ai", "mcp", "fastmcp")
"""These raise `ModelRetry` for a timeout, while the tool's thread runs on, and for an MCP server's error."""

logger = logging.getLogger("wardkey")

Run = Callable[[dict[str, Any]], Awaitable[Any]]


class Call:
    """Nothing in the context or the history counts as a grant. Only a model's tool call has a `ctx`."""

    def __init__(self, scope: Scope, tool: str, run: Run, ctx: RunContext[Any] | None = None) -> None:
        self._scope = scope
        self._options = options = scope.options
        self._tool = tool
        self._run = run
        self._ctx = ctx
        self._note = notes_in(ctx.messages).get(ctx.tool_call_id, {}) if ctx else {}
        # With a call id, a request sent twice finds the same action. A suspended tool needs a new one.
        own_id = ctx.tool_call_id if ctx and "runs" not in self._note else secrets.token_hex(16)
        self._call_id = self._note.get("call_id", own_id)
        self._is_top = ctx is not None and not scope.nested
        self._subagent = subagent = scope.turn.subagent if ctx else None
        above = subagent.delegation if subagent else None
        # Only the key that made an action can decline it.
        is_own = above is not None and key_digest(above.client, "") == key_digest(options.client, "")
        self._can_suspend = options.defer and (self._is_top or is_own)
        self._answer = answer_in(ctx) if ctx and self._is_top else above.answer if above else {}
        self._suspended: Delegation | None = None

    async def make(self, arguments: dict[str, Any], offered: dict[str, Any] | None = None) -> Any:
        outer = current.get()
        # A gate further out may have claimed this very call, as when a wrapper lists a tool again.
        claim = outer.claimed if outer and outer.call == self._scope.call else None
        if claim and (claim.action.tool, claim.arguments) == (self._tool, exact_json(arguments)):
            return await self._pass_on(claim, arguments)
        if self._options.action not in (None, self._scope.declared):
            raise DeniedError(
                f"Two guards around `{self._tool}` declare different actions. Declare only one."
            )

        outcome = await self._attempt(arguments, offered)
        # Some providers number their calls from 0 in every reply, so a retry may have the failed call's id.
        if self._ctx and self._ctx.retry and outcome.action and outcome.action.effect == "none":
            self._call_id = f"{self._call_id}:{self._ctx.retry}"
            outcome = await self._attempt(arguments, offered)
        if (delegation := self._suspended) is not None:
            self._suspend(delegation.questions, runs=delegation.runs)
        if isinstance(outcome, Returned) and outcome.is_recorded and "runs" in self._note:
            raise UserError(f'`{self._tool}` cannot resume its sub-agent. Declare it with `effect = "read"`.')
        # A model that is told of its budget would try again, and spend more.
        is_for_model = isinstance(outcome, Refused) and not isinstance(outcome.error, OverBudgetError)
        if isinstance(outcome, Refused) and is_for_model and self._options.tell_model:
            raise ToolFailed(outcome.message) from outcome.error
        return outcome.unwrap()

    async def _attempt(self, arguments: dict[str, Any], offered: dict[str, Any] | None) -> Outcome:
        scope, ctx = self._scope, self._ctx
        return await scope.turn.session(self._options.client).attempt(
            self._tool,
            arguments,
            self._execute,
            call_id=self._call_id,
            wait=self._options.wait,
            on_pending=lambda action: self._announce(action, arguments),
            action=scope.declared,
            authority=scope.authority,
            context=scope.context,
            model={"name": ctx.model.model_name, "provider": ctx.model.system} if ctx else None,
            offered=offered,
            record=lambda result: result.return_value if isinstance(result, ToolReturn) else result,
            had_no_effect=_is_own_retry,
            **self._answer,
        )

    async def _execute(self, arguments: dict[str, Any]) -> Any:
        action, delegation = current_action(), None
        # A tool that needs no rule to run has no effect that entering it again could repeat.
        if self._can_suspend and (action.verdict.decision, action.verdict.cause) == ("allow", "no_rule"):
            delegation = Delegation(self._options.client, self._answer, dict(self._note.get("runs", {})))
        try:
            with within(replace(self._scope, claimed=Claim(action, exact_json(arguments), delegation))):
                result = await self._run(arguments)
        except* SuspendedError:
            result = "Wardkey: a call of the sub-agent is held."
        if delegation is not None and delegation.questions:
            self._suspended = delegation
        return result

    async def _pass_on(self, claim: Claim, arguments: dict[str, Any]) -> Any:
        if claim.passed_on:
            message = (
                f"`{self._tool}` (action {claim.action.id}) is not run again. A wrapper must not retry it."
            )
            raise AlreadyAttemptedError(message, claim.action)
        claim.passed_on = True
        with within(replace(self._scope, claimed=replace(claim, passed_on=False))):
            return await self._run(arguments)

    async def _announce(self, action: Action, arguments: dict[str, Any]) -> None:
        if self._options.on_pending is not None:
            await call_host(self._options.on_pending, action)
        asks_user = action.ask == "end_user"
        if self._can_suspend or (asks_user and self._is_top and self._ctx and can_defer(self._ctx)):
            question = question_about(action, json.loads(exact_json(arguments)))
            self._suspend([question], **{**self._note, "call_id": self._call_id})
        if self._options.on_pending is None:
            if asks_user:
                logger.warning(
                    "This run cannot ask its end user about `%s`. Add `DeferredToolRequests` to its output "
                    "types and set `defer=True`, or ask in `on_pending`.",
                    action.tool,
                )
            log_waiting(action)

    def _suspend(self, questions: list[dict[str, Any]], **kept: Any) -> NoReturn:
        assert self._ctx is not None
        # One call carries one question, and the end user's is the one that the host must show.
        first, *others = sorted(questions, key=lambda question: question["ask"] != "end_user")
        note = {**kept, "id": first["id"], "ask": first["ask"], "others": [each["id"] for each in others]}
        set_note(self._ctx, self._ctx.tool_call_id, note)
        if self._subagent is None:
            raise ApprovalRequired({HELD_KEY: first})
        # The calls beside this one finish first, and the sub-agent ends before its model reads this.
        self._subagent.hold(self._ctx, questions)
        raise ToolFailed("Wardkey: this call is held.")


def _is_own_retry(error: BaseException) -> bool:
    """Whether the tool itself raised `ModelRetry`, and not while it handled a relayed error."""
    link: BaseException | None = error
    seen: set[int] = set()
    while link is not None and id(link) not in seen:
        seen.add(id(link))
        modules = [frame.f_globals.get("__name__", "") for frame, _ in walk_tb(link.__traceback__)]
        if modules and modules[-1].partition(".")[0] in _RELAYING_PACKAGES:
            return False
        link = link.__cause__ or link.__context__
    return isinstance(error, ModelRetry)
