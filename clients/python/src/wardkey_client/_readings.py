"""What a turn's models have read, and how much of it the server has been told under each key."""

import asyncio
import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from hashlib import sha256
from typing import TYPE_CHECKING, Any, Literal, NamedTuple
from weakref import WeakKeyDictionary

if TYPE_CHECKING:
    from ._client import Client

MAX_TEXTS = 256
MAX_TEXT_BYTES = 4 * 2**20 - 2**14
"""The server's limit on a body, less room for the other fields."""
MAX_NAMES = 4096


class Reading(NamedTuple):
    kind: Literal["history", "unclaimed", "session", "untrusted"]
    name: str
    """A tool's name for the first two kinds, another session's id, or else words for what was read."""
    claimed_under: frozenset[str] = frozenset()
    """The `key_digest` of each key whose session already has these labels from a claim."""


ATTACHMENT = Reading("unclaimed", "attachment")


@dataclass
class _Side:
    """The server keeps a session apart for each key."""

    client: "Client"
    is_guest: bool
    """Only a sub-agent has this key. Its policy may trust what the parent's does not, so it gets no words."""
    told_words: set[str] | None = None
    told: set[Reading] = field(default_factory=set)
    labels: list[str] = field(default_factory=list)


class Readings:
    """An agent and its sub-agents share one. Whatever it sends is safe to send twice."""

    def __init__(self, session: str, end_user: str | None = None) -> None:
        if not session:
            raise ValueError("The session's id is empty.")
        self.session = session
        self.end_user = end_user
        self.words: list[str] = []
        self._readings: dict[Reading, None] = {}
        self._sides: dict[tuple[str, str], _Side] = {}
        # A sub-agent may run on another thread's loop.
        self._locks: WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Lock] = WeakKeyDictionary()

    def note(self, readings: Iterable[Reading]) -> None:
        self._readings.update(dict.fromkeys(readings))

    def join(self, client: "Client", *, is_guest: bool) -> None:
        side = self._sides.setdefault(client._http.identity, _Side(client, is_guest))
        side.is_guest &= is_guest

    def clients(self) -> list["Client"]:
        return [side.client for side in list(self._sides.values())]

    async def tell(self, client: "Client", *, with_words: bool, run: str | None = None) -> list[str]:
        """Bring the session of one joined key up to date, and return its labels as last seen."""
        side = self._sides[client._http.identity]
        async with self._locks.setdefault(asyncio.get_running_loop(), asyncio.Lock()):
            await self._tell_readings(side)
            if with_words and not side.is_guest:
                await self._tell_words(side, run)
            for other in list(self._sides.values()):
                if other is not side:
                    await self._label(side, await self._post(other, "recalls"), "What another agent read")
        return side.labels

    async def tell_all(self) -> None:
        for client in self.clients():
            await self.tell(client, with_words=False)

    async def recall(self, client: "Client", stores: list[str]) -> None:
        await self._post(self._sides[client._http.identity], "recalls", stores=stores)
        if len(self._sides) > 1:
            await self.tell_all()

    async def _tell_words(self, side: _Side, run: str | None) -> None:
        told = side.told_words or set()
        due = [text for text in self.words if text not in told]
        # Even no words make an input, since the policy may say that this agent's user is an outsider.
        if due or side.told_words is None:
            await self._post(side, "inputs", source="user", texts=_latest(due), run=run)
            side.told_words = told.union(due)

    async def _tell_readings(self, side: _Side) -> None:
        key = key_digest(side.client, self.session)
        due = [
            each for each in list(self._readings) if each not in side.told and key not in each.claimed_under
        ]

        def named(kind: str) -> list[str]:
            return sorted({reading.name for reading in due if reading.kind == kind})

        for tools in _batches(named("history")):
            await self._post(side, "recalls", tools=tools)
        for tools in _batches(named("unclaimed")):
            await self._post(side, "recalls", unclaimed=tools)
        for other in named("session"):
            await self._label(side, await side.client._tell(other, "recalls"), "Another session's history")
        for what in named("untrusted"):
            await self._label(side, ["untrusted"], what)
        if side.is_guest:
            await self._label(side, ["untrusted"], "A task from an agent with another key")
        side.told.update(due)

    async def _label(self, side: _Side, labels: list[str], what: str) -> None:
        for label in labels:
            if label not in side.labels:
                await self._post(side, "inputs", source=label, text=what)

    async def _post(self, side: _Side, route: str, **fields: Any) -> list[str]:
        side.labels = await side.client._tell(self.session, route, end_user=self.end_user, **fields)
        return side.labels


def digest(text: str) -> str:
    return sha256(text.encode(errors="backslashreplace")).hexdigest()[:32]


def key_digest(client: "Client", session: str) -> str:
    """Names one key's side of a session, and is safe to store."""
    return digest(" ".join([*client._http.identity, session]))


def _latest(words: list[str]) -> list[str]:
    """As many as a request holds. None is cut short, since the start of an address is another address."""
    kept: list[str] = []
    room = MAX_TEXT_BYTES
    for text in reversed(words):
        text = text.encode(errors="backslashreplace").decode()
        if len(kept) < MAX_TEXTS and (size := len(json.dumps(text, ensure_ascii=False).encode()) + 1) <= room:
            kept.append(text)
            room -= size
    return kept[::-1] or [""]


def _batches(names: list[str]) -> list[list[str]]:
    return [names[start : start + MAX_NAMES] for start in range(0, len(names), MAX_NAMES)]
