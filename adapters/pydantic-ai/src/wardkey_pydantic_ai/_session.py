"""Tells the server what a turn's models have read, under each key that the turn uses."""

import asyncio
import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from pydantic_ai import UserError

from ._client import Client
from ._marks import key_digest
from ._readings import Reading

MAX_TEXTS = 256
MAX_TEXT_BYTES = 4 * 2**20 - 2**14
"""The server's limit on a body, less room for the other fields."""
MAX_NAMES = 4096


@dataclass
class _Side:
    """The server keeps a session apart for each key."""

    client: Client
    is_guest: bool
    """Only a sub-agent has this key. Its policy may trust what the parent's does not, so it gets no words."""
    has_words: bool = False
    told: set[Reading] = field(default_factory=set)
    labels: set[str] = field(default_factory=set)


class Session:
    """One turn's view of its session, which its sub-agents share. Whatever it sends is safe to send twice."""

    def __init__(self, name: str, words: list[str]) -> None:
        self.name = name
        self.words = words
        self.end_user: str | None = None
        self._readings: dict[Reading, None] = {}
        self._sides: dict[tuple[str, str], _Side] = {}
        # A sub-agent may run on another thread's loop.
        self._locks: dict[asyncio.AbstractEventLoop, asyncio.Lock] = {}

    def belongs_to(self, end_user: str) -> None:
        if self.end_user not in (None, end_user):
            raise UserError("This run names two different end users. Give `end_user` in one place.")
        self.end_user = end_user

    def note(self, readings: Iterable[Reading]) -> None:
        self._readings.update(dict.fromkeys(readings))

    def join(self, client: Client, *, is_guest: bool) -> _Side:
        side = self._sides.setdefault(client._http.identity, _Side(client, is_guest))
        side.is_guest &= is_guest
        return side

    def clients(self) -> list[Client]:
        return [side.client for side in list(self._sides.values())]

    async def tell(self, side: _Side, words_in_run: str | None) -> None:
        """Bring one side up to date, with the user's words if a run is named for them."""
        async with self._lock():
            await self._tell_readings(side)
            if words_in_run is not None and not side.has_words and not side.is_guest:
                # Even no words make an input, since the policy may say that this agent's user is an outsider.
                await self._post(side, "inputs", source="user", texts=_latest(self.words), run=words_in_run)
                side.has_words = True
            for other in list(self._sides.values()):
                if other is not side:
                    await self._label(side, await self._post(other, "recalls"), "What another agent read")

    async def tell_all(self) -> None:
        for side in list(self._sides.values()):
            await self.tell(side, None)

    async def recall(self, side: _Side, store: str) -> None:
        await self._post(side, "recalls", stores=[store])
        if len(self._sides) > 1:
            await self.tell_all()

    async def _tell_readings(self, side: _Side) -> None:
        key = key_digest(side.client, self.name)
        due = [
            each for each in list(self._readings) if each not in side.told and key not in each.claimed_under
        ]

        def named(kind: str) -> list[str]:
            return sorted({reading.name for reading in due if reading.kind == kind})

        for tools in _batches(named("earlier")):
            await self._post(side, "recalls", tools=tools)
        for tools in _batches(named("result")):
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
        labels = await side.client._tell(self.name, route, end_user=self.end_user, **fields)
        side.labels = set(labels)
        return labels

    def _lock(self) -> asyncio.Lock:
        return self._locks.setdefault(asyncio.get_running_loop(), asyncio.Lock())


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
