"""Checks a model's arguments where a framework validates them only after the policy has seen them."""

from collections.abc import Mapping
from typing import Any

from ._errors import InexactArgumentsError
from ._json import exact_json

_JSON_TYPES = {bool: "boolean", int: "number", float: "number", str: "string", list: "array", dict: "object"}
_TYPE_NAMES = ("null", "integer", *_JSON_TYPES.values())


def fault_in(arguments: Mapping[str, Any], schema: Mapping[str, Any]) -> str | None:
    """Tells the model why its arguments cannot be judged, or returns None if they can.

    A value of the wrong JSON type is a fault, because validation would convert it: a rule would read `"true"`
    as a text, and the tool would get `True`. The rest of the schema is left to the framework.
    """
    try:
        exact_json(arguments, ("arguments",))
    except InexactArgumentsError as error:
        return str(error)
    if path := _mistyped(arguments, schema, schema, "arguments"):
        return f"The call was not made: `{path}` has the wrong JSON type. Follow the tool's schema."
    return None


def _mistyped(
    value: Any, schema: Any, root: Mapping[str, Any], path: str, followed: tuple[str, ...] = ()
) -> str | None:
    """The path of the first value that has the wrong type. `followed` has this value's references so far."""
    if value is None or not isinstance(schema, Mapping):
        return None
    if not _allows(schema, _JSON_TYPES.get(type(value))):
        return path
    reference = schema.get("$ref")
    if isinstance(reference, str) and reference not in followed:
        fault = _mistyped(value, _resolved(reference, root), root, path, (*followed, reference))
        if fault:
            return fault
    for keyword, is_faulty in (("allOf", any), ("anyOf", all), ("oneOf", all)):
        faults = [_mistyped(value, each, root, path, followed) for each in schema.get(keyword) or ()]
        if faults and is_faulty(faults):
            return max(filter(None, faults), key=len)
    for key, member, member_schema in _members(value, schema):
        if fault := _mistyped(member, member_schema, root, f"{path}.{key}"):
            return fault
    return None


def _allows(schema: Mapping[str, Any], json_type: str | None) -> bool:
    named = schema.get("type") or [_JSON_TYPES.get(type(each), "null") for each in schema.get("enum") or ()]
    names = named if isinstance(named, list) else [named]
    # A schema that was written by hand may name a type that JSON lacks, which no value could match.
    if json_type is None or not names or any(name not in _TYPE_NAMES for name in names):
        return True
    return json_type in names or (json_type == "number" and "integer" in names)


def _members(value: Any, schema: Mapping[str, Any]) -> list[tuple[str | int, Any, Any]]:
    """Each key or index of a value, with what is there and its schema."""
    if isinstance(value, Mapping):
        named = schema.get("properties") or {}
        others = None if "patternProperties" in schema else schema.get("additionalProperties")
        return [(key, member, named.get(key, others)) for key, member in value.items()]
    if isinstance(value, list):
        placed, others = dict(enumerate(schema.get("prefixItems") or ())), schema.get("items")
        return [(index, member, placed.get(index, others)) for index, member in enumerate(value)]
    return []


def _resolved(reference: str, root: Any) -> Any:
    for key in reference.split("/")[1:]:
        root = root.get(key) if isinstance(root, Mapping) else None
    return root
