"""Finds a pause again, and keeps the turns that the thread has had since.

LangGraph resumes an earlier checkpoint by forking the thread there, which leaves those turns behind. So the
config that resumes it carries their messages to the guard.
"""

from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, RemoveMessage
from langchain_core.runnables import RunnableConfig
from langgraph.config import get_config
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.pregel import Pregel
from langgraph.types import Interrupt, StateSnapshot

from wardkey_client import Action

from ._messages import messages_of

Paused = tuple[Interrupt, RunnableConfig]

_FORK_KEY = "__wardkey_fork"


@dataclass
class _Fork:
    paused_ids: set[str | None]
    """The thread's messages at the pause."""
    latest: list[BaseMessage] = field(repr=False)
    """The thread's messages before the resume."""
    is_merged: bool = False


def find_interrupt(graph: Pregel[Any, Any, Any, Any], action: Action) -> Paused | None:
    """The interrupt that waits for an action, and the config that resumes it, once. None if it is over."""
    latest = None
    for snapshot in graph.get_state_history({"configurable": {"thread_id": action.session}}):
        latest = latest or snapshot
        if found := _interrupt_in(snapshot, action):
            return found, _resuming_config(snapshot, latest)
    return None


async def afind_interrupt(graph: Pregel[Any, Any, Any, Any], action: Action) -> Paused | None:
    """Like `find_interrupt`, for an async checkpointer."""
    latest = None
    async for snapshot in graph.aget_state_history({"configurable": {"thread_id": action.session}}):
        latest = latest or snapshot
        if found := _interrupt_in(snapshot, action):
            return found, _resuming_config(snapshot, latest)
    return None


def restore_later_turns(messages: list[BaseMessage]) -> dict[str, Any] | None:
    """The update that puts a fork's resumed step after the turns that the thread has had since the pause."""
    fork: _Fork | None = get_config().get("configurable", {}).get(_FORK_KEY)
    # A subgraph may have messages of its own, which are no part of the thread's.
    if fork is None or fork.is_merged or not any(message.id in fork.paused_ids for message in messages):
        return None
    fork.is_merged = True
    step = max((index for index, each in enumerate(messages) if isinstance(each, AIMessage)), default=0)
    resumed = [each for each in messages[:step] if each.id not in fork.paused_ids] + messages[step:]
    resumed_ids = {message.id for message in resumed}
    others = [message for message in fork.latest if message.id not in resumed_ids]
    return {"messages": [RemoveMessage(REMOVE_ALL_MESSAGES), *others, *resumed]}


def _interrupt_in(snapshot: StateSnapshot, action: Action) -> Interrupt | None:
    for task in snapshot.tasks:
        for each in task.interrupts:
            if task.result is None and isinstance(each.value, dict) and each.value.get("action") == action.id:
                return each
    return None


def _resuming_config(paused: StateSnapshot, latest: StateSnapshot) -> RunnableConfig:
    if paused is latest:
        return paused.config
    fork = _Fork({message.id for message in messages_of(paused.values)}, messages_of(latest.values))
    return {"configurable": {**paused.config["configurable"], _FORK_KEY: fork}}
