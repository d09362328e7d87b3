"""A support chat on Pydantic AI. It keeps each chat's history, and each paused run, in a file."""

from importlib.metadata import version
from pathlib import Path

from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults, ModelMessagesTypeAdapter
from wardkey_pydantic_ai import Client, Guard, resume

from harness import TICKET, pay, serve

MODEL = "openai-chat:gpt-5.2"
OUTPUT = [str, DeferredToolRequests]


def refund(order: str, amount: int) -> str:
    return pay(order, amount)


def read_ticket(ticket: str) -> str:
    return TICKET


async def clerk(prompt: str) -> str:
    return (await helper.run(prompt)).output


helper = Agent(MODEL, tools=[refund, read_ticket])
agent = Agent(MODEL, tools=[refund, read_ticket, clerk], output_type=OUTPUT, capabilities=[Guard(defer=True)])


def reply(chat, result):
    if isinstance(result.output, DeferredToolRequests):
        Path(f"{chat}.paused").write_bytes(result.all_messages_json())
        Path(f"{chat}.calls").write_text(" ".join(call.tool_call_id for call in result.output.approvals))
        return {"held": [entry["wardkey"]["id"] for entry in result.output.metadata.values()]}
    Path(f"{chat}.history").write_bytes(result.all_messages_json())
    return {"text": result.output}


async def say(chat, text):
    file = Path(f"{chat}.history")
    history = ModelMessagesTypeAdapter.validate_json(file.read_bytes()) if file.exists() else None
    return reply(chat, await agent.run(text, message_history=history, conversation_id=chat))


async def on_notice(action_id):
    chat = (await Client().action(action_id)).session
    return reply(chat, await resume(agent, Path(f"{chat}.paused").read_bytes()))


async def answer(chat, approve):
    answers = DeferredToolResults(approvals=dict.fromkeys(Path(f"{chat}.calls").read_text().split(), approve))
    return reply(
        chat, await resume(agent, Path(f"{chat}.paused").read_bytes(), deferred_tool_results=answers)
    )


serve(version("pydantic-ai-slim"), say=say, resume=on_notice, answer=answer)
