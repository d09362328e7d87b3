"""A refund agent. `agent.py start` runs it until a call is held, and `agent.py resume` goes on from there."""

import asyncio
import os
import sqlite3
import sys
from contextlib import closing
from decimal import Decimal
from pathlib import Path

from pydantic_ai import Agent, DeferredToolRequests, ModelMessage, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import AgentInfo, FunctionModel

from wardkey_pydantic_ai import Guard, resume

SAVED = Path("conversation.json")
HELD = Path("held-action.txt")
ORDERS: dict[str, dict[str, str | int]] = {"A-1001": {"item": "kettle", "paid_usd": 80}}


def scripted(messages: list[ModelMessage], _: AgentInfo) -> ModelResponse:
    steps: list[ToolCallPart | TextPart] = [
        ToolCallPart("look_up_order", {"order": "A-1001"}),
        ToolCallPart("refund", {"order": "A-1001", "amount": 80}),
        TextPart("Your refund of $80 is on its way."),
    ]
    return ModelResponse([steps[sum(isinstance(message, ModelResponse) for message in messages)]])


agent = Agent(
    "openai:gpt-5.2" if os.environ.get("OPENAI_API_KEY") else FunctionModel(scripted),
    instructions="Look the order up, then refund a broken item in full without asking further questions.",
    output_type=[str, DeferredToolRequests],
    capabilities=[Guard(defer=True)],
)


@agent.tool_plain
def look_up_order(order: str) -> dict[str, str | int] | None:
    """Find what was bought and what was paid."""
    return ORDERS.get(order)


@agent.tool_plain
def refund(order: str, amount: Decimal) -> dict[str, str]:
    """Pay an amount in US dollars back to the customer."""
    # This bank pays whenever it is asked. Only Wardkey stands between it and a second refund.
    with closing(sqlite3.connect("bank.sqlite")) as bank, bank:
        bank.execute("CREATE TABLE IF NOT EXISTS refunds (order_id TEXT, amount TEXT)")
        row = bank.execute("INSERT INTO refunds VALUES (?, ?)", (order, str(amount)))
    return {"reference": f"re_{row.lastrowid}"}


def main() -> None:
    if sys.argv[1:] == ["start"]:
        result = agent.run_sync("The kettle in order A-1001 arrived broken. Please refund it.")
    elif sys.argv[1:] == ["resume"]:
        result = asyncio.run(resume(agent, SAVED.read_bytes()))
    else:
        sys.exit(__doc__)

    if isinstance(result.output, DeferredToolRequests):
        SAVED.write_bytes(result.all_messages_json())
        [held, *_] = (entry["wardkey"] for entry in result.output.metadata.values())
        HELD.write_text(held["id"])
        print("Agent: suspended until a reviewer decides.")
    else:
        print(f"Agent: {result.output}")


if __name__ == "__main__":
    main()
