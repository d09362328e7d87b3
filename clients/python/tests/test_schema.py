"""Arguments that a framework would convert after the policy has seen them."""

from decimal import Decimal
from typing import Any

import pytest
from pydantic import BaseModel

from wardkey_client.adapter import fault_in


class Line(BaseModel):
    count: int
    parts: list["Line"] = []


class Order(BaseModel):
    force: bool = False
    price: Decimal = Decimal(0)
    line: Line | None = None
    pair: tuple[str, int] = ("", 0)
    stock: dict[str, float] = {}
    anything: Any = None


@pytest.mark.parametrize(
    "arguments",
    [
        {"force": True, "price": "1.50", "line": None, "anything": "1", "unknown": 1},
        {"price": 1.5, "line": {"count": 2.0, "parts": [{"count": 1}]}, "pair": ["a", 1], "stock": {"a": 1}},
    ],
)
def test_values_of_the_schemas_types_pass(arguments):
    assert fault_in(arguments, Order.model_json_schema()) is None


@pytest.mark.parametrize(
    ("arguments", "path"),
    [
        ({"force": "true"}, "force"),
        ({"force": 1}, "force"),
        ({"line": '{"count": 1}'}, "line"),
        ({"line": {"count": True}}, "line.count"),
        ({"line": {"count": 1, "parts": [{"count": "5"}]}}, "line.parts.0.count"),
        ({"pair": ["a", "1"]}, "pair.1"),
        ({"stock": {"a": "1"}}, "stock.a"),
        ({"anything": float("inf")}, "anything"),
        ({"anything": "\ud800"}, "anything"),
    ],
)
def test_a_fault_names_its_value(arguments, path):
    assert f"`arguments.{path}`" in fault_in(arguments, Order.model_json_schema())


def test_a_reference_that_leads_nowhere_or_in_a_circle_allows_any_value():
    assert fault_in({"a": 1}, {"$ref": "#", "properties": {"a": {"$ref": "#/$defs/Lost"}}}) is None


@pytest.mark.parametrize(
    "schema",
    [
        {"properties": {"a": {"type": "any"}}},
        {"properties": {"a": {"type": ["list", "null"]}}},
        {"properties": {"a": {"anyOf": None, "prefixItems": None}}},
        {"properties": None},
        {"patternProperties": {"^a": {"type": "array"}}, "additionalProperties": {"type": "string"}},
    ],
)
def test_what_the_check_cannot_read_of_a_schema_is_left_to_the_framework(schema):
    assert fault_in({"a": [1]}, schema) is None


def test_an_enum_with_no_type_has_the_types_of_its_values():
    schema = {"properties": {"a": {"enum": [1, "all", None]}}}

    assert [fault_in({"a": value}, schema) is None for value in (1, "all", True)] == [True, True, False]
