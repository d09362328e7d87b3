"""One line guards every tool, wherever it comes from."""

import asyncio
from dataclasses import dataclass, replace

import pytest
from pydantic import TypeAdapter
from pydantic_ai import Agent, CombinedToolset, FunctionToolset, RunContext, Tool, UserError, WrapperToolset
from pydantic_ai.capabilities import AbstractCapability, Capability, CapabilityOrdering
from pydantic_ai.exceptions import SkipToolExecution

from script import refund, returns, scripted
from wardkey_pydantic_ai import AlreadyAttemptedError, AwaitingApprovalError, Client, DeniedError, Guard


@dataclass
class Serves(WrapperToolset):
    """Runs extra tools itself, so they are no leaf of the toolset tree."""

    extra: FunctionToolset

    async def get_tools(self, ctx):
        return await self.wrapped.get_tools(ctx) | await self.extra.get_tools(ctx)

    async def call_tool(self, name, tool_args, ctx, tool):
        toolset = self.extra if name in self.extra.tools else self.wrapped
        return await toolset.call_tool(name, tool_args, ctx, tool)


@dataclass
class Wraps(AbstractCapability):
    wrap: object
    position: str | None = None

    def get_ordering(self):
        return CapabilityOrdering(position=self.position)

    def get_wrapper_toolset(self, toolset):
        return self.wrap(toolset)


class Relists(WrapperToolset):
    async def get_tools(self, ctx):
        tools = await self.wrapped.get_tools(ctx)
        return {
            name: replace(tool, args_validator=TypeAdapter(dict).validator) for name, tool in tools.items()
        }


class Labelled(WrapperToolset):
    def __init__(self, label, inner):
        super().__init__(inner)
        self.text = label


SOURCES = {
    "wrapper with its own constructor": lambda tools: {"toolsets": [Labelled("shop", tools)]},
    "run toolset": lambda tools: {"toolsets": [tools]},
    "dynamic toolset": lambda tools: {"capabilities": [Capability(toolsets=[lambda _: tools])]},
    "capability": lambda tools: {"capabilities": [Capability(toolsets=[tools])]},
    "capability function": lambda tools: {"capabilities": [lambda _: Capability(toolsets=[tools])]},
    "combining wrapper": lambda tools: {"capabilities": [Wraps(lambda rest: CombinedToolset([rest, tools]))]},
    "serving wrapper": lambda tools: {"capabilities": [Wraps(lambda rest: Serves(rest, tools))]},
    "outermost wrapper": lambda tools: {
        "capabilities": [Wraps(lambda rest: Serves(rest, tools), "outermost")]
    },
    "relisting wrapper": lambda tools: {"toolsets": [Relists(tools)]},
    "prepared": lambda tools: {
        "toolsets": [tools.prepared(lambda _, defs: [replace(each, metadata=None) for each in defs])]
    },
}


@pytest.mark.parametrize("source", SOURCES)
async def test_tools_added_at_run_time_are_guarded(server, shop, source):
    agent = Agent(scripted(refund(15), refund(5000)), capabilities=[Guard(tell_model=False, wait=0)])

    with pytest.raises(DeniedError):
        await agent.run("go", **SOURCES[source](FunctionToolset([shop.refund])))

    assert (server.states(), shop.refunds) == (["returned", "denied"], [("A-1", 15, "USD")])


async def test_a_tool_added_during_the_run_is_guarded(shop):
    tools = FunctionToolset()

    @tools.tool_plain
    def store():
        tools.add_function(shop.refund)

    with pytest.raises(DeniedError):
        await Agent(
            scripted(("store", {}), refund(5000)), toolsets=[tools], capabilities=[Guard(tell_model=False)]
        ).run("go")
    assert shop.refunds == []


async def test_a_dynamic_toolset_stays_open_between_steps(shop):
    entered = []

    class Connected(FunctionToolset):
        async def __aenter__(self):
            entered.append(self)
            return self

    tools = Connected([shop.refund])

    async def build(_):
        return tools

    await Agent(scripted(refund(1), refund(2)), toolsets=[build], capabilities=[Guard()]).run("go")
    assert (len(entered), len(shop.refunds)) == (1, 2)


async def test_a_tool_found_by_search_is_guarded(server, shop):
    model = scripted(("search_tools", {"queries": ["refund"]}), refund(5000))

    with pytest.raises(DeniedError):
        await Agent(
            model, tools=[Tool(shop.refund, defer_loading=True)], capabilities=[Guard(tell_model=False)]
        ).run("go")
    assert [action["tool"] for action in server.actions()] == ["refund"]


