"""One turn of a conversation: what its model has read, and the calls that it makes."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Literal, Self
from urllib.parse import urlencode

import anyio

from ._action import Action, HeldCalls
from ._attempt import Attempt, OnPending, checked_wait
from ._blocking import blocking
from ._current import open_sessions
from ._errors import RequestError, ServerUnavailableError, WardkeyError
from ._http import AnswerT, segment, stated
from ._outcome import Outcome
from ._readings import ATTACHMENT, Reading, Readings

if TYPE_CHECKING:
    from ._client import Client

MAX_OPTIONAL_SECONDS = 2
"""How long a turn waits for a request that it can do without."""
MAX_PROCESSOR_SECONDS = 120


class _Notes:
    """The methods that send nothing. The server hears of each note once, before the next call."""

    _async: "Session"

    @property
    def id(self) -> str:
        return self._async.readings.session

    @property
    def end_user(self) -> str | None:
        return self._async.readings.end_user

    def __enter__(self) -> Self:
        open_sessions.set((*open_sessions.get(), self._async))
        return self

    def __exit__(self, *_: object) -> None:
        open_sessions.set(open_sessions.get()[:-1])

    def note_user(self, *texts: str) -> None:
        """Note the user's own words, which vouch for targets. A sub-agent has no user, and ignores this."""
        if not self._async.is_subagent:
            self._async.readings.words.extend(texts)

    def note_history(self, *tools: str) -> None:
        """Note the tools whose results an earlier history brings along."""
        self._async.readings.note(Reading("history", tool) for tool in tools)

    def note_unclaimed(self, *tools: str) -> None:
        """Note the tools that ran with no claim, such as a provider's or a browser's."""
        self._async.readings.note(Reading("unclaimed", tool) for tool in tools)

    def note_attachment(self) -> None:
        """Note a file or an image in a user's message. The policy describes it as the tool `attachment`."""
        self._async.readings.note([ATTACHMENT])

    def note_untrusted(self, what: str) -> None:
        """Note that the model has read an outsider's text. `what` names that text for a reviewer."""
        self._async.readings.note([Reading("untrusted", what)])


