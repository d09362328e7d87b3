"""The data events of processors, and their way to the host."""

import inspect
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from pydantic import BaseModel
from pydantic_ai import CapabilityEvent, RunContext

logger = logging.getLogger("wardkey")


@dataclass(kw_only=True)
class ProcessorEvent(CapabilityEvent, namespace="wardkey"):
    """Something that a processor reported, such as the run's cost. `type` decides its `payload`."""

    type: str
    processor: str | None = None
    payload: Any = None
    """The event's `data`, a name that the framework keeps for itself."""


OnEvent: TypeAlias = Callable[[ProcessorEvent], Awaitable[object] | None]


class WireEvent(BaseModel):
    type: str
    processor: str | None = None
    data: Any = None


@dataclass(frozen=True)
class Audience:
    """Those who hear of one step's events: the run's event stream, and the host's callback."""

    ctx: RunContext[Any]
    on_event: OnEvent | None

    async def tell(self, wire: WireEvent) -> None:
        event = await self.ctx.emit(
            ProcessorEvent(type=wire.type, processor=wire.processor, payload=wire.data)
        )
        if self.on_event is None:
            return
        try:
            if inspect.isawaitable(told := self.on_event(event)):
                await told
        except Exception:
            # The provider's SDK would take it for a broken connection, and send the request again.
            logger.exception("`on_event` failed on a `%s` event.", event.type)