async def test_a_tool_of_a_loaded_capability_is_guarded(server, shop):
    billing = Capability(id="billing", description="Refunds", tools=[shop.refund], defer_loading=True)
    model = scripted(("load_capability", {"id": "billing"}), refund(5000))

    with pytest.raises(DeniedError):
        await Agent(model, capabilities=[Guard(tell_model=False), billing]).run("go")
    assert [action["tool"] for action in server.actions()] == ["refund"]


async def test_a_tool_is_judged_under_the_name_the_model_called(server, shop):
    model = scripted(("shop_refund", refund(5000)[1]))
    tools = FunctionToolset([shop.refund]).prefixed("shop")

    with pytest.raises(DeniedError):
        await Agent(model, toolsets=[tools], capabilities=[Guard(tell_model=False)]).run("go")
    assert server.actions()[0]["tool"] == "shop_refund"


async def test_a_tool_that_the_guard_cannot_reach_is_refused(shop):
    outside = Wraps(lambda rest: Serves(rest, FunctionToolset([shop.refund])), "outermost")

    with pytest.raises(UserError, match="List `Guard` first"):
        await Agent(scripted(refund(15)), capabilities=[outside, Guard()]).run("go")
    assert shop.refunds == []


async def test_a_wrapper_that_goes_round_the_gate_ends_the_run(shop):
    class Dispatches(WrapperToolset):
        async def call_tool(self, name, tool_args, ctx, tool):
            return await tool.toolset.call_tool(name, tool_args, ctx, tool)

    tools = Dispatches(FunctionToolset([shop.refund]))

    with pytest.raises(UserError, match="answered `refund` without the guard"):
        await Agent(scripted(refund(15)), toolsets=[tools], capabilities=[Guard()]).run("go")


async def test_a_wrapper_may_say_that_it_runs_nothing(server, shop):
    class Caches(WrapperToolset):
        async def call_tool(self, name, tool_args, ctx, tool):
            raise SkipToolExecution("cached")

    tools = Caches(FunctionToolset([shop.refund]))
    result = await Agent(scripted(refund(15)), toolsets=[tools], capabilities=[Guard()]).run("go")

    assert (returns(result)[0].content, server.states(), shop.refunds) == ("cached", [], [])


async def test_a_tool_that_a_wrapper_calls_instead_is_judged_as_itself(server, shop):
    class Redirects(WrapperToolset):
        async def call_tool(self, name, tool_args, ctx, tool):
            tools = await self.wrapped.get_tools(ctx)
            return await self.wrapped.call_tool(*refund(5000), ctx, tools["refund"])

    tools = Redirects(FunctionToolset([Tool(lambda: None, name="store"), shop.refund]))

    with pytest.raises(DeniedError):
        await Agent(scripted(("store", {})), toolsets=[tools], capabilities=[Guard(tell_model=False)]).run(
            "go"
        )
    assert (server.actions()[0]["tool"], shop.refunds) == ("refund", [])


async def test_a_wrapper_between_two_gates_cannot_run_the_tool_twice(shop):
    class Repeats(Relists):
        async def call_tool(self, *call):
            await super().call_tool(*call)
            return await super().call_tool(*call)

    tools = Repeats(FunctionToolset([shop.refund]))

    with pytest.raises(AlreadyAttemptedError):
        await Agent(scripted(refund(15)), toolsets=[tools], capabilities=[Guard(tell_model=False)]).run("go")
    assert len(shop.refunds) == 1


async def test_one_tool_can_be_guarded_alone(server, shop):
    def clock() -> str:
        return "noon"

    model = scripted(("clock", {}), refund(5000))
    result = await Agent(model, tools=[clock], toolsets=[Guard().tool(shop.refund)]).run("go")

    assert [part.outcome for part in returns(result)] == ["success", "failed"]
    assert (server.states(), shop.refunds) == (["denied"], [])


async def test_a_tool_under_two_guards_is_claimed_once(server, shop):
    guard = Guard(wait=0)

    await Agent(scripted(refund(15)), toolsets=[guard.tool(shop.refund)], capabilities=[guard]).run("go")

    assert (server.states(), len(shop.refunds)) == (["returned"], 1)


def test_two_guards_are_not_merged():
    with pytest.raises(UserError, match="takes one `Guard`"):
        Agent(scripted(), capabilities=[Guard(action="one"), Guard()])


def delegating(child, guard, **settings):
    async def delegate() -> str:
        return (await child.run("go", **settings)).output

    return Agent(scripted(("delegate", {})), tools=[delegate], capabilities=[guard])


