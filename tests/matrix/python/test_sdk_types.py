"""The gateway's tables classify every item, block, event and tool in the official SDKs' types.

A kind that a table lacks is distrusted, and so costs its users a label or a refusal.
When an SDK is upgraded, this names each new one.
"""

import re
from pathlib import Path

import anthropic.types as stable
import anthropic.types.beta as beta
import pydantic
import pytest
import typing_extensions as typing
from openai.types import chat, responses

PROTOCOLS = Path(__file__).resolve().parents[3] / "crates/protocols/src"


def table(protocol, name):
    source = (PROTOCOLS / protocol / "table.rs").read_text()
    entries = re.search(rf"const {name}: Table<\w+> =\s*&\[(.*?)\];", source, re.DOTALL).group(1)
    return set(re.findall(r'\(\s*"([^"]+)",\s', entries))


def fields(cls):
    if typing.is_typeddict(cls):
        return typing.get_type_hints(cls)
    cls.model_rebuild()
    return {name: field.annotation for name, field in cls.model_fields.items()}


def classes(annotation):
    """The object types in a union, or in a list of one."""
    if isinstance(annotation, typing.TypeAliasType):
        return classes(annotation.__value__)
    if typing.get_origin(annotation) is not None:
        return [cls for argument in typing.get_args(annotation) for cls in classes(argument)]
    is_class = isinstance(annotation, type)
    is_object = is_class and (typing.is_typeddict(annotation) or issubclass(annotation, pydantic.BaseModel))
    return [annotation] if is_object else []


def literals(annotation):
    if typing.get_origin(annotation) is typing.Literal:
        return list(typing.get_args(annotation))
    return [value for argument in typing.get_args(annotation) for value in literals(argument)]


def within(unions, *keys):
    """The types of the members with these names."""
    return [
        fields(cls)[key] for union in unions for cls in classes(union) for key in keys if key in fields(cls)
    ]


def kinds(unions):
    return {kind for annotation in within(unions, "type") for kind in literals(annotation)}


ITEMS = [responses.ResponseInputItemParam, responses.ResponseOutputItem, responses.ResponseItem]
MESSAGES = [stable.MessageParam, beta.BetaMessageParam, stable.Message, beta.BetaMessage]
BLOCKS = within(MESSAGES, "content", "incomplete_content")
RESULTS = [stable.ToolResultBlockParam, beta.BetaToolResultBlockParam]
EVENTS = [stable.RawMessageStreamEvent, beta.BetaRawMessageStreamEvent]

CASES = {
    ("responses", "ITEMS"): ITEMS,
    ("responses", "BLOCKS"): within(ITEMS, "content", "summary", "output")
    + within([responses.ResponseStreamEvent], "part"),
    ("responses", "EVENTS"): [responses.ResponseStreamEvent],
    ("responses", "TOOLS"): [responses.ToolParam],
    ("chat", "BLOCKS"): within([chat.ChatCompletionMessageParam], "content"),
    ("chat", "TOOLS"): [chat.ChatCompletionToolUnionParam, chat.ChatCompletionMessageToolCallUnion],
    ("messages", "BLOCKS"): BLOCKS + within(RESULTS, "content") + within(EVENTS, "content_block"),
    ("messages", "EVENTS"): EVENTS,
    ("messages", "DELTAS"): within(EVENTS, "delta"),
    ("messages", "TOOLS"): [stable.ToolUnionParam, beta.BetaToolUnionParam],
}


@pytest.mark.parametrize(("protocol", "name"), CASES)
def test_the_table_classifies_every_kind_of_the_sdk(protocol, name):
    found = kinds(CASES[protocol, name])
    if (protocol, name) == ("messages", "TOOLS"):
        found = {re.sub(r"_\d{8}$", "", kind) for kind in found}
    assert len(found) >= 2, "the walk has lost its way in the SDK's types"
    assert found - table(protocol, name) == set()


def test_chat_has_no_member_of_a_message_or_a_delta_that_the_gateway_has_not_placed():
    # Any other member is scanned as a side text, and could be a new way to call a tool.
    placed = {"role", "content", "refusal", "tool_calls", "annotations"}
    refused = {"function_call", "audio"}
    deltas = within(within([chat.ChatCompletionChunk], "choices"), "delta")
    members = {
        name for own in [chat.ChatCompletionMessage, *deltas] for cls in classes(own) for name in fields(cls)
    }
    assert members == placed | refused
