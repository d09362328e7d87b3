"""A guarded agent that also takes tools from the MCP gateway, which claims those itself."""

import asyncio
import json
from pathlib import Path

import httpx2
import pytest
from fastmcp.client.transports import StdioTransport
from pydantic_ai import UserError
from pydantic_ai.mcp import MCPToolset

from launcher import read_config
from office import ADA, DELEGATE, EVE, READ, TASK, Office, delegating, held, send
from provider_client import PROVIDER_KEY, Script, call
from script import returns, scripted
from server import DESK, NODE, Server
from stage import DRIVES, Stage
from wardkey_pydantic_ai import Client, DeniedError, Guard, RequestError, ServerUnavailableError

pytestmark = pytest.mark.anyio


@pytest.fixture(scope="module")
def desk_server(tmp_path_factory, provider):
    command = json.dumps([NODE, DESK])
    config = read_config(Path(__file__).with_name("mcp.toml"), PROVIDER=provider.url, COMMAND=command)
    with Server(tmp_path_factory.mktemp("desk"), config, {"PROVIDER_KEY": PROVIDER_KEY}) as server:
        yield server


@pytest.fixture
async def front(server, desk_server, provider, monkeypatch):
    async with httpx2.AsyncClient(trust_env=False) as http:
        front = Stage(desk_server, provider, http, monkeypatch)
        front.act_as(server.agent)
        yield front


@pytest.fixture
def served(front):
    return MCPToolset(f"{front.server.url}/mcp", auth=Client().mcp_auth(), tool_error_behavior="failed")


@pytest.fixture
def build(office: Office, served):
    def build(*steps, toolset=served, model=None, tools=(), mcp_gateway=("desk_*",), **options):
        guard = Guard(wait=0, mcp_gateway=mcp_gateway, **options)
        model = model or scripted(*steps)
        return office.agent(model=model, tools=tools, toolsets=[toolset], capabilities=[guard])

    return build


def remote(name, to=None):
    return f"desk_{name}", {"to": to} if to else {}


def outcomes(front):
    """Of all the agent's actions, in any session."""
    return [f"{action['tool']} {action['state']}" for action in front.server.actions()]


@pytest.mark.parametrize("drive", DRIVES)
async def test_each_call_is_one_action_in_the_guards_session_and_run(build, front, drive):
    agent = build(remote("find_customer"), remote("send", EVE), send(EVE))
    outcome = await drive(agent, TASK, conversation_id="chät")
    assert outcomes(front) == ["desk_find_customer returned", "desk_send returned", "send returned"]
    places = {(action["session"], action["run"]) for action in front.server.actions()}
    assert places == {("chät", outcome.result.run_id)}


async def test_an_untrusted_result_from_the_gateway_holds_a_local_write(build, office):
    action = await held(build(remote("read_ticket"), send(ADA), send(EVE)).run(TASK))
    assert "desk_read_ticket" in action.verdict.reason
    assert office.sent == [ADA]


async def test_a_trusted_result_from_the_gateway_vouches_for_a_local_write(build, office):
    await build(READ, remote("find_customer"), send("grace@example.com")).run(TASK)
    assert office.sent == ["grace@example.com"]


@pytest.mark.parametrize("read", [READ, remote("read_ticket")])
async def test_an_untrusted_read_holds_a_gateway_write_unless_the_user_named_its_target(build, front, read):
    await build(read, remote("send", EVE), remote("send", ADA)).run(TASK)
    assert outcomes(front) == [f"{read[0]} returned", "desk_send pending", "desk_send returned"]


async def test_a_held_call_is_an_error_for_the_model_and_needs_one_approval(build, front):
    agent = build(remote("close_account"), defer=True)
    result = await agent.run(TASK, conversation_id="chat")
    assert "pending" in returns(result)[0].content
    await front.server.decide_pending("approve")
    await agent.run("It is approved.", conversation_id="chat")
    assert outcomes(front) == ["desk_close_account returned"]