class Session(_Notes):
    """Made by `Client.session`. Within `with session:`, guarded functions make their calls in it."""

    def __init__(
        self,
        client: "Client",
        readings: Readings,
        *,
        run: str | None = None,
        is_subagent: bool = False,
        authority: Mapping[str, Any] | None = None,
        context: Mapping[str, Any] | None = None,
    ) -> None:
        self.client = client
        self.readings = readings
        self.run = run
        self.is_subagent = is_subagent
        self.authority = authority
        self.context = context

    @property
    def _async(self) -> "Session":  # type: ignore[override]
        return self

    @property
    def sync(self) -> "SyncSession":
        """This session, with methods that block."""
        return SyncSession(self)

    def subagent(self, client: "Client | None" = None) -> "Session":
        """The same session and run for a sub-agent. With another key, labels are copied both ways."""
        return Session(
            client or self.client,
            self.readings,
            run=self.run,
            is_subagent=True,
            authority=self.authority,
            context=self.context,
        )

    def names(self) -> dict[str, str]:
        """The fields by which a request says where it belongs."""
        parent_run = self.run if self.is_subagent else None
        return stated(
            {"session": self.id, "run": self.run, "parent_run": parent_run, "end_user": self.end_user}
        )

    async def attempt(
        self,
        tool: str,
        arguments: Mapping[str, Any],
        execute: Callable[[dict[str, Any]], Any],
        *,
        call_id: str | None = None,
        wait: float = 0,
        on_pending: OnPending | None = None,
        action: str | None = None,
        approved: str | None = None,
        remember: Literal["session"] | None = None,
        authority: Mapping[str, Any] | None = None,
        context: Mapping[str, Any] | None = None,
        model: Mapping[str, Any] | str | None = None,
        definition: Mapping[str, Any] | None = None,
        offered: Mapping[str, Mapping[str, Any]] | None = None,
        record: Callable[[Any], Any] | None = None,
        had_no_effect: Callable[[BaseException], bool] | None = None,
    ) -> Outcome:
        """Call `execute` with a private copy of the arguments, if the server grants that exact call.

        The same `call_id` and arguments find the same action in any process, so to resume is to attempt
        again. An exception of `execute` is recorded and raised.

        Args:
            wait: Seconds to wait in place for a review, or for another attempt's result.
            on_pending: Called with the action if it is held, before any wait.
            action: The id of a declared action, the only one that may run.
            approved: The id of an action that the end user has approved. It counts only if it is this
                call's, and if the end user was asked.
            remember: Goes with that approval.
            authority: Facts for the policy, in place of the session's. So is `context`.
            model: The model that asked for the call.
            definition: The tool's `description` and `inputSchema`, sent once if the policy lacks the tool.
            offered: The definitions of all tools on offer, by name, which are sent at the same time.
            record: Gives what to record of a result, in place of all of it.
            had_no_effect: Says whether an exception means that the tool changed nothing.
        """
        attempt = Attempt(
            self,
            tool,
            arguments,
            execute,
            proposal=self._proposal(call_id, authority, context) | {"model": model},
            wait=checked_wait(wait),
            on_pending=on_pending,
            declared=action,
            approved=approved,
            remember=remember,
            definitions={**(offered or {}), **({tool: definition} if definition else {})},
            record=record,
            had_no_effect=had_no_effect,
        )
        return await attempt.make()

    async def propose(
        self,
        tool: str,
        arguments: Mapping[str, Any],
        *,
        call_id: str,
        authority: Mapping[str, Any] | None = None,
        context: Mapping[str, Any] | None = None,
    ) -> Action:
        """Have a call judged, or find its action again, without claiming it."""
        await self.flush()
        proposal = self._proposal(call_id, authority, context)
        return await self.client._propose(tool=tool, arguments=arguments, **proposal)

    async def confirm(self, action_id: str, *, remember: Literal["session"] | None = None) -> Action:
        """Report the end user's yes. It changes nothing unless this session's action waits for them."""
        action = await self.client.action(action_id)
        if action.session != self.id:
            return action
        return await self._answer(action, "approve", remember)

    async def decline(self, action_id: str, *, is_answer: bool = True) -> Action:
        """End an action of this session that has not run, even if a reviewer has approved it.

        If the end user was asked and this `is_answer`, their rejection is recorded. Otherwise the action
        is cancelled.
        """
        action = await self.client.action(action_id)
        if action.session != self.id:
            return action
        if is_answer:
            action = await self._answer(action, "reject")
        if action.state not in ("pending", "allowed"):
            return action
        try:
            return await self.client.cancel(action_id, reason="The call was declined in the application.")
        except RequestError as error:
            if error.code != "wrong_state":
                raise
        return await self.client.action(action_id)

    async def held_message(self) -> str | None:
        """A text for the model on where the session's held calls stand. None if the server does not say."""
        http, path = self.client._http, f"/v1/sessions/{segment(self.id)}/held"
        if self.end_user is not None:
            path += "?" + urlencode({"end_user": self.end_user})
        with suppress(WardkeyError):
            answer = await http.get_once(path, MAX_OPTIONAL_SECONDS)
            return http.parsed(HeldCalls, answer).message
        return None

    async def flush(self, *, with_words: bool = True) -> list[str]:
        """Tell the server what has been noted, and return the labels that it last gave."""
        # A sub-agent's key joins only when it is used, since another key costs the session its trust.
        self.readings.join(self.client, is_guest=self.is_subagent)
        return await self.readings.tell(self.client, with_words=with_words, run=self.run)

    async def flush_if_available(self) -> None:
        """Flush, unless the server is down or slow. What it has not heard is sent before the next call."""
        with suppress(ServerUnavailableError), anyio.move_on_after(MAX_OPTIONAL_SECONDS):
            await self.flush()

    async def recall(self, *stores: str) -> None:
        """Give the session the labels of these parts of memory."""
        self.readings.join(self.client, is_guest=self.is_subagent)
        await self.readings.recall(self.client, list(stores))

    async def record_model_call(self, /, **fields: Any) -> None:
        """Record a model's response, with the fields of `POST /v1/model-calls`."""
        await self.client._http.post("/v1/model-calls", stated({**self.names(), **fields}))

    async def run_pipeline(
        self, name: str, route: str, fields: Mapping[str, Any], answer: type[AnswerT]
    ) -> AnswerT:
        """Post to one of a pipeline's routes, and read what comes back as the model `answer`."""
        http, path = self.client._http, f"/v1/pipelines/{segment(name)}/{route}"
        body = await http.post(path, stated({**self.names(), **fields}), wait=MAX_PROCESSOR_SECONDS)
        return http.parsed(answer, body)

    def _proposal(
        self, call_id: str | None, authority: Mapping[str, Any] | None, context: Mapping[str, Any] | None
    ) -> dict[str, Any]:
        return {
            **self.names(),
            "call_id": call_id,
            "authority": self.authority if authority is None else authority,
            "context": self.context if context is None else context,
        }

    async def _answer(
        self,
        action: Action,
        decision: Literal["approve", "reject"],
        remember: Literal["session"] | None = None,
    ) -> Action:
        if action.state != "pending" or action.ask != "end_user":
            return action
        remember = remember if action.can_remember else None
        try:
            return await self.client.answer(
                action.id, decision, digest=action.digest, end_user=self.end_user, remember=remember
            )
        except RequestError as error:
            # Somebody else has decided meanwhile.
            if error.code != "wrong_state":
                raise
        return await self.client.action(action.id)


class SyncSession(_Notes):
    """A `Session` whose methods block. Tools and callbacks run in the thread that calls."""

    def __init__(self, session: Session) -> None:
        self._async = session

    def subagent(self, client: "Client | None" = None) -> "SyncSession":
        return self._async.subagent(client).sync

    attempt = blocking(Session.attempt)
    propose = blocking(Session.propose)
    confirm = blocking(Session.confirm)
    decline = blocking(Session.decline)
    held_message = blocking(Session.held_message)
    flush = blocking(Session.flush)
    flush_if_available = blocking(Session.flush_if_available)
    recall = blocking(Session.recall)
    record_model_call = blocking(Session.record_model_call)
