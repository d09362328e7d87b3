"""The conformance host for the OpenAI Agents SDK."""

import sqlite3
from importlib.metadata import version

from agents import RunState, SQLiteSession, function_tool, set_default_openai_api
from wardkey_openai_agents import Agent, Client, Runner, StillHeldError, held_actions, load_state

from harness import TICKET, pay, serve

set_default_openai_api("chat_completions")
paused = sqlite3.connect("paused.db", isolation_level=None)
paused.execute("CREATE TABLE IF NOT EXISTS runs (action PRIMARY KEY, chat, state)")


@function_tool
def refund(order: str, amount: int) -> str:
    """Refunds an order."""
    return pay(order, amount)


@function_tool
def read_ticket(ticket: str) -> str:
    """Reads a ticket."""
    return TICKET


clerk = Agent("Clerk", model="gpt-5.2", tools=[refund, read_ticket])
agent = Agent("Support", model="gpt-5.2", tools=[refund, read_ticket, clerk.as_tool("clerk", "Does a task.")])


async def run(chat, prompt_or_state):
    try:
        result = await Runner.run(agent, prompt_or_state, session=SQLiteSession(chat, "history.db"))
    except StillHeldError as error:
        return {"held": [error.action.id]}
    if isinstance(prompt_or_state, RunState):
        paused.execute("DELETE FROM runs WHERE chat = ?", [chat])
    held = [action.id for action in held_actions(result).values()]
    for action_id in held:
        paused.execute("REPLACE INTO runs VALUES (?, ?, ?)", [action_id, chat, result.to_state().to_string()])
    return {"held": held} if held else {"text": result.final_output}


async def resume(action_id):
    action = await Client().action(action_id)
    [(saved,)] = paused.execute("SELECT state FROM runs WHERE action = ?", [action_id])
    return await run(action.session, await load_state(agent, saved, action.session))


async def answer(chat, approve):
    [(saved,)] = paused.execute("SELECT state FROM runs WHERE chat = ?", [chat])
    state = await load_state(agent, saved, chat)
    [item] = state.get_interruptions()
    if approve:
        state.approve(item)
    else:
        state.reject(item)
    return await run(chat, state)


serve(version("openai-agents"), delegate=("clerk", "input"), say=run, resume=resume, answer=answer)
