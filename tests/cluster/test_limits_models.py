"""The model gateway's stated limits, under a cap on memory."""

import json
from itertools import chain, repeat

from nodes import token
from test_limits import (
    INVALID,
    KIB,
    MIB,
    PIPELINE,
    STEP,
    TOO_LARGE,
    array,
    at_once,
    capped_server,  # noqa: F401
    cases,
    post,
    refusal,
    spliced,
)

CHAT, RESPONSES = "/v1/chat/completions", "/v1/responses"
FAILED = (502, "upstream_failed")
HELLO = {"role": "user", "content": "Hello."}
ASK = {"model": "gpt-4o", "messages": [HELLO]}
SAY = ASK | {"messages": [HELLO | {"content": "@"}]}
TINY = 32 * MIB // 3 - KIB


def provider(outside):
    outside.answer = lambda: [completion()]
    return f"upstreams.openai = {{ api = 'openai', url = '{outside.url}' }}"


def completion(**message):
    message = {"role": "assistant", "content": "Hi."} | message
    return {"id": token(), "choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}


def tools(count):
    return [{"type": "function", "function": {"name": f"t{n}", "arguments": "{}"}} for n in range(count)]


def padded(value, size):
    return spliced(value, json.dumps("x" * (size - len(spliced(value, '""')))))


@cases(
    {
        "model": (256, INVALID, lambda n: ASK | {"model": "x" * n}),
    },
    {
        "messages": (20_000, INVALID, lambda n: ASK | {"messages": [HELLO] * n}),
        "tools": (4096, INVALID, lambda n: ASK | {"tools": tools(n)}),
        "bytes": (32 * MIB, TOO_LARGE, lambda n: padded(SAY, n)),
    },
)
def test_a_model_request_may_reach_a_limit_and_not_pass_it(serve, outside, case):
    limit, refused, request = case
    with serve(provider(outside)) as ledger:
        status, answer = post(ledger, CHAT, request(limit))
        assert status == 200, answer
        assert refusal(*post(ledger, CHAT, request(limit + 1))) == refused
        assert len(outside.requests) == 1


@cases(
    {"a few tools": (PIPELINE, STEP | {"tools": "@"}, '""', 4097)},
    {
        "messages": (CHAT, ASK | {"messages": "@"}, "{}", TINY),
        "tools": (CHAT, ASK | {"tools": "@"}, "{}", TINY),
        "parts": (CHAT, SAY, "{}", TINY),
        "input": (RESPONSES, {"model": "gpt-4o", "input": "@"}, "{}", TINY),
        "pipeline tools": (PIPELINE, STEP | {"tools": "@"}, '""', TINY),
    },
)
def test_a_model_request_of_tiny_values_is_refused(serve, outside, case):
    path, request, *values = case
    with serve(provider(outside)) as ledger:
        assert refusal(*post(ledger, path, spliced(request, array(*values)))) == INVALID


@cases({"8 of 64 KiB": 64 * KIB}, {"8 of 32 MiB": 32 * MIB})
def test_many_large_model_requests_at_once_are_served_or_turned_away(serve, outside, case):
    request = padded(SAY, case)
    with serve(provider(outside)) as ledger:
        assert at_once(8, lambda: post(ledger, CHAT, request)) - {503} == {200}


@cases(
    {"tool calls": (128, lambda n: completion(tool_calls=tools(n)))},
    {"bytes": (32 * MIB, lambda n: padded(completion(content="@"), n).decode())},
)
def test_a_reply_may_reach_a_limit_and_not_pass_it(serve, outside, case):
    limit, reply = case
    with serve(provider(outside) + "\nagents.support.tools = ['refund']") as ledger:
        outside.answer = lambda: [reply(limit)]
        assert post(ledger, CHAT, ASK)[0] == 200
        outside.answer = lambda: [reply(limit + 1)]
        assert refusal(*post(ledger, CHAT, ASK)) == FAILED


@cases(
    {"endless": lambda: chain(['{"id":"'], repeat("x" * MIB))},
    {"tiny values": lambda: [spliced(completion(tool_calls="@"), array("{}", TINY)).decode()]},
)
def test_a_hostile_reply_is_refused(serve, outside, case):
    with serve(provider(outside)) as ledger:
        outside.answer = case
        assert refusal(*post(ledger, CHAT, ASK)) == FAILED


def ending(ledger, outside, pieces, path=CHAT, request=ASK):
    outside.kind, outside.answer = "text/event-stream", lambda: pieces
    return str(post(ledger, path, request | {"stream": True})[1])[-1000:]


def frame(size):
    chunk = {"id": "c", "choices": [{"index": 0, "delta": {"content": "@"}, "finish_reason": "stop"}]}
    return ["data: " + padded(chunk, size).decode() + "\n\n", "data: [DONE]\n\n"]


def items(count):
    output = [{"type": "reasoning", "id": f"rs_{n}", "summary": []} for n in range(count)]
    end = {"type": "response.completed", "response": {"id": token(), "status": "completed", "output": output}}
    return ["data: ", end, "\n\n"]


@cases(
    {"items": (items, 1024, 1025, "reasoning", RESPONSES, {"model": "gpt-4o", "input": "Hello."})},
    {"frame": (frame, 32 * MIB - KIB, 33 * MIB, "[DONE]", CHAT, ASK)},
)
def test_a_stream_may_reach_a_limit_and_not_pass_it(serve, outside, case):
    pieces, within, past, saying, *request = case
    with serve(provider(outside)) as ledger:
        end = ending(ledger, outside, pieces(within), *request)
        assert (saying in end, "upstream_failed" in end) == (True, False)
        assert "upstream_failed" in ending(ledger, outside, pieces(past), *request)


@cases(
    {"line": ("data: ", "x" * MIB)},
    {
        "frame": ("", "data: " + "x" * MIB + "\n"),
        "comments": ("", ":" + "x" * MIB + "\n\n"),
    },
)
def test_an_endless_stream_is_cut_off(serve, outside, case):
    start, piece = case
    with serve(provider(outside)) as ledger:
        assert "answer is too large" in ending(ledger, outside, chain([start], repeat(piece)))
