"""What a chat needs: answers while Wardkey is down, and the truth about a call that waits."""

import pytest
from pydantic_ai import Agent, ModelResponse, TextPart
from pydantic_ai.models.function import FunctionModel

from launcher import eventually
from script import refund, returns, scripted
from wardkey_pydantic_ai import Client, Guard, resume


async def test_a_denial_goes_to_the_model(shop):
    result = await shop.agent(Guard(), refund(5000)).run("go")

    assert (result.output, shop.refunds) == ("done", [])
    assert "Too much." in returns(result)[0].content


async def test_an_expiry_goes_to_the_model(server, shop):
    def rush():
        pytest.fail("It ran.")

    agent = shop.agent(Guard(defer=True), ("rush", {}))
    agent.tool_plain(rush)
    held = await agent.run("go")
    eventually(lambda: server.states() == ["expired"])

    result = await resume(agent, held.all_messages())
    assert (result.output, returns(result)[0].outcome) == ("done", "failed")


async def test_a_question_that_needs_no_tool_is_answered_while_wardkey_is_down(relay):
    relay.always(503)

    assert (await Agent(scripted("At nine."), capabilities=[Guard()]).run("When?")).output == "At nine."


@pytest.mark.parametrize("streams", [False, True])
async def test_a_new_turn_is_told_of_a_held_call_and_its_history_is_not(server, shop, streams):
    def echo(_, info):
        return ModelResponse([TextPart(info.instructions)])

    async def echo_stream(_, info):
        yield info.instructions

    await shop.agent(Guard(defer=True), refund(80)).run("go", conversation_id="chat")
    status = await Client().session("chat").held_message()
    agent = Agent(
        FunctionModel(echo, stream_function=echo_stream), instructions="Be kind.", capabilities=[Guard()]
    )

    if streams:
        async with agent.run_stream("Any update?", conversation_id="chat") as result:
            output = await result.get_output()
    else:
        output = (result := await agent.run("Any update?", conversation_id="chat")).output

    assert output == f"Be kind.\n\n{status}"
    assert result.all_messages()[0].instructions == "Be kind."
