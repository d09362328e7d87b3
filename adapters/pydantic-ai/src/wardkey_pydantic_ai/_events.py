"""The data events of processors, and their way to the host."""

import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from pydantic import BaseModel
from pydantic_ai import CapabilityEvent, RunContext

from wardkey_client.adapter import call_host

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


async def tell(ctx: RunContext[Any] | None, on_event: OnEvent | None, wire: WireEvent) -> None:
    """Gives an event to the run's event stream, and to the host's callback."""
    event = ProcessorEvent(type=wire.type, processor=wire.processor, payload=wire.data)
    if ctx is not None:
        event = await ctx.emit(event)
    try:
        if on_event is not None:
            await call_host(on_event, event)
    except Exception:
        # The provider's SDK would take it for a broken connection, and send the request again.
        logger.exception("`on_event` failed on a `%s` event.", event.type)
