"""Guards the tools of LangChain agents and LangGraph graphs with Wardkey."""

from wardkey_client import Client

from ._guard import Guard, GuardState
from ._interrupts import Answer
from ._resume import afind_interrupt, find_interrupt
from ._tool_node import GuardedToolNode
from ._watch import UnguardedToolError

__all__ = [
    "Answer",
    "Client",
    "Guard",
    "GuardState",
    "GuardedToolNode",
    "UnguardedToolError",
    "afind_interrupt",
    "find_interrupt",
]
