"""Makes the guarded copy of a function tool. MCP tools and agents used as tools are function tools too."""

import json
from copy import copy
from typing import Any

from agents import FunctionTool, ModelBehaviorError, RunContextWrapper, UserError
from agents.tool import (
    maybe_invoke_function_tool_failure_error_function,
    set_function_tool_failure_error_function,
)
from agents.tool_context import ToolContext

from wardkey_client import Action, OverBudgetError, Refused, Returned, WardkeyError
from wardkey_client.adapter import fault_in

from ._guardrails import cancelling
from ._turn import parse_arguments, require_turn, running_turn

MAX_WAIT_SECONDS = 60
"""How long a call waits for the result of the same call in another process."""


def guarded(tool: FunctionTool, *, is_agent: bool) -> FunctionTool:
    name = tool.qualified_name
    # The SDK keeps one approval for each call, so a reviewer's yes would also answer the tool's question.
    if tool.needs_approval:
        raise UserError(
            f"`{name}` asks for an approval of its own. Remove its `needs_approval` or `require_approval`, "
            'and give the policy a rule with `then = "review"` and `ask = "end_user"`.'
        )
    # The SDK turns an exception into a result, which would be recorded as a success. This copy raises it.
    raising = set_function_tool_failure_error_function(copy(tool), None)

    async def needs_approval(
        context: RunContextWrapper[Any], arguments: dict[str, Any], call_id: str
    ) -> bool:
        turn = require_turn(name)
        if fault_in(arguments, tool.params_json_schema):
            return False
        action = await turn.session.propose(name, arguments, call_id=call_id)
        turn.actions[call_id] = action
        return action.state == "pending"

    async def run(context: ToolContext[Any], arguments: dict[str, Any]) -> Any:
        token = running_turn.set(require_turn(name).for_subagent())
        try:
            return await raising.on_invoke_tool(context, json.dumps(arguments))
        finally:
            running_turn.reset(token)

    async def attempt(context: ToolContext[Any], arguments: dict[str, Any]) -> Any:
        outcome = await require_turn(name).session.attempt(
            name,
            arguments,
            # A sub-agent may pause and be entered again, so its action is only the permission to delegate.
            lambda exact: "Delegated." if is_agent else run(context, exact),
            call_id=context.tool_call_id,
            wait=MAX_WAIT_SECONDS,
            on_pending=_stop_waiting,
            definition={"description": tool.description, "inputSchema": tool.params_json_schema},
            had_no_effect=lambda error: _is_invalid_input(error, tool),
        )
        if isinstance(outcome, Returned):
            return await run(context, arguments) if is_agent else outcome.result
        if isinstance(outcome, Refused) and isinstance(outcome.error, OverBudgetError):
            raise outcome.error
        return outcome.message

    async def invoke(context: ToolContext[Any], text: str) -> Any:
        if (arguments := parse_arguments(text)) is None:
            return f"The arguments of `{name}` are not a JSON object."
        if fault := fault_in(arguments, tool.params_json_schema):
            return fault
        try:
            return await attempt(context, arguments)
        except _PendingError as pending:
            return str(pending)
        except Exception as error:
            # Wardkey's errors end the run, also those that come from a sub-agent.
            if isinstance(error, WardkeyError | UserError) or isinstance(error.__cause__, WardkeyError):
                raise
            message = await maybe_invoke_function_tool_failure_error_function(
                function_tool=tool, context=context, error=error
            )
            if message is None:
                raise
            return message

    gated = copy(tool)
    gated.needs_approval = needs_approval
    gated.on_invoke_tool = invoke
    gated.tool_input_guardrails = [cancelling(each, name) for each in tool.tool_input_guardrails or ()]
    return gated


class _PendingError(Exception):
    """A call is held although the SDK can no longer pause for it, as after `always_approve`."""


def _stop_waiting(action: Action) -> None:
    raise _PendingError(action.message)


def _is_invalid_input(error: BaseException, tool: FunctionTool) -> bool:
    prefix = f"Invalid JSON input for tool {tool.name}"
    return isinstance(error, ModelBehaviorError) and str(error).partition(":")[0] == prefix
