"""The guard for a graph that is built by hand."""

from collections.abc import Callable, Sequence
from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langgraph.prebuilt import ToolNode

from ._guard import Guard
from ._interrupts import node_answers


class GuardedToolNode(ToolNode):
    """A `ToolNode` whose tools run only on Wardkey's grant. It takes that class's options, but no wrapper."""

    def __init__(
        self, tools: Sequence[BaseTool | Callable[..., Any]], guard: Guard | None = None, **options: Any
    ) -> None:
        guard = guard or Guard()
        super().__init__(
            tools, wrap_tool_call=guard.wrap_tool_call, awrap_tool_call=guard.awrap_tool_call, **options
        )

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:  # noqa: A002
        token = node_answers.set([])
        try:
            return super().invoke(input, config, **kwargs)
        finally:
            node_answers.reset(token)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:  # noqa: A002
        token = node_answers.set([])
        try:
            return await super().ainvoke(input, config, **kwargs)
        finally:
            node_answers.reset(token)
