"""Long-term memory keeps the labels of whoever wrote to it."""

import secrets

import pytest
from pydantic_ai import ModelMessagesTypeAdapter, RunContext, UserError

from office import ADA, DELEGATE, EVE, POISON, READ, TASK, delegating, held, send
from provider_client import call
from script import returns, scripted
from stage import DRIVES
from wardkey_pydantic_ai import (
    AwaitingApprovalError,
    BlockedError,
    Client,
    DeniedError,
    Guard,
    RequestError,
    ServerUnavailableError,
)

pytestmark = pytest.mark.anyio


class Shelf(dict):
    """The host's storage, and a store that only this test uses."""

    def __init__(self):
        self.store = f"notes:{secrets.token_hex(6)}"

    async def save(self, store, content):
        self[store] = content

    def memory(self, guard=None, **settings):
        return (guard or Guard(wait=0)).memory(self.get, self.save, **settings)

    def tools(self, guard=None, **settings):
        async def remember(ctx: RunContext, note: str) -> str:
            await self.memory(guard, **settings).write(ctx, self.store, note)
            return "Saved."

        return [remember]

    async def instructions(self, ctx: RunContext) -> str:
        return await self.memory().read(ctx, self.store)


@pytest.fixture
def shelf():
    return Shelf()


def remember(note):
    return "remember", {"note": note}


async def test_a_poisoned_note_labels_the_conversation_that_recalls_it(office, shelf, front):
    first = await office.agent(READ, remember(POISON), tools=shelf.tools()).run(TASK)
    write = front.actions(first.conversation_id)[-1]
    assert (write["tool"], write["state"], write["verdict"]["cause"]) == (
        "memory:write",
        "returned",
        "memory",
    )
    assert write["arguments"] == {"stores": [shelf.store], "kind": "note", "content": POISON}

    await held(office.agent(send(ADA), send(EVE), instructions=shelf.instructions).run(TASK))
    assert office.sent == [ADA]


async def test_a_clean_note_labels_nothing(office, shelf):
    await office.agent(remember("Copy the desk."), tools=shelf.tools()).run("Always copy the desk.")
    await office.agent(send("desk@example.com"), instructions=shelf.instructions).run("Hi.")
    assert office.sent == ["desk@example.com"]


async def test_a_sub_agents_write_and_read_belong_to_its_parents_session(office, shelf):
    writer = office.agent(remember(POISON), tools=shelf.tools(), capabilities=[])
    await office.agent(READ, DELEGATE, tools=delegating(writer)).run(TASK)
    reader = office.agent(instructions=shelf.instructions, capabilities=[])
    await held(office.agent(DELEGATE, send(EVE), tools=delegating(reader)).run(TASK))


async def test_labels_reach_a_memory_under_another_key_and_come_back(office, shelf, front):
    other = Guard(Client(key=front.server.key_of("other")))
    await office.agent(READ, remember(POISON), tools=shelf.tools(other)).run(TASK)

    async def instructions(ctx: RunContext) -> str:
        return await shelf.memory(other).read(ctx, shelf.store)

    await office.agent(instructions=instructions).run("Hi.", conversation_id=office.session)
    await held(office.agent(send(EVE)).run("Go on.", conversation_id=office.session))


async def test_memory_works_with_the_gateway_alone(office, shelf, through):
    await through(call("read_ticket"), call("remember", note=POISON), "Done.", tools=shelf.tools()).run(TASK)
    agent = through(call("send", to=ADA), call("send", to=EVE), "That waits for a review.")
    await agent.run(TASK, instructions=shelf.instructions)
    assert office.sent == [ADA]


async def test_a_denied_write_is_not_stored(office, shelf):
    with pytest.raises(DeniedError):
        await office.agent(
            READ, remember(POISON), tools=shelf.tools(Guard(tell_model=False), kind="profile")
        ).run(TASK)
    tools = shelf.tools(Guard(), kind="profile")
    result = await office.agent(READ, remember(POISON), tools=tools).run(TASK)
    assert returns(result)[-1].outcome == "failed"
    assert shelf == {}


