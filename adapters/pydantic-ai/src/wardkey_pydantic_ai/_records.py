"""What is recorded of a tool's result and of a model's response."""

from collections.abc import Sequence
from hashlib import sha256
from typing import Any

from pydantic_ai import ModelMessage, ModelMessagesTypeAdapter, ModelResponse, ToolReturn
from pydantic_ai.models import ModelRequestContext
from pydantic_core import to_json, to_jsonable_python

from ._json import exact_json

MAX_RESULT_BYTES = 2**20
MAX_CALL_IDS = 256


def result_record(result: Any) -> tuple[str, dict[str, Any]]:
    """A result's hash, and the field that reports it: the value if it can be sent, or else that hash.

    A repeated call hands the record to the model, so it is serialized as the model would see it, with
    secrets masked and excluded fields left out.
    """
    value = result.return_value if isinstance(result, ToolReturn) else result
    try:
        value = to_jsonable_python(value, bytes_mode="base64")
        text = exact_json(value).encode()
    except Exception:
        # Serializers are the user's code. Whatever they do, the action must be settled.
        digest = sha256(_description(value)).hexdigest()
        return digest, {"result_hash": digest}
    digest = sha256(text).hexdigest()
    return digest, {"result": value} if len(text) <= MAX_RESULT_BYTES else {"result_hash": digest}


def model_call_record(request: ModelRequestContext, response: ModelResponse) -> dict[str, Any]:
    return {
        "model": response.model_name or request.model.model_name,
        "provider": response.provider_name or request.model.system,
        "request_hash": _parts_hash(request.messages),
        "response_hash": _parts_hash([response]),
        "usage": {"input_tokens": response.usage.input_tokens, "output_tokens": response.usage.output_tokens},
        "call_ids": [call.tool_call_id for call in response.tool_calls[:MAX_CALL_IDS]],
    }


def _parts_hash(messages: Sequence[ModelMessage]) -> str:
    """Only the parts, because the framework fills in a message's other fields later."""
    parts = ModelMessagesTypeAdapter.dump_python(
        list(messages), mode="json", include={"__all__": {"parts"}}, fallback=repr
    )
    return sha256(to_json(parts)).hexdigest()


def _description(value: Any) -> bytes:
    try:
        return ascii(value).encode()
    except Exception:
        return type(value).__qualname__.encode()
