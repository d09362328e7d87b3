"""Ends the action of a call that a tool's guardrail stops. The SDK runs those after the call is judged."""

from typing import Any

from agents import ToolGuardrailFunctionOutput, ToolInputGuardrail, ToolInputGuardrailData

from ._turn import require_turn


def cancelling(guardrail: ToolInputGuardrail[Any], tool: str) -> ToolInputGuardrail[Any]:
    async def check(data: ToolInputGuardrailData) -> ToolGuardrailFunctionOutput:
        try:
            output = await guardrail.run(data)
        except Exception:
            await _cancel(tool, data.context.tool_call_id)
            raise
        if output.behavior["type"] != "allow":
            await _cancel(tool, data.context.tool_call_id)
        return output

    return ToolInputGuardrail(check, guardrail.get_name())


async def _cancel(tool: str, call_id: str) -> None:
    turn = require_turn(tool)
    if action := turn.actions.get(call_id):
        await turn.session.decline(action.id, is_answer=False)
