"""Keeps the SDK from pausing on a call that nobody has held."""

from typing import Any

from agents import Agent, ModelResponse, RunContextWrapper, RunHooks, ToolApprovalItem

from ._turn import parse_arguments


class GuardHooks(RunHooks[Any]):
    """The SDK pauses on arguments that are no JSON object, and nobody would ever resume that run.

    The host's own hooks are called as before.
    """

    def __init__(self, own: RunHooks[Any] | None) -> None:
        self._own = own or RunHooks()
        for name in dir(RunHooks()):
            if name.startswith("on_") and name != "on_llm_end":
                setattr(self, name, getattr(self._own, name))

    async def on_llm_end(
        self, context: RunContextWrapper[Any], agent: Agent[Any], response: ModelResponse
    ) -> None:
        await self._own.on_llm_end(context, agent, response)
        for item in response.output:
            # This only brings the call to the guarded tool, which reads no arguments as `{}`.
            if item.type == "function_call" and (
                not item.arguments or parse_arguments(item.arguments) is None
            ):
                context.approve_tool(ToolApprovalItem(agent, item))
