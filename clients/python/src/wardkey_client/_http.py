"""Requests to the server: no plain text off loopback, no redirects, no proxies, bounded time and size."""

import asyncio
import json
import math
import os
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from decimal import Decimal
from ipaddress import ip_address
from ssl import SSLContext
from typing import Any, TypeVar
from urllib.parse import quote

import anyio
import httpx2
from pydantic import BaseModel

from ._errors import OverBudgetError, RequestError, ServerUnavailableError
from ._json import exact_json

DEFAULT_URL = "http://127.0.0.1:7341"
MAX_ANSWER_BYTES = 16 * 2**20
MAX_POLL_SECONDS = 60
MAX_DETAIL_CHARACTERS = 1000
RETRY_PAUSES = (0.1, 0.4, 1.5)
_TRANSIENT_STATUSES = (408, 429, 502, 503, 504)

AnswerT = TypeVar("AnswerT", bound=BaseModel)


@dataclass
class _Pool:
    client: httpx2.AsyncClient
    users: int = 0


class _TransientError(Exception):
    """A failure that sending the same request again may cure."""


class Http:
    """Sends requests under one key. Every one of them must be safe to send twice."""

    def __init__(
        self, url: str, key: str, timeout: float, via: SSLContext | httpx2.AsyncClient | None
    ) -> None:
        """`via` may be a model's own connections to the gateway, which have the host's settings for TLS."""
        # An HTTP library quotes an illegal header value in its error.
        if not all("!" <= character <= "~" for character in key):
            raise ValueError("The Wardkey key holds a space or a character outside ASCII. Copy it again.")
        if not 0 < timeout < float("inf"):
            raise ValueError("`timeout` must be a positive, finite number of seconds.")
        self.url = url
        self._key = key
        self._timeout = timeout
        self.identity = (self.url, key)
        self._via = via or httpx2.create_ssl_context(trust_env=False)
        self._pools: dict[asyncio.AbstractEventLoop, _Pool] = {}

    @asynccontextmanager
    async def connections(self) -> AsyncIterator[httpx2.AsyncClient]:
        """Keep connections open within the block.

        A connection belongs to one event loop, and an agent outlives many. So each loop has its own pool,
        which its last user closes.
        """
        if not isinstance(self._via, SSLContext):
            yield self._via
            return
        loop = asyncio.get_running_loop()
        if loop not in self._pools:
            client = httpx2.AsyncClient(
                verify=self._via,
                trust_env=False,
                timeout=None,
                # One for each running call: held calls must not starve the one that reports a result.
                limits=httpx2.Limits(max_connections=None),
            )
            self._pools[loop] = _Pool(client)
        pool = self._pools[loop]
        pool.users += 1
        try:
            yield pool.client
        finally:
            pool.users -= 1
            if not pool.users:
                del self._pools[loop]
                with anyio.CancelScope(shield=True):
                    await pool.client.aclose()

    async def get(self, path: str, *, wait: float = 0, max_bytes: int = MAX_ANSWER_BYTES) -> bytes:
        """`wait` is how long the server may hold the answer back, on top of the timeout."""
        return await self._send("GET", path, None, self._timeout + wait, max_bytes)

    async def post(self, path: str, body: Mapping[str, Any], *, wait: float = 0) -> bytes:
        return await self._send(
            "POST", path, exact_json(body).encode(), self._timeout + wait, MAX_ANSWER_BYTES
        )

    async def get_once(self, path: str, seconds: float) -> bytes:
        """Makes one short attempt, for an answer that the caller can do without."""
        return await self._send("GET", path, None, min(seconds, self._timeout), MAX_ANSWER_BYTES, retry=False)

    def parsed(self, kind: type[AnswerT], answer: bytes) -> AnswerT:
        # A validation error quotes the answer, so it is not chained.
        with suppress(ValueError, ArithmeticError, RecursionError):
            return kind.model_validate(json.loads(answer, parse_float=_exact_fraction))
        raise self.unavailable(f"its answer is no {kind.__name__.lower().lstrip('_')}")

    async def _send(
        self, method: str, path: str, body: bytes | None, seconds: float, max_bytes: int, retry: bool = True
    ) -> bytes:
        pauses = iter(RETRY_PAUSES if retry else ())
        while True:
            try:
                with anyio.fail_after(seconds):
                    return await self._exchange(method, path, body, max_bytes)
            except TimeoutError:
                cause = f"no answer within {seconds:g} s"
            except httpx2.HTTPError as error:
                # The library's own error holds the request, and with it the key.
                cause = f"{type(error).__name__}: {self._quoted(error)}"
            except _TransientError as error:
                cause = str(error)
            if (pause := next(pauses, None)) is None:
                raise self.unavailable(cause)
            await anyio.sleep(pause)

    async def _exchange(self, method: str, path: str, body: bytes | None, max_bytes: int) -> bytes:
        answer = bytearray()
        async with (
            self.connections() as client,
            client.stream(
                method, self.url + path, content=body, headers=self._headers(), follow_redirects=False
            ) as response,
        ):
            if 300 <= response.status_code < 400:
                raise self.unavailable("it redirects, which is never followed")
            # Raw, so that a small compressed answer cannot unpack past the limit.
            async for chunk in response.aiter_raw():
                answer += chunk
                if len(answer) > max_bytes:
                    raise self.unavailable(f"its answer is larger than {max_bytes} bytes")
        if not response.is_success:
            raise self._failure(response.status_code, bytes(answer))
        return bytes(answer)

    def _headers(self) -> dict[str, str]:
        return {
            "Authorization": f"Bearer {self._key}",
            "Accept-Encoding": "identity",
            "Content-Type": "application/json",
        }

    def _failure(self, status: int, answer: bytes) -> Exception:
        try:
            problem = json.loads(answer)
            code, detail = self._quoted(problem["code"]), self._quoted(problem["detail"])
        except (ValueError, LookupError, TypeError, RecursionError):
            code, detail = "", "The answer is no problem document."
        cause = f"HTTP {status} {code}".strip() + f": {detail}"
        if status in _TRANSIENT_STATUSES:
            return _TransientError(cause)
        if status >= 500:
            return self.unavailable(cause)
        return refusal(status, code, detail)

    def _quoted(self, foreign: object) -> str:
        return str(foreign).replace(self._key, "[key]")[:MAX_DETAIL_CHARACTERS]

    def unavailable(self, cause: str) -> ServerUnavailableError:
        return ServerUnavailableError(
            f"Wardkey at {self.url} is unavailable ({cause}). Check the address and that the server runs."
        )


