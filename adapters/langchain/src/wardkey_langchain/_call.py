"""Takes one tool call through the gate."""

import json
from collections.abc import Callable, Iterator
from typing import Any

from langchain.agents.middleware import ToolCallRequest
from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_function
from langgraph.types import Command
from pydantic import BaseModel

from wardkey_client import Action, Held, OverBudgetError, Refused, Session, WardkeyError
from wardkey_client.adapter import fault_in

from ._interrupts import pause, report_answers
from ._messages import mark_results, messages_of
from ._watch import Grant

MAX_ENTRIES = 100
MAX_WAIT_SECONDS = 60
"""How long a call waits for the result of the same call in another process."""


class ToolReportedError(Exception):
    """Stands in the record for a failure that the tool gave as a message."""


async def guarded_call(
    session: Session, request: ToolCallRequest, handler: Callable[..., Any], *, is_async: bool
) -> Any:
    result = await _answer(session, request, handler, is_async)
    mark_results(session, _own_messages(result, request.tool_call["id"]))
    return result


async def _answer(
    session: Session, request: ToolCallRequest, handler: Callable[..., Any], is_async: bool
) -> Any:
    call, grant = request.tool_call, Grant(request)
    failure: ToolMessage | None = None

    def reply(content: Any, status: str) -> ToolMessage:
        return ToolMessage(content, name=call["name"], tool_call_id=call["id"], status=status)

    def raise_if_failed(result: Any) -> Any:
        """The framework may turn a tool's exception into a message. The action still counts as failed."""
        nonlocal failure
        if isinstance(result, ToolMessage) and result.status == "error":
            failure = result
            raise grant.error or ToolReportedError(str(result.text))
        return result

    def execute(arguments: dict[str, Any]) -> Any:
        with grant.open(arguments) as exact_request:
            return raise_if_failed(handler(exact_request))

    async def execute_async(arguments: dict[str, Any]) -> Any:
        with grant.open(arguments) as exact_request:
            return raise_if_failed(await handler(exact_request))

    if request.tool is None:
        return reply(f"There is no tool named `{call['name']}`.", "error")
    schema = convert_to_openai_function(request.tool).get("parameters", {})
    if fault := fault_in(call["args"], _whole_schema(request.tool) or schema):
        return reply(fault, "error")
    call_id, action = await _current_action(session, request)
    await report_answers(session, call, action)
    try:
        outcome = await session.attempt(
            call["name"],
            call["args"],
            execute_async if is_async else execute,
            call_id=call_id,
            wait=MAX_WAIT_SECONDS,
            on_pending=lambda held: pause(call, held),
            definition={"description": request.tool.description, "inputSchema": schema},
            record=lambda result: next((each.content for each in _own_messages(result, call["id"])), ""),
            had_no_effect=lambda error: grant.had_invalid_input,
        )
    except Exception:
        if failure is None:
            raise
        return failure
    finally:
        # A sub-agent with another key has labels of its own, which the next process would not find.
        if len(session.readings.clients()) > 1:
            await session.flush()
    if isinstance(outcome, Held):
        pause(call, outcome.action)
    if isinstance(outcome, Refused):
        if isinstance(outcome.error, OverBudgetError):
            raise outcome.error
        return reply(outcome.message, "error")
    if not outcome.is_recorded:
        return outcome.result
    # Another client may have recorded the result, as any JSON.
    is_content = isinstance(outcome.result, str | list)
    return reply(outcome.result if is_content else json.dumps(outcome.result), "success")


async def _current_action(session: Session, request: ToolCallRequest) -> tuple[str, Action]:
    """Finds the call's action, without claiming it, and the call id by which the server knows it.

    LangGraph enters a tool again after an error or an interrupt inside it. Each entry is a new proposal, so a
    read runs again, and a write is held as a retry.
    """
    call = request.tool_call
    for entry in range(MAX_ENTRIES):
        call_id = f"{call['id']}#{entry}" if entry else str(call["id"])
        action = await session.propose(call["name"], call["args"], call_id=call_id)
        if action.state != "failed" and (action.state, action.effect) != ("reconciled", "none"):
            return call_id, action
    raise WardkeyError(
        f"`{call['name']}` has failed or paused {MAX_ENTRIES} times. Start a new turn.", action
    )


def _whole_schema(tool: BaseTool) -> dict[str, Any] | None:
    """The schema of a Pydantic model. The one that LangChain gives to a provider ends at any recursion."""
    model = tool.tool_call_schema if tool.args_schema else None
    return model.model_json_schema() if isinstance(model, type) and issubclass(model, BaseModel) else None


def _own_messages(result: Any, call_id: str | None) -> Iterator[ToolMessage]:
    """The messages that answer the call, among those that a tool returns or that its commands add."""
    for part in result if isinstance(result, list) else [result]:
        for message in messages_of(part.update) if isinstance(part, Command) else [part]:
            if isinstance(message, ToolMessage) and message.tool_call_id == call_id:
                yield message