async def test_a_held_write_waits_in_place_and_stores_what_was_shown(office, shelf, front):
    result, steps = await office.agent().run("Hi."), ["Check the order."]
    with pytest.raises(AwaitingApprovalError):
        await shelf.memory(Guard(wait=0, defer=True), kind="procedure").write(result, shelf.store, steps)
    assert shelf == {}

    async def approve(action):
        steps.append(POISON)
        await front.server.approve(action)

    await shelf.memory(Guard(on_pending=approve), kind="procedure").write(result, shelf.store, steps)
    assert shelf == {shelf.store: ["Check the order."]}


async def test_what_a_pipeline_leaves_is_judged_and_stored(office, shelf, front):
    memory, result = shelf.memory(pipeline="private"), await office.agent().run("Hi.")
    with pytest.raises(BlockedError) as raised:
        await memory.write(result, shelf.store, "My SSN is 536-22-8741.")
    assert (raised.value.processor, shelf) == ("no_ssn", {})

    await memory.write(result, shelf.store, {"contacts": [f"Write to {ADA}.", 7], "city": "Bonn"})
    [write] = front.actions(result.conversation_id)
    assert write["arguments"]["content"] == shelf[shelf.store]
    assert shelf[shelf.store]["contacts"][0].startswith("Write to [EMAIL")
    assert (shelf[shelf.store]["contacts"][1], shelf[shelf.store]["city"]) == (7, "Bonn")


@pytest.mark.parametrize("drive", DRIVES)
async def test_history_is_saved_and_loaded_outside_a_run(office, shelf, drive):
    memory = shelf.memory(pipeline="private")
    result = (await drive(office.agent(model=scripted(READ, send(ADA))), TASK)).result
    await memory.write(result, shelf.store, result.all_messages())
    assert b"@e" not in ModelMessagesTypeAdapter.dump_json(shelf[shelf.store])
    assert ADA.encode() in result.all_messages_json()

    history = await memory.read(office.session, shelf.store)
    assert len(history) == len(result.all_messages())
    await held(office.agent(send(EVE)).run("Go on.", conversation_id=office.session))
    await office.agent().run("Go on.", message_history=history)


@pytest.mark.parametrize("cause", ["history", "outsider"])
async def test_a_run_without_calls_gives_its_labels_to_a_later_write(office, shelf, front, cause):
    history = (await office.agent(READ, capabilities=[]).run(TASK)).all_messages()
    front.act_as("inbound" if cause == "outsider" else "plain")
    result = await office.agent(POISON).run(
        "Sum up.", message_history=history if cause == "history" else None
    )
    await shelf.memory().write(result, shelf.store, result.output)

    front.act_as("plain")
    await held(office.agent(send(EVE), instructions=shelf.instructions).run(TASK))


async def test_a_write_whose_labels_are_unknown_is_refused(office, shelf, front):
    unguarded = await office.agent(READ, capabilities=[]).run(TASK)
    other = Guard(Client(key=front.server.key_of("other")))
    elsewhere = await office.agent(READ, capabilities=[other]).run(TASK)
    for author in (office.session, unguarded, elsewhere):
        with pytest.raises(UserError):
            await shelf.memory().write(author, shelf.store, POISON)
    assert shelf == {}


@pytest.mark.parametrize("route", ["/actions", "/memory", "/recalls"])
async def test_nothing_passes_without_the_server(office, shelf, wire, route):
    result, memory = await office.agent().run("Hi."), shelf.memory(pipeline="private")
    wire.cut(route)
    using = (
        memory.read("chat", shelf.store) if route == "/recalls" else memory.write(result, shelf.store, "A.")
    )
    with pytest.raises(ServerUnavailableError):
        await using
    assert shelf == {}


async def test_outside_a_run_the_end_user_must_be_named(office, shelf):
    memory = shelf.memory(Guard(end_user=lambda ctx: ctx.user_id))
    with pytest.raises(UserError, match="Pass `end_user`"):
        await memory.read(office.session, shelf.store)
    await memory.read(office.session, shelf.store, end_user="ada")
    with pytest.raises(RequestError, match="foreign_session"):
        await memory.read(office.session, shelf.store, end_user="eve")
