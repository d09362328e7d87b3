"""The capability for an agent whose model passes the gateway."""

from collections.abc import Sequence
from typing import Any

from pydantic_ai import RunContext, UserError
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.models import ModelRequestContext

from wardkey_client.adapter import server_url

from ._capability import KeepsTurn
from ._events import OnEvent
from ._models import candidates, is_gateway
from ._subagents import inherit_in_subagents
from ._turn import EndUser, Turn


class Gateway(KeepsTurn):
    """Names the session and run to the gateway, surfaces its events, and raises its blocks as `BlockedError`.

    Args:
        url: The server's address, which the model's base URL must match. The default is as for `Client`.
        on_event: Called with each `ProcessorEvent` as it arrives. It may be async.
        end_user: As for `Guard`.
    """

    # Under one id, a run's capability replaces its agent's.
    id: str | None = "wardkey_gateway"

    def __init__(
        self, url: str | None = None, *, on_event: OnEvent | None = None, end_user: EndUser | None = None
    ) -> None:
        super().__init__(end_user)
        self._url = server_url(url)
        self._on_event = on_event

    def _turn(self, ctx: RunContext[Any]) -> Turn:
        inherit_in_subagents()
        turn = super()._turn(ctx)
        turn.gateway, turn.on_event = self._url, self._on_event
        return turn

    def get_ordering(self) -> CapabilityOrdering:
        # From here the check below sees the model that the other hooks have chosen.
        return CapabilityOrdering(position="innermost")

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        # Otherwise a forgotten base URL would send the Wardkey key, and unguarded text, to the provider.
        if not any(is_gateway(each.base_url, self._url) for each in candidates(request_context.model)):
            raise UserError(
                f"The model `{request_context.model.model_name}` does not pass the gateway, so nothing was "
                f"sent. Set its base URL to {self._url}/v1 for OpenAI, or to {self._url} for Anthropic."
            )
        return request_context

    @classmethod
    def combine(cls, capabilities: Sequence[AbstractCapability[Any]]) -> AbstractCapability[Any]:
        raise UserError("An agent or a run takes one `Gateway`. Remove the others.")
