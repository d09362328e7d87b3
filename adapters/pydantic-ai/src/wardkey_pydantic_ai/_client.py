"""The server's routes as methods."""

import json
import math
import os
import secrets
from collections.abc import Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from ssl import SSLContext
from typing import Any, Literal, TypeVar
from urllib.parse import quote

import anyio
import httpx2
from pydantic import BaseModel

from ._action import Action, Labels, Verification
from ._http import Http
from ._mcp import McpAuth

DEFAULT_URL = "http://127.0.0.1:7341"
DEFAULT_TIMEOUT = 10
MAX_BUNDLE_BYTES = 128 * 2**20
MAX_POLL_SECONDS = 60
MAX_PROCESSOR_SECONDS = 120
MAX_DEFINITION_SECONDS = 1

AnswerT = TypeVar("AnswerT", bound=BaseModel)


class Client:
    """A Wardkey server and one key, whose role decides which methods it may call.

    It needs no closing, and may be shared between threads and event loops.

    Args:
        url: The server's address; `WARDKEY_URL` by default, or else `http://127.0.0.1:7341`.
            HTTPS unless it is on loopback.
        key: `WARDKEY_KEY` by default.
        timeout: Seconds for one attempt at a request, from connecting to the last byte.
        ssl_context: For a private certificate authority or a client certificate.
    """

    def __init__(
        self,
        url: str | None = None,
        key: str | None = None,
        *,
        timeout: float = DEFAULT_TIMEOUT,
        ssl_context: SSLContext | None = None,
    ) -> None:
        self._http = Http(_setting(url, "url", DEFAULT_URL), _setting(key, "key"), timeout, ssl_context)
        self._defined: set[str] = set()

    @classmethod
    def _of_sdk(cls, url: str, sdk: Any) -> "Client":
        """With the key and the connections of a provider's SDK whose base URL is the gateway's."""
        client = cls.__new__(cls)
        key = getattr(sdk, "api_key", None) or getattr(sdk, "auth_token", None) or ""
        client._http = Http(url, key, DEFAULT_TIMEOUT, sdk._client)
        client._defined = set()
        return client

    def __repr__(self) -> str:
        return f"Client({self._http.url!r})"

    def mcp_auth(self) -> httpx2.Auth:
        """The `auth` of an `MCPToolset` for this server's MCP gateway. Needs an agent key.

        It sends the key, and the session of each call that `Guard(mcp_gateway=...)` lets pass.
        """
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
        """Have a call judged without claiming it, for `Guard(action=...)`. Needs an agent key."""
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
        seconds = _wait_seconds(wait)
        return self._parsed(Action, await self._http.get(f"{_path(action_id)}?wait={seconds}", wait=seconds))

    async def review(
        self,
        action_id: str,
        decision: Literal["approve", "reject"],
        *,
        digest: str,
        reviewer: str | None = None,
        reason: str | None = None,
        uses: int | None = None,
        remember: Literal["session"] | None = None,
    ) -> Action:
        """Record a verdict on the call whose `digest` the reviewer saw. Needs a reviewer key.

        `reviewer` names a person whom the host authenticated. The record marks that as the host's word.
        `remember` makes an approval vouch for the call's targets in the rest of its session.
        """
        terms = {"reviewer": reviewer, "reason": reason, "uses": uses, "remember": remember}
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
        return self._parsed(Verification, await self._http.get(f"{_path(action_id)}/verification"))

    async def _propose(self, **fields: Any) -> Action:
        return self._parsed(Action, await self._http.post("/v1/actions", _stated(fields)))

    async def _claim(self, action_id: str, wait: float, **fields: Any) -> Action:
        seconds = _wait_seconds(wait)
        body = _stated({**fields, "wait": seconds or None})
        return self._parsed(Action, await self._http.post(f"{_path(action_id)}/claim", body, wait=seconds))

    async def _post(self, action_id: str, step: str, **fields: Any) -> Action:
        return self._parsed(Action, await self._http.post(f"{_path(action_id)}/{step}", _stated(fields)))

    async def _report(self, action_id: str, report: Mapping[str, Any]) -> None:
        # Sent as it is: a result of null is a result.
        self._parsed(Action, await self._http.post(f"{_path(action_id)}/result", report))

    async def _tell(self, session: str, route: str, **fields: Any) -> list[str]:
        if not session:
            raise ValueError("The session's id is empty.")
        # Escaping leaves dots alone, and a URL reads them as steps through the path.
        path = f"/v1/sessions/{quote(session, safe='').replace('.', '%2E')}/{route}"
        return self._parsed(Labels, await self._http.post(path, _stated(fields))).labels

    async def _define_once(self, tool: str, definition: Mapping[str, Any]) -> None:
        """Show the server a tool, so that a policy can be drafted for it. No call depends on this."""
        if tool not in self._defined:
            self._defined.add(tool)
            with suppress(Exception), anyio.move_on_after(MAX_DEFINITION_SECONDS):
                await self._http.post("/v1/tool-definitions", {"tools": {tool: definition}})

    async def _record_model_call(self, **fields: Any) -> None:
        await self._http.post("/v1/model-calls", _stated(fields))

    async def _run_pipeline(
        self, name: str, route: str, body: Mapping[str, Any], kind: type[AnswerT]
    ) -> AnswerT:
        path = f"/v1/pipelines/{quote(name, safe='')}/{route}"
        answer = await self._http.post(path, body, wait=MAX_PROCESSOR_SECONDS)
        with suppress(ValueError):
            return kind.model_validate_json(answer)
        raise self._http.unavailable("its answer is no pipeline's")

    def _parsed(self, kind: type[AnswerT], answer: bytes) -> AnswerT:
        # A validation error quotes the answer, so it is not chained.
        with suppress(ValueError, ArithmeticError, RecursionError):
            return kind.model_validate(json.loads(answer, parse_float=_exact_fraction))
        raise self._http.unavailable(f"its answer is no {kind.__name__.lower()}")


def _exact_fraction(text: str) -> float | Decimal:
    """A reviewer must see every digit that the digest binds."""
    exact, rounded = Decimal(text), float(text)
    return rounded if Decimal(repr(rounded)) == exact else exact


def _wait_seconds(wait: float) -> int:
    return math.ceil(min(max(wait, 0), MAX_POLL_SECONDS))


def _setting(given: str | None, name: str, default: str = "") -> str:
    variable = f"WARDKEY_{name.upper()}"
    # An empty argument must not fall back: the environment's key may have another role.
    value = (os.environ.get(variable, default) if given is None else given).strip()
    if not value:
        hint = " To make an agent's: wardkey key create NAME --role agent" if name == "key" else ""
        raise ValueError(f"No Wardkey {name}. Set {variable}, or pass `{name}` to `Client`.{hint}")
    return value


def checked_pipeline(name: str) -> str:
    # Escaping leaves dots alone, and a URL reads them as steps through the path.
    if not name.strip("."):
        raise ValueError(f"{name!r} is not the name of a pipeline.")
    return name


def _path(action_id: str) -> str:
    # Escaping leaves dots alone, and a URL reads them as steps through the path.
    if not action_id.strip("."):
        raise ValueError(f"{action_id!r} is not an action id.")
    return f"/v1/actions/{quote(action_id, safe='')}"


def _stated(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}
