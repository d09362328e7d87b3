"""A tool can say that its failure changed nothing, and nobody can say it in the tool's place."""

import asyncio

import pytest
from fastmcp.client.transports import StdioTransport
from pydantic_ai import Agent, ModelRetry, RunContext, Tool, ToolFailed
from pydantic_ai.mcp import MCPToolset

from script import returns, scripted
from server import DESK, NODE
from wardkey_pydantic_ai import AwaitingApprovalError, Guard, no_effect

STORE = ("store", {})


def effects(server):
    return [(action["state"], action.get("effect")) for action in server.actions()]


def twice(**settings):
    return Agent(scripted(STORE, STORE), capabilities=[Guard(wait=0)], **settings)


def failing_once(make_error, is_async):
    runs = []

    def store():
        runs.append("run")
        if len(runs) == 1:
            raise make_error()
        return "stored"

    async def store_async():
        return store()

    return Tool(store_async if is_async else store, name="store", timeout=30)


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    "make_error",
    [lambda: ModelRetry("Busy."), lambda: no_effect(ToolFailed("Busy."))],
    ids=["ModelRetry", "no_effect"],
)
async def test_the_same_call_then_runs_with_no_review(server, make_error, is_async):
    result = await twice(tools=[failing_once(make_error, is_async)]).run("go")

    assert [message.parts[0].content for message in result.all_messages()[2::2]] == ["Busy.", "stored"]
    assert effects(server) == [("failed", "none"), ("returned", None)]


async def test_a_retry_under_the_failed_calls_own_id_runs(server):
    call = (*STORE, "call_0")
    tools = [failing_once(lambda: ModelRetry("Busy."), is_async=True)]

    result = await Agent(scripted(call, call), tools=tools, capabilities=[Guard(wait=0)]).run("go")

    assert returns(result)[-1].content == "stored"
    assert effects(server) == [("failed", "none"), ("returned", None)]


async def test_a_marked_exception_keeps_its_type_under_two_guards(server):
    tool = failing_once(lambda: no_effect(KeyError("order")), is_async=True)

    with pytest.raises(KeyError):
        await twice(toolsets=[Guard().tool(tool)]).run("go")
    assert effects(server) == [("failed", "none")]


def test_outside_a_guarded_tool_the_error_is_only_returned():
    error = KeyError()
    assert no_effect(error) is error


async def assert_the_retry_is_held(server, agent):
    with pytest.raises(AwaitingApprovalError) as held:
        await agent.run("go")
    assert held.value.action.verdict.cause == "retry"
    assert effects(server)[0] == ("failed", "unknown")


async def test_a_mark_holds_only_for_its_own_exception(server):
    def store():
        try:
            raise no_effect(OSError())
        except OSError as error:
            raise ToolFailed("The second way failed too.") from error

    await assert_the_retry_is_held(server, twice(tools=[store]))


async def test_the_frameworks_retry_for_a_timeout_says_nothing(server):
    async def store():
        await asyncio.Event().wait()

    await assert_the_retry_is_held(server, twice(tools=[Tool(store, timeout=0.01)]))


@pytest.mark.parametrize("reworded", [False, True])
async def test_a_retry_that_relays_an_mcp_servers_error_says_nothing(server, reworded):
    async def reword(_ctx, call_tool, name, arguments):
        try:
            return await call_tool(name, arguments)
        except ModelRetry as error:
            raise ModelRetry(f"The server said: {error}") from None

    toolset = MCPToolset(
        StdioTransport(NODE, [DESK], keep_alive=False), process_tool_call=reword if reworded else None
    )
    await assert_the_retry_is_held(server, twice(toolsets=[toolset]))


@pytest.mark.parametrize("make_error", [lambda: ModelRetry("Full."), lambda: no_effect(ToolFailed("Full."))])
async def test_an_inner_actions_word_does_not_cover_the_tool_around_it(server, make_error):
    def save(*_):
        raise make_error()

    memory = Guard().memory(load={}.get, save=save)

    async def store(ctx: RunContext):
        await memory.write(ctx, "notes", "A note.")

    await assert_the_retry_is_held(server, twice(tools=[store]))
    assert effects(server)[1] == ("failed", "none")