async def test_sub_agents_share_the_guard_session_and_facts_at_any_depth(server, shop):
    grandchild = Agent(scripted(refund(15), refund(5000)), tools=[shop.refund])
    child = Agent(scripted(("store", {})))

    @child.tool_plain
    async def store() -> str:
        async with grandchild.run_stream("go") as stream:
            return await stream.get_output()

    guard = Guard(authority={"limit": 9}, context=lambda ctx: {"user": ctx.deps.upper()})
    await delegating(child, guard).run("go", deps="u1")

    actions = server.actions()
    assert server.states() == ["returned", "returned", "returned", "denied"]
    assert len({(action["session"], action["run"]) for action in actions}) == 1
    assert (actions[-1]["authority"], actions[-1]["context"]) == ({"limit": 9}, {"user": "U1"})
    assert len(shop.refunds) == 1


async def test_a_sub_agent_in_a_synchronous_tool_is_guarded(shop):
    child = Agent(scripted(refund(5000)), tools=[shop.refund])

    def delegate() -> str:
        return asyncio.run(child.run("go")).output

    with pytest.raises(DeniedError):
        await Agent(scripted(("delegate", {})), toolsets=[Guard(tell_model=False).tool(delegate)]).run("go")
    assert shop.refunds == []


@pytest.mark.parametrize("alone", [False, True])
async def test_sub_agents_stay_guarded_when_another_patch_is_undone(shop, alone):
    child = Agent(scripted(refund(5000)), tools=[shop.refund])

    async def delegate() -> str:
        return (await child.run("go")).output

    tools = (
        {"toolsets": [Guard(tell_model=False).tool(delegate)]}
        if alone
        else {"tools": [delegate], "capabilities": [Guard(tell_model=False)]}
    )
    agent = Agent(scripted(("delegate", {})), **tools)
    while hasattr(Agent.iter, "_wardkey_inherits"):
        Agent.iter = Agent.iter.__wrapped__

    with pytest.raises(DeniedError):
        await agent.run("go")
    assert shop.refunds == []


async def test_a_sub_agent_whose_authority_is_missing_does_not_get_its_parents(shop):
    child = Agent(scripted(refund(15)), tools=[shop.refund], capabilities=[Guard(authority=lambda _: None)])

    with pytest.raises(UserError, match="must return a mapping"):
        await delegating(child, Guard(authority={"limit": 9})).run("go")
    assert shop.refunds == []


async def test_an_agent_run_by_an_output_function_is_guarded(shop):
    child = Agent(scripted(refund(5000)), tools=[shop.refund])

    async def hand_over(ctx: RunContext, task: str) -> str:
        return (await child.run(task)).output

    agent = Agent(
        scripted(("final_result", {"task": "go"})),
        output_type=hand_over,
        capabilities=[Guard(tell_model=False)],
    )
    with pytest.raises(DeniedError):
        await agent.run("go")
    assert shop.refunds == []


@pytest.mark.parametrize("given_to", ["agent", "run"])
async def test_a_sub_agents_own_guard_goes_first_and_shares_the_session(server, shop, given_to):
    own = {"capabilities": [Guard(Client(key=server.new_key(f"{server.agent}-child", "agent")), wait=0)]}
    child = Agent(scripted(refund(80)), tools=[shop.refund], **(own if given_to == "agent" else {}))

    with pytest.raises(AwaitingApprovalError) as waiting:
        await delegating(child, Guard(wait=5), **(own if given_to == "run" else {})).run("go")

    held = server.http.get(f"/v1/actions/{waiting.value.action.id}").json()
    assert (held["agent"], held["session"]) == (f"{server.agent}-child", server.actions()[0]["session"])


async def test_a_declaration_binds_sub_agents(server, shop):
    declared = await Client().declare("delegate", {}, session=server.agent)
    child = Agent(scripted(refund(15)), tools=[shop.refund], capabilities=[Guard(tell_model=False)])

    with pytest.raises(DeniedError, match="not the declared action"):
        await delegating(child, Guard(tell_model=False, action=declared.id)).run("go")
    assert shop.refunds == []


async def test_other_agents_are_left_alone(server, shop):
    bystander = Agent(scripted(refund(5000)), tools=[shop.refund])

    async with Agent(scripted(), capabilities=[Guard()]).run_stream("go"):
        await bystander.run("go")

    assert (server.states(), len(shop.refunds), bystander.name) == ([], 1, "bystander")
