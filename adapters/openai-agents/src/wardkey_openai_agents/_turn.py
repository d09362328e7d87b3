"""What a run shares with its handoffs and sub-agents: the session, the actions and the host's answers."""

import json
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

from agents import AgentsException, RunContextWrapper, ToolApprovalItem, UserError

from wardkey_client import Action, AwaitingApprovalError, Session


class StillHeldError(AwaitingApprovalError, AgentsException):
    """The host approved a call that waits for a reviewer. The SDK cannot pause on an approved call."""

    def __init__(self, message: str, action: Action | None = None) -> None:
        AwaitingApprovalError.__init__(self, message, action)


@dataclass
class Turn:
    session: Session
    unanswered: list[ToolApprovalItem] = field(default_factory=list)
    """The paused calls of a resumed run, until the server has heard the host's answer to them."""
    actions: dict[str, Action] = field(default_factory=dict)
    """The action of each call that was judged, by the call's id."""
    is_new: bool = False
    """True until the first model call that follows the user's words."""
    held_message: str | None = None
    """The server's words on the held calls of earlier turns."""
    needs_run: bool = False
    """True until a resumed run has the id of its turn, which the server kept with the held calls."""

    def for_subagent(self) -> "Turn":
        return replace(self, session=self.session.subagent(), is_new=False, held_message=None)

    async def before_model_call(self) -> str | None:
        """Sends any new notes. Returns what the model should know of the held calls of earlier turns."""
        await self.session.flush_if_available()
        if self.is_new or self.held_message:
            self.held_message = await self.session.held_message()
        self.is_new = False
        return self.held_message

    async def report_answers(self, agent: object, context: RunContextWrapper[Any]) -> None:
        """Tells the server how the host has answered one agent's paused calls, before any of them runs."""
        for item in [item for item in self.unanswered if item.call_id not in self.actions]:
            if action := await action_of(self.session, item):
                self.actions[item.call_id or ""] = action
        if self.needs_run and self.actions:
            self.session.run = (await self.session.client.action(next(iter(self.actions.values())).id)).run
        self.needs_run = False
        for item in [item for item in self.unanswered if item.agent is agent]:
            call_id = item.call_id or ""
            is_approved = context.get_approval_status(
                item.tool_name or "", call_id, tool_namespace=item.tool_namespace, existing_pending=item
            )
            if is_approved is None or (action := self.actions.get(call_id)) is None:
                continue
            if not is_approved:
                await self.session.decline(action.id)
            elif action.state == "pending" and (await self.session.confirm(action.id)).state == "pending":
                raise StillHeldError(
                    f"`{action.tool}` waits for a reviewer, whom `RunState.approve` cannot replace. "
                    "Resume from the saved state once they have decided.",
                    action,
                )
            self.unanswered.remove(item)


running_turn: ContextVar[Turn | None] = ContextVar("wardkey_turn", default=None)


def require_turn(tool: str) -> Turn:
    if (turn := running_turn.get()) is None:
        raise UserError(f"`{tool}` did not run. Run its agent with `Runner` from `wardkey_openai_agents`.")
    return turn


async def action_of(session: Session, item: ToolApprovalItem) -> Action | None:
    """Finds a paused call's action again. The SDK also pauses for unguarded tools."""
    raw = item.raw_item
    kind = raw.get("type") if isinstance(raw, dict) else raw.type
    if kind != "function_call" or (arguments := parse_arguments(item.arguments)) is None:
        return None
    return await session.propose(item.qualified_name or "", arguments, call_id=item.call_id or "")


def parse_arguments(text: str | None) -> dict[str, Any] | None:
    try:
        arguments = json.loads(text or "{}", parse_constant=_refuse_constant)
    except (ValueError, RecursionError):
        return None
    return arguments if isinstance(arguments, dict) else None


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON.")
