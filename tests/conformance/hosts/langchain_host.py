"""The conformance host for LangChain's `create_agent`."""

from contextlib import asynccontextmanager
from importlib.metadata import version

from langchain.agents import create_agent
from langchain.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.types import Command
from wardkey_langchain import Guard, afind_interrupt

from harness import TICKET, pay, serve

model = ChatOpenAI(model="gpt-5.2", use_responses_api=False)
guard = Guard()


@tool
def refund(order: str, amount: int) -> str:
    """Refunds an order."""
    return pay(order, amount)


@tool
def read_ticket(ticket: str) -> str:
    """Reads a ticket."""
    return TICKET


clerk_agent = create_agent(model, [refund, read_ticket], middleware=[guard])


@tool
async def clerk(prompt: str) -> str:
    """Gives a task to a clerk."""
    return (await clerk_agent.ainvoke({"messages": prompt}))["messages"][-1].text


@asynccontextmanager
async def open_agent():
    async with AsyncSqliteSaver.from_conn_string("threads.db") as saver:
        yield create_agent(model, [refund, read_ticket, clerk], middleware=[guard], checkpointer=saver)


def reply(result):
    if interrupts := result.get("__interrupt__"):
        return {"held": [each.value["action"] for each in interrupts]}
    return {"text": result["messages"][-1].text}


async def say(chat, text):
    async with open_agent() as agent:
        return reply(await agent.ainvoke({"messages": text}, {"configurable": {"thread_id": chat}}))


async def resume(action_id):
    async with open_agent() as agent:
        interrupt, config = await afind_interrupt(agent, await guard.client.action(action_id))
        command = Command(resume={interrupt.id: {"type": "check", "action": action_id}})
        return reply(await agent.ainvoke(command, config))


async def answer(chat, approve):
    async with open_agent() as agent:
        config = {"configurable": {"thread_id": chat}}
        [interrupt] = (await agent.aget_state(config)).interrupts
        decision = {"type": "approve" if approve else "reject", "action": interrupt.value["action"]}
        return reply(await agent.ainvoke(Command(resume={interrupt.id: decision}), config))


serve(version("langchain"), say=say, resume=resume, answer=answer)
