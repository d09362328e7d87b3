"""The server's routes as methods."""

import secrets
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from ssl import SSLContext
from typing import Any, Literal

import anyio
import httpx2

from ._action import Action, Labels, Verification
from ._blocking import blocking
from ._http import Http, poll_seconds, segment, server_url, setting, stated
from ._mcp import McpAuth
from ._readings import Readings
from ._session import Session, SyncSession

DEFAULT_TIMEOUT = 10
MAX_BUNDLE_BYTES = 128 * 2**20
MAX_DEFINITION_SECONDS = 1


class Client:
    """A Wardkey server and one key, whose role decides which methods it may call.

    It needs no closing, and may be shared between threads and event loops.

    Args:
        url: The server's address; `WARDKEY_URL` by default, or else `http://127.0.0.1:7341`.
            HTTPS unless it is on loopback.
        key: `WARDKEY_KEY` by default.
        timeout: Seconds for one attempt at a request, from connecting to the last byte.
        ssl_context: For a private certificate authority or a client certificate.
        record_error_messages: Record the message of a tool's exception beside its type. A message may
            quote a credential.
        connections: An HTTP client to send with, such as that of a model behind the gateway.
    """

    def __init__(
        self,
        url: str | None = None,
        key: str | None = None,
        *,
        timeout: float = DEFAULT_TIMEOUT,
        ssl_context: SSLContext | None = None,
        record_error_messages: bool = False,
        connections: httpx2.AsyncClient | None = None,
    ) -> None:
        self.url = server_url(url)
        self.record_error_messages = record_error_messages
        self._http = Http(self.url, setting(key, "key"), timeout, connections or ssl_context)
        self._defined: set[str] = set()

    def __repr__(self) -> str:
        return f"Client({self.url!r})"

    @property
    def sync(self) -> "SyncClient":
        """This client, with methods that block."""
        client = SyncClient.__new__(SyncClient)
        client._async = self
        return client

    def session(
        self,
        session: str,
        *,
        run: str | None = None,
        end_user: str | None = None,
        authority: Mapping[str, Any] | None = None,
        context: Mapping[str, Any] | None = None,
    ) -> Session:
        """Make the object for one turn of a conversation. It sends nothing yet. Needs an agent key."""
        readings = Readings(session, end_user)
        readings.join(self, is_guest=False)
        return Session(self, readings, run=run, authority=authority, context=context)

    def connections(self) -> AbstractAsyncContextManager[object]:
        """Keep connections to the server open within an `async with` block."""
        return self._http.connections()

    def mcp_auth(self) -> httpx2.Auth:
        """The `auth` of a client of this server's MCP gateway. It sends the key and the current session."""
        return McpAuth(self._http)

    async def declare(
        self,
        tool: str,
        arguments: Mapping[str, Any],
        *,
        session: str,
        authority: Mapping[str, Any] | None = None,
        context: Mapping[str, Any] | None = None,
        end_user: str | None = None,
    ) -> Action:
        """Have a call judged without claiming it, as the one call that may then run. Needs an agent key."""
        return await self._propose(
            session=session,
            # With a call id, a request sent twice finds the same action.
            call_id=f"declared-{secrets.token_hex(16)}",
            tool=tool,
            arguments=arguments,
            authority=authority,
            context=context,
            end_user=end_user,
        )

    async def inform(
        self,
        session: str,
        source: Literal["user", "system", "untrusted", "private"],
        text: str | None = None,
        *,
        values: Sequence[Any] | None = None,
        end_user: str | None = None,
    ) -> list[str]:
        """Report a text that a session's model reads, and return the session's labels. Needs an agent key.

        The user's `text` vouches for targets, as do the `values` that they chose other than in words, such
        as a selected order's id. So does a `system` prompt that is the host's own, which starts no run. The
        other two sources set that label.
        """
        return await self._tell(session, "inputs", source=source, text=text, values=values, end_user=end_user)

    async def action(self, action_id: str, *, wait: float = 0) -> Action:
        """Read an action. `wait` gives a pending or claimed one up to 60 seconds to move on."""
        seconds = poll_seconds(wait)
        answer = await self._http.get(f"{_path(action_id)}?wait={seconds}", wait=seconds)
        return self._http.parsed(Action, answer)

    async def review(
        self,
        action_id: str,
        decision: Literal["approve", "reject"],
        *,
        digest: str,
        reviewer: str | None = None,
        reason: str | None = None,
        message: str | None = None,
        uses: int | None = None,
        remember: Literal["session"] | None = None,
    ) -> Action:
        """Record a verdict on the call whose `digest` the reviewer saw. Needs a reviewer key.

        `reviewer` names a person whom the host authenticated. The record marks that as the host's word.
        `reason` is a private note, and `message` is what the agent is told.
        `remember` makes an approval vouch for the call's targets in the rest of its session.
        """
        terms = {
            "reviewer": reviewer,
            "reason": reason,
            "message": message,
            "uses": uses,
            "remember": remember,
        }
        return await self._post(action_id, "review", decision=decision, digest=digest, **terms)

    async def answer(
        self,
        action_id: str,
        decision: Literal["approve", "reject"],
        *,
        digest: str,
        end_user: str | None = None,
        reason: str | None = None,
        remember: Literal["session"] | None = None,
    ) -> Action:
        """Report the end user's answer to an action whose `ask` is `end_user`. Needs its agent's key."""
        terms = {"end_user": end_user, "reason": reason, "remember": remember}
        return await self._post(action_id, "answer", decision=decision, digest=digest, **terms)

    async def cancel(self, action_id: str, *, reason: str | None = None) -> Action:
        """Withdraw an action that is not yet claimed. Needs its agent's key or a reviewer key."""
        return await self._post(action_id, "cancel", reason=reason)

    async def reconcile(
        self, action_id: str, effect: Literal["happened", "none"], *, reason: str | None = None
    ) -> Action:
        """Say what a failed or unknown action really did. Needs a reviewer or observer key."""
        return await self._post(action_id, "reconcile", effect=effect, reason=reason)

    async def record_receipt(
        self, action_id: str, *, provider: str, reference: str, details: Mapping[str, Any] | None = None
    ) -> Action:
        """Record the provider's own confirmation. Needs an observer key."""
        return await self._post(action_id, "receipt", provider=provider, reference=reference, details=details)

    async def record_outcome(
        self,
        action_id: str,
        status: Literal["succeeded", "failed"],
        *,
        details: Mapping[str, Any] | None = None,
    ) -> Action:
        """Record what was later seen to happen. Needs an observer key."""
        return await self._post(action_id, "outcome", status=status, details=details)

    async def evidence(self, action_id: str, *, payloads: bool = False, chain: bool = False) -> bytes:
        """Download the ZIP that `wardkey verify` checks. `payloads` discloses arguments and results."""
        query = f"payloads={payloads}&chain={chain}".lower()
        return await self._http.get(f"{_path(action_id)}/evidence?{query}", max_bytes=MAX_BUNDLE_BYTES)

    async def verify(self, action_id: str) -> Verification:
        """Have the server check its own bundle. An auditor runs `wardkey verify` instead."""
        return self._http.parsed(Verification, await self._http.get(f"{_path(action_id)}/verification"))

    async def _propose(self, **fields: Any) -> Action:
        return self._http.parsed(Action, await self._http.post("/v1/actions", stated(fields)))

    async def _claim(self, action_id: str, wait: float, **fields: Any) -> Action:
        seconds = poll_seconds(wait)
        body = stated({**fields, "wait": seconds or None})
        answer = await self._http.post(f"{_path(action_id)}/claim", body, wait=seconds)
        return self._http.parsed(Action, answer)

    async def _post(self, action_id: str, step: str, **fields: Any) -> Action:
        return self._http.parsed(Action, await self._http.post(f"{_path(action_id)}/{step}", stated(fields)))

    async def _report(self, action_id: str, report: Mapping[str, Any]) -> None:
        # Sent as it is: a result of null is a result.
        self._http.parsed(Action, await self._http.post(f"{_path(action_id)}/result", report))

    async def _tell(self, session: str, route: str, **fields: Any) -> list[str]:
        answer = await self._http.post(f"/v1/sessions/{segment(session)}/{route}", stated(fields))
        return self._http.parsed(Labels, answer).labels

    async def _define_once(self, definitions: Mapping[str, Mapping[str, Any]]) -> None:
        """Show the server some tools, so that a policy can be drafted for them. No call depends on this."""
        if new := {tool: each for tool, each in definitions.items() if tool not in self._defined}:
            self._defined.update(new)
            with suppress(Exception), anyio.move_on_after(MAX_DEFINITION_SECONDS):
                await self._http.post("/v1/tool-definitions", {"tools": new})