def _exact_fraction(text: str) -> float | Decimal:
    """A reviewer must see every digit that the digest binds."""
    exact, rounded = Decimal(text), float(text)
    return rounded if Decimal(repr(rounded)) == exact else exact


def segment(name: str) -> str:
    """Escapes a name for a path. Dots are escaped too, since a URL reads them as steps through the path."""
    if not name:
        raise ValueError("An id or a name is empty.")
    return quote(name, safe="").replace(".", "%2E")


def stated(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def poll_seconds(wait: float) -> int:
    return math.ceil(min(max(wait, 0), MAX_POLL_SECONDS))


def refusal(status: int, code: str, detail: str) -> OverBudgetError | RequestError:
    if code == "over_budget":
        return OverBudgetError(f"Wardkey refused the model call: {detail}")
    return RequestError(
        f"Wardkey refused the request. HTTP {status} {code}".strip() + f": {detail}", status, code
    )


def id_headers(names: Mapping[str, str]) -> dict[bytes, bytes]:
    """As bytes, because OpenAI's SDK takes only ASCII text, and a session may have any letters."""
    return {f"x-wardkey-{field.replace('_', '-')}".encode(): name.encode() for field, name in names.items()}


def setting(given: str | None, name: str, default: str = "") -> str:
    variable = f"WARDKEY_{name.upper()}"
    # An empty argument must not fall back: the environment's key may have another role.
    value = (os.environ.get(variable, default) if given is None else given).strip()
    if not value:
        hint = " To make an agent's: wardkey key create NAME --role agent" if name == "key" else ""
        raise ValueError(f"No Wardkey {name}. Set {variable}, or pass `{name}` to `Client`.{hint}")
    return value


def server_url(given: str | None) -> str:
    """The checked address of the server. No message repeats it, since it may hold a password."""
    text = setting(given, "url", DEFAULT_URL)
    try:
        url = httpx2.URL(text)
    except httpx2.InvalidURL:
        url = httpx2.URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise ValueError("The Wardkey address must be an http:// or https:// URL.")
    if url.userinfo or "?" in text or "#" in text:
        raise ValueError("The Wardkey address must not hold credentials, a query or a fragment.")
    if url.scheme == "http" and not _is_loopback(url.host):
        raise ValueError("The Wardkey address must use https:// unless it is a loopback address.")
    return str(url).rstrip("/")


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
