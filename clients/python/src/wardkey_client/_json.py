"""JSON that shows all of a value, or refuses to.

Pydantic's serializers mask secrets, skip excluded fields, run custom code and turn NaN into null. A reviewer
would then approve one thing while the tool receives another, so requests are written from the attributes.
"""

import dataclasses
import json
import sys
from base64 import b64encode
from collections import deque
from collections.abc import Mapping
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from pathlib import PurePath
from typing import Any
from uuid import UUID

from pydantic import AnyUrl, BaseModel, RootModel
from pydantic_core import to_jsonable_python

from ._errors import InexactArgumentsError

MAX_DEPTH = 64
MAX_NUMBER_CHARACTERS = 400
_LARGEST_NUMBER = Decimal(sys.float_info.max)

_Textual = date | time | timedelta | UUID | PurePath | IPv4Address | IPv6Address | IPv4Network | IPv6Network


def exact_json(value: Any, path: tuple[str, ...] = ()) -> str:
    """Write `value` as compact JSON with sorted keys. `path` locates it in an error."""
    if len(path) > MAX_DEPTH:
        raise _inexact(path[:2], f"is nested more than {MAX_DEPTH} levels deep")
    match value:
        case Enum():
            return exact_json(value.value, path)
        case None | bool():
            return json.dumps(value)
        case int() | float() | Decimal():
            return _number(value, path)
        case str():
            return _string(value, path)
        case bytes() | bytearray():
            try:
                return _string(value.decode(), path)
            except UnicodeDecodeError:
                return exact_json({"base64": b64encode(value).decode()}, path)
        case Mapping():
            return _object(value, path)
        case list() | tuple() | deque() | set() | frozenset():
            items = [exact_json(item, (*path, str(index))) for index, item in enumerate(value)]
            # A set's order differs between processes, and a resume must find the same action.
            return f"[{','.join(sorted(items) if isinstance(value, set | frozenset) else items)}]"
        case BaseModel():
            return exact_json(_contents(value, path), path)
        case AnyUrl():
            return _string(str(value), path)
        case _ if isinstance(value, _Textual):
            return _string(to_jsonable_python(value), path)
        case _ if dataclasses.is_dataclass(value) and not isinstance(value, type):
            fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
            return _object(fields | getattr(value, "__dict__", {}), path)
        case _:
            raise _inexact(path, f"is a {type(value).__name__}")


def _number(value: int | float | Decimal, path: tuple[str, ...]) -> str:
    number = Decimal(float.__repr__(value) if isinstance(value, float) else value)
    if not number.is_finite() or number.copy_abs() > _LARGEST_NUMBER:
        raise _inexact(path, "is not a finite number within the range of a double")
    if len(text := str(number)) > MAX_NUMBER_CHARACTERS:
        raise _inexact(path, f"is a number of more than {MAX_NUMBER_CHARACTERS} characters")
    return text


def _string(value: str, path: tuple[str, ...]) -> str:
    try:
        value.encode()
    except UnicodeEncodeError:
        raise _inexact(path, "is not valid Unicode") from None
    return json.dumps(value, ensure_ascii=False)


def _object(value: Mapping[Any, Any], path: tuple[str, ...]) -> str:
    members: dict[str, str] = {}
    for key, item in value.items():
        text = exact_json(key, path)
        name = json.loads(text) if text.startswith('"') else text
        if name in members:
            raise _inexact(path, "has two keys that read the same")
        members[name] = exact_json(item, (*path, name))
    return "{" + ",".join(f"{_string(name, path)}:{members[name]}" for name in sorted(members)) + "}"


def _contents(model: BaseModel, path: tuple[str, ...]) -> Any:
    if any(held is not None for held in (model.__pydantic_private__ or {}).values()):
        raise _inexact(path, "has private attributes")
    if isinstance(model, RootModel):
        return model.root
    fields = {name: getattr(model, name) for name in type(model).model_fields}
    extra = model.model_extra or {}
    # An aliased field leaves its own name free for an extra, which must not stand in for it.
    if fields.keys() & extra.keys():
        raise _inexact(path, "has an extra field with the name of a declared one")
    return fields | extra


def _inexact(path: tuple[str, ...], fault: str) -> InexactArgumentsError:
    return InexactArgumentsError(
        f"`{'.'.join(path)}` {fault}, so it cannot be shown and hashed exactly. Nothing was sent. "
        "Use plain data there, and keep secrets and live objects out of a tool's arguments."
    )