class SyncClient:
    """A `Client` whose methods block. It takes the same arguments."""

    def __init__(
        self,
        url: str | None = None,
        key: str | None = None,
        *,
        timeout: float = DEFAULT_TIMEOUT,
        ssl_context: SSLContext | None = None,
        record_error_messages: bool = False,
    ) -> None:
        self._async = Client(
            url, key, timeout=timeout, ssl_context=ssl_context, record_error_messages=record_error_messages
        )

    def __repr__(self) -> str:
        return f"Sync{self._async!r}"

    def session(
        self,
        session: str,
        *,
        run: str | None = None,
        end_user: str | None = None,
        authority: Mapping[str, Any] | None = None,
        context: Mapping[str, Any] | None = None,
    ) -> SyncSession:
        return self._async.session(
            session, run=run, end_user=end_user, authority=authority, context=context
        ).sync

    declare = blocking(Client.declare)
    inform = blocking(Client.inform)
    action = blocking(Client.action)
    review = blocking(Client.review)
    answer = blocking(Client.answer)
    cancel = blocking(Client.cancel)
    reconcile = blocking(Client.reconcile)
    record_receipt = blocking(Client.record_receipt)
    record_outcome = blocking(Client.record_outcome)
    evidence = blocking(Client.evidence)
    verify = blocking(Client.verify)


def _path(action_id: str) -> str:
    if not action_id.strip("."):
        raise ValueError(f"{action_id!r} is not an action id.")
    return f"/v1/actions/{segment(action_id)}"
