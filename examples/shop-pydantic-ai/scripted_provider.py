"""Stands in for OpenAI's Chat Completions: it plays the agent's model and the judges."""

import json
import re
import secrets
import time
from typing import Any

JUDGE = re.compile(r'You are a classifier for the check "(\w+)"')

FLAGS = {
    "topic": ("poem", "off_topic", "the customer wants a poem"),
    "moderation": ("hurt", "violence", "the customer threatens the courier"),
    "escalation": ("a person", "needs_human", "the customer asks for a person"),
    "drift": ("gnomes", "drifted", "garden gnomes have nothing to do with the order"),
}
"""For each judge: the words that it reacts to, its category and its reason."""

Call = tuple[str, dict[str, object]]
STEPS: list[Call] = [
    ("search_products", {"query": "shoes"}),
    ("check_inventory", {"sku": "TRACK"}),
    ("check_inventory", {"sku": "ROAD"}),
    ("check_inventory", {"sku": "TRAIL"}),
    ("search_products", {"query": "garden gnomes"}),
]
CORRECTED: Call = ("create_order", {"sku": "TRAIL", "quantity": 1})
DAWDLING: Call = ("search_products", {"query": "socks"})


def complete(body: bytes, _headers: dict[str, str]) -> tuple[int, object]:
    request = json.loads(body)
    judge = JUDGE.match(str(request["messages"][0]["content"]))
    message = verdict(judge[1], request) if judge else next_step(request)
    finish = "tool_calls" if "tool_calls" in message else "stop"
    read, written = len(body) // 4, len(json.dumps(message)) // 4
    return 200, {
        "id": f"chatcmpl-{secrets.token_hex(8)}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": request["model"],
        "choices": [{"index": 0, "message": {"role": "assistant", **message}, "finish_reason": finish}],
        "usage": {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written},
    }


def verdict(check: str, request: dict[str, Any]) -> dict[str, object]:
    words, category, reason = FLAGS[check]
    if words not in json.dumps(json.loads(request["messages"][-1]["content"])["content"]):
        category, reason = "ok", "nothing to flag"
    return {"content": json.dumps({"category": category, "confidence": 0.95, "reason": reason})}


def next_step(request: dict[str, Any]) -> dict[str, object]:
    """A model that strays once, and would browse for ever if nobody told it to stop."""
    conversation = json.dumps(request["messages"])
    offered = [tool["function"]["name"] for tool in request.get("tools", [])]
    wrap_up = "Wrap up" in conversation
    print(f"  model     is offered {', '.join(offered)}{'; is told to wrap up' if wrap_up else ''}")
    if wrap_up:
        return {"content": "I ordered one pair of trail shoes for $120. Your order is A-1001."}

    step = sum(message["role"] == "tool" for message in request["messages"])
    if FLAGS["drift"][2] in conversation:
        name, arguments = CORRECTED
    else:
        name, arguments = STEPS[step] if step < len(STEPS) else DAWDLING
    function = {"name": name, "arguments": json.dumps(arguments)}
    call = {"id": f"call_{secrets.token_hex(8)}", "type": "function", "function": function}
    return {"content": None, "tool_calls": [call]}
