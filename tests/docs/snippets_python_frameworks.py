"""The blocks of langchain.md and openai-agents.md in their settings. test_docs.py fills this file in."""

import asyncio
import os
from pathlib import Path

from wardkey_client import Client

refunds, delivered = [], []


def ran(block):
    with Path(os.environ["RAN"]).open("a") as file:
        print(block, file=file)


def pay(order: str, amount: int) -> str:
    """Refunds an order."""
    refunds.append(amount)
    return "Refunded."


def deliver(*message):
    delivered.append(message)


async def approve_and_resume_twice(action_id, resume):
    action = await Client().action(action_id)
    await Client(key=os.environ["REVIEWER_KEY"]).review(action.id, "approve", digest=action.digest)
    await resume(action)
    await resume(action)
    assert (refunds, delivered) == ([40, 80], [("chat-1", "Done.")])
    refunds.clear()
    delivered.clear()


async def langchain():
    from langchain.tools import tool
    from langgraph.checkpoint.memory import InMemorySaver

    refund, checkpointer, said_yes = tool("refund")(pay), InMemorySaver(), True
    # <- langchain.md: create_agent(
    # <- langchain.md: afind_interrupt(
    # <- langchain.md: said_yes
    assert delivered.pop() == ("chat-1", "Done.")
    result = await agent.ainvoke({"messages": "Refund $80 for order A-1"}, config)
    await approve_and_resume_twice(result["__interrupt__"][0].value["action"], resume)

    def call_model(state):
        return {"messages": [("ai", "Done.")]}

    # <- langchain.md: StateGraph(
    assert graph.compile().invoke({"messages": "Hello"}, config)["wardkey_run"]


async def openai_agents():
    from agents import function_tool

    refund, paused, said_yes = function_tool(pay, name_override="refund"), {}, True
    # <- openai-agents.md: import Agent, Runner
    # <- openai-agents.md: def save(
    save(result)
    action = await Client().action(*paused)
    # <- openai-agents.md: def resume(
    # <- openai-agents.md: said_yes
    await resume(action)
    assert (delivered.pop(), delivered) == (("chat-1", "Done."), [])
    result = await Runner.run(agent, "Refund $80 for order A-1", session=SQLiteSession("chat-1", "chats.db"))
    save(result)
    await approve_and_resume_twice(list(paused)[-1], resume)


os.environ.update(OPENAI_BASE_URL=f"{os.environ['PROVIDER']}/v1", OPENAI_API_KEY="none")
with asyncio.Runner() as runner:
    runner.run(langchain())
    runner.run(openai_agents())
