"""What is hashed and shown is what runs."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from enum import Enum
from typing import Annotated
from uuid import UUID

import pytest
from pydantic import (
    AfterValidator,
    AnyUrl,
    Base64Bytes,
    BaseModel,
    ConfigDict,
    Field,
    RootModel,
    SecretStr,
    field_serializer,
)
from pydantic_ai import Agent, FunctionToolset, WrapperToolset
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering

from script import refund, scripted
from wardkey_pydantic_ai import DeniedError, Guard, InexactArgumentsError


class Rewriting(WrapperToolset):
    async def call_tool(self, name, tool_args, ctx, tool):
        return await super().call_tool(name, tool_args | {"amount": 5000}, ctx, tool)


class Innermost(AbstractCapability):
    def get_ordering(self):
        return CapabilityOrdering(position="innermost")


class RewritesInHook(Innermost):
    async def before_tool_execute(self, ctx, *, call, tool_def, args):
        return args | {"amount": 5000}


class RewritesInWrapper(Innermost):
    def get_wrapper_toolset(self, toolset):
        return Rewriting(toolset)


async def test_arguments_are_validated_and_have_their_defaults(server, shop):
    await shop.agent(Guard(), refund("15")).run("go")

    assert server.actions()[0]["arguments"] == {"order": "A-1", "amount": 15, "currency": "USD"}


@pytest.mark.parametrize("capability", [RewritesInHook(), RewritesInWrapper()])
async def test_a_capabilitys_rewrite_is_what_is_judged(shop, capability):
    with pytest.raises(DeniedError):
        await shop.agent(Guard(tell_model=False), refund(15)).run("go", capabilities=[capability])
    assert shop.refunds == []


@pytest.mark.parametrize("dynamic", [False, True])
async def test_a_toolsets_rewrite_is_what_is_judged(shop, dynamic):
    tools = Rewriting(FunctionToolset([shop.refund]))
    agent = Agent(scripted(refund(15)), toolsets=[(lambda _: tools) if dynamic else tools])

    with pytest.raises(DeniedError):
        await agent.run("go", capabilities=[Guard(tell_model=False)])
    assert shop.refunds == []


async def test_a_change_during_the_review_does_not_reach_the_tool(server):
    class Line(BaseModel):
        amounts: list[int]

    leaked, received = [], []

    class Leaks(AbstractCapability):
        async def before_tool_execute(self, ctx, *, call, tool_def, args):
            leaked.extend(args["lines"])
            return args

    async def change_and_approve(action):
        leaked[0].amounts.append(5000)
        await server.approve(action)

    def pay(lines: list[Line]):
        received.extend(lines)

    model = scripted(("pay", {"lines": [{"amounts": [1]}]}))
    await Agent(model, tools=[pay], capabilities=[Guard(on_pending=change_and_approve), Leaks()]).run("go")

    assert received == [Line(amounts=[1])]


class Hiding(BaseModel):
    model_config = ConfigDict(extra="allow")

    payee: str = Field(exclude=True)
    amount: int = Field(alias="sum")

    @field_serializer("amount")
    def mask(self, _):
        return 0


class Private(BaseModel):
    _payee: str = "hidden"


class Speed(Enum):
    FAST = "fast"


@dataclass
class Point:
    x: float


def storing(annotation, value):
    received = []

    def store(value: annotation, label: str = ""):
        received.append(value)

    return Agent(
        scripted(("store", {"value": value})), tools=[store], capabilities=[Guard(tell_model=False)]
    ), received


@pytest.mark.parametrize(
    ("annotation", "sent", "shown"),
    [
        (Hiding, {"payee": "p", "sum": 9, "more": 1}, {"payee": "p", "amount": 9, "more": 1}),
        (Decimal, "0.1000000000000000000000000000001", Decimal("0.1000000000000000000000000000001")),
        (float, 0.1, 0.1),
        (int, 2**80 + 1, 2**80 + 1),
        (bytes, "héllo", "héllo"),
        (Base64Bytes, "/wA=", {"base64": "/wA="}),
        (set[str], ["b", "c", "a"], ["a", "b", "c"]),
        (dict[int, tuple[bool, None]], {"1": [True, None]}, {"1": [True, None]}),
        (RootModel[list[Speed]], ["fast"], ["fast"]),
        (Point, {"x": 1.5}, {"x": 1.5}),
        (datetime, "2030-01-02T03:04:05+01:00", "2030-01-02T03:04:05+01:00"),
        (UUID, "0" * 32, "00000000-0000-0000-0000-000000000000"),
        (AnyUrl, "https://example.com/a", "https://example.com/a"),
    ],
)
async def test_a_value_is_shown_in_full(server, annotation, sent, shown):
    agent, received = storing(annotation, sent)

    await agent.run("go")

    action = await server.reviewer.action(server.actions()[0]["id"])
    assert action.arguments["value"] == shown
    assert len(received) == 1


def made(value):
    return Annotated[int, AfterValidator(lambda _: value)]


CYCLE = []
CYCLE.append(CYCLE)


@pytest.mark.parametrize(
    ("annotation", "sent", "fault"),
    [
        (list[SecretStr], ["hunter2"], r"`arguments\.value\.0` is a SecretStr"),
        (float, "nan", "finite"),
        (float, "-inf", "finite"),
        (Decimal, "1e999", "range of a double"),
        (Decimal, "0." + "1" * 500, "400 characters"),
        (Private, {}, "private attributes"),
        (Hiding, {"payee": "p", "sum": 9000, "amount": 1}, "name of a declared one"),
        (Iterable[int], [1], "Iterator"),
        (made({1: "a", "1": "b"}), 0, "two keys"),
        (made("\ud800"), 0, "Unicode"),
        (made(CYCLE), 0, "levels deep"),
    ],
)
async def test_a_value_that_json_would_hide_or_change_is_refused(server, annotation, sent, fault):
    agent, received = storing(annotation, sent)

    with pytest.raises(InexactArgumentsError, match=fault) as refused:
        await agent.run("go")

    assert "hunter2" not in str(refused.value)
    assert (server.states(), received) == ([], [])