async def test_runs_that_share_a_connection_keep_their_own_sessions_and_end_users(build, front, served):
    agent = build([remote("find_customer"), remote("read_ticket")], end_user=lambda ctx: ctx.deps)
    users = ["ada", "bo", "cy"]
    async with served:
        await asyncio.gather(*(agent.run(TASK, deps=user, conversation_id=f"of-{user}") for user in users))
    places = sorted((action["session"], action["end_user"]) for action in front.server.actions())
    assert places == sorted([(f"of-{user}", user) for user in users] * 2)


async def test_a_sub_agent_inherits_the_option_and_its_task_vouches_for_nothing(build, office, front, served):
    helper = office.agent(remote("send", EVE), remote("send", ADA), toolsets=[served], capabilities=[])
    await build(READ, DELEGATE, tools=delegating(helper)).run(TASK)
    assert outcomes(front)[2:] == ["desk_send pending", "desk_send returned"]


async def test_a_call_that_passes_the_model_gateway_too_is_one_action(build, front):
    front.act_as("both")
    served = MCPToolset(f"{front.server.url}/mcp", auth=Client().mcp_auth())
    script = Script(front.provider, [call("desk_send", to=ADA), "Done."])
    await build(model=front.gateway_model(), toolset=served).run(f"Follow {script.id}.")
    assert outcomes(front) == ["desk_send returned"]


@pytest.mark.parametrize("from_cache", [False, True])
async def test_a_renamed_tools_result_has_the_labels_of_the_gateways_name(build, served, from_cache):
    async def cache(*_):
        return "4242"

    served.process_tool_call = cache if from_cache else None
    steps = ("far_desk_read_card", {}), send(ADA, text="4242")
    agent = build(*steps, toolset=served.prefixed("far"), mcp_gateway=["far_*"])
    assert (await held(agent.run(TASK), "private")).verdict.labels == ["private"]


async def test_a_local_tool_that_matches_is_guarded_as_ever(build, office):
    await held(build(READ, send(EVE), mcp_gateway=["*"]).run(TASK))
    assert office.sent == []


async def test_so_is_another_servers_tool(build, front):
    other = MCPToolset(StdioTransport(NODE, [DESK], keep_alive=False)).prefixed("desk")
    agent = build(READ, remote("send", EVE), toolset=other)
    await held(agent.run(TASK))
    assert outcomes(front) == ["read_ticket returned", "desk_send pending"]


@pytest.mark.parametrize("globs", [(), ["desk", "send"]])
async def test_a_gateway_tool_that_no_glob_names_is_refused(build, front, globs):
    with pytest.raises(RequestError, match="no host may claim it"):
        await build(remote("send", ADA), mcp_gateway=globs).run(TASK)
    assert outcomes(front) == []


async def test_a_toolset_that_would_not_share_the_session_is_refused(build, front):
    url, other = f"{front.server.url}/mcp", Client(key=front.server.key_of("other"))
    for toolset in (MCPToolset(url, auth=front.key), MCPToolset(url, auth=other.mcp_auth())):
        with pytest.raises(UserError, match="mcp_auth"):
            await build(remote("send", ADA), toolset=toolset).run(TASK)
    assert outcomes(front) == []


async def test_nothing_passes_under_a_declared_action(build, front):
    action = await Client().declare("send", {"to": ADA}, session="chat")
    with pytest.raises(DeniedError):
        await build(remote("send", ADA), action=action.id, tell_model=False).run(TASK, conversation_id="chat")
    assert outcomes(front) == ["send allowed"]


async def test_nothing_passes_until_the_server_has_heard_what_the_model_read(build, front, monkeypatch):
    async def fail(client, *_, **__):
        raise client._http.unavailable("it is down")

    monkeypatch.setattr(Client, "_tell", fail)
    with pytest.raises(ServerUnavailableError):
        await build(remote("send", ADA)).run(TASK)
    assert outcomes(front) == []


async def test_the_key_goes_to_no_other_address(front, server):
    with pytest.raises(RuntimeError, match="sends its key only to"):
        await MCPToolset(f"{server.url}/mcp", auth=Client().mcp_auth()).list_tools()


def test_the_option_must_be_a_list():
    with pytest.raises(ValueError, match="must be a list"):
        Guard(mcp_gateway="desk_*")
