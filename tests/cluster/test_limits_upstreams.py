"""The limits of the model and MCP gateways, against a provider and a tool server that the test scripts."""

import json

import pytest

from launcher import eventually
from limits import MIB, assert_healthy, capped_server, padded, table
from nodes import POLICY, token
from outside import Outside


def completion(calls=0):
    call = {"type": "function", "function": {"name": "final_result", "arguments": "{}"}}
    message = {
        "role": "assistant",
        "content": "Hi",
        "tool_calls": [call | {"id": token()} for _ in range(calls)],
    }
    return {"id": "c", "choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}


@pytest.fixture(scope="module")
def scripted():
    with Outside() as server:
        yield server


JSON, STREAM = "application/json", "text/event-stream"


def tool_server(tools=1, pages=1, listed=0):
    """Its tool answers with as many bytes as the argument `size` asks for."""

    def answer(body):
        request = json.loads(body)
        params, reply, size = request.get("params", {}), {"jsonrpc": "2.0", "id": request.get("id")}, 0
        if request["method"] == "initialize":
            about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "s", "version": "1"}}
            reply["result"] = about | {"protocolVersion": "2025-11-25"}
        elif request["method"] == "tools/list":
            page, tool = int(params.get("cursor", 1)), {"inputSchema": {"type": "object"}}
            offered = [tool | {"name": f"t{n or ''}"} for n in range(tools * (page == 1))]
            reply["result"] = {"tools": offered, "x": "x" * listed} | (
                {"nextCursor": str(page + 1)} if page < pages else {}
            )
        elif request["method"] == "tools/call":
            reply["result"], size = (
                {"content": [{"type": "text", "text": "done"}]},
                params["arguments"]["size"],
            )
        else:
            reply["error"] = {"code": -32601, "message": "no such method"}
        return JSON, [padded(reply, size)]

    return answer


@pytest.fixture(scope="module")
def shared(tmp_path_factory, scripted):
    scripted.routes["/mcp"] = tool_server()
    config = f"""{POLICY}
    upstreams.openai = {{ api = "openai", url = "{scripted.url}" }}
    mcp.s.url = "{scripted.url}/mcp"
    tools.s_t.effect = "read"
    processors.own = {{ type = "http", url = "{scripted.url}/check" }}
    pipelines.checked.input = ["own"]"""
    with capped_server(tmp_path_factory.mktemp("gateways"), config) as ledger:
        ledger.routes = scripted.routes
        yield ledger


@pytest.fixture
def ledger(shared):
    yield shared
    assert_healthy(shared)


FINAL = {"type": "function", "function": {"name": "final_result"}}
HELLO = {"role": "user", "content": "Hello"}


def chat(size=0, reply=None, kind=JSON, **fields):
    def send(ledger):
        ledger.routes["/chat/completions"] = lambda _: (kind, reply or [padded(completion(), 0)])
        body = {"model": "m", "messages": [HELLO], "stream": kind == STREAM} | fields
        return ledger.live().send("POST", "/v1/chat/completions", padded(body, size), ledger.agent)

    return send


def offer(count):
    return [{"type": "function", "function": {"name": f"t{n}"}} for n in range(count)]


INVALID, FAILED = (400, "invalid_request"), (502, "upstream_failed")
MODELS = {
    "request": (32 * MIB, chat, (413, "too_large")),
    "response": (32 * MIB, lambda n: chat(reply=[padded(completion(), n)]), FAILED),
    "values": (1_000_000, lambda n: chat(extra=[0] * (n - 8)), INVALID),
    "messages": (20_000, lambda n: chat(messages=[HELLO] * n), INVALID),
    "tools on offer": (4096, lambda n: chat(tools=offer(n)), INVALID),
    "model": (256, lambda n: chat(model="m" * n), INVALID),
    "tool calls": (128, lambda n: chat(reply=[padded(completion(n), 0)], tools=[FINAL]), FAILED),
}


@pytest.mark.parametrize(("limit", "make", "refusal"), table(MODELS))
def test_a_model_call_at_a_limit_works_and_one_past_it_is_refused(ledger, limit, make, refusal):
    status, answer = make(limit)(ledger)
    assert status == 200, answer
    status, answer = make(limit + 1)(ledger)
    assert (status, answer.get("error", {}).get("code")) == refusal


@pytest.mark.parametrize("kind", [JSON, STREAM])
def test_a_response_or_a_frame_larger_than_the_cap_is_cut_off(ledger, kind):
    _, answer = chat(reply=[b"data: ", *[b"x" * MIB] * 4096], kind=kind)(ledger)
    assert "upstream_failed" in str(answer)
    assert "too large" in str(answer)


@pytest.mark.parametrize(("count", "ending"), [(1024, "response.completed"), (1025, "more than 1024 items")])
def test_items_in_a_streamed_response(ledger, count, ending):
    items = [{"type": "reasoning", "id": f"rs_{n}", "summary": []} for n in range(count)]
    frames = [{"type": "response.created", "response": {"id": "r", "output": []}}]
    for index, item in enumerate(items):
        frames += [
            {"type": f"response.output_item.{own}", "output_index": index, "item": item}
            for own in ("added", "done")
        ]
    frames.append(
        {"type": "response.completed", "response": {"id": "r", "status": "completed", "output": items}}
    )
    ledger.routes["/responses"] = lambda _: (
        STREAM,
        [f"data: {json.dumps(own)}\n\n".encode() for own in frames],
    )
    body = {"model": "m", "input": "Hello", "stream": True, "store": False}
    assert ending in str(ledger.live().send("POST", "/v1/responses", body, ledger.agent)[1])


@pytest.mark.parametrize(("size", "is_blocked"), [(4 * MIB, False), (4 * MIB + 1, True)])
def test_the_answer_of_a_processor(ledger, size, is_blocked):
    ledger.routes["/check"] = lambda _: (JSON, [padded({}, size)])
    body = {"session": token(), "model": "m", "messages": [{"role": "user", "text": token()}]}
    assert (
        bool(ledger.live().ask(ledger.agent, "/v1/pipelines/checked/request", body).get("abort"))
        == is_blocked
    )


def call(ledger, request=0, response=0):
    params = {"name": "s_t", "arguments": {"size": response}}
    body = padded({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}, request)
    return ledger.live().send("POST", "/mcp", body, ledger.agent)


def test_an_mcp_request(ledger):
    assert "done" in str(call(ledger, request=4 * MIB))
    status, answer = call(ledger, request=4 * MIB + 1)
    assert (status, answer["code"]) == (413, "too_large")


def test_an_mcp_response(ledger):
    assert "done" in str(call(ledger, response=32 * MIB))
    assert call(ledger, response=32 * MIB + 1)[1]["result"]["isError"]


LISTS = {
    "tools": (2000, 2001, lambda n: tool_server(tools=n), "2000 tools"),
    "pages": (1000, 1001, lambda n: tool_server(pages=n), "1000 pages"),
    "bytes": (8 * MIB - 200, 8 * MIB, lambda n: tool_server(listed=n), "8 MiB"),
}


@pytest.mark.parametrize(("under", "past", "make", "saying"), table(LISTS, slow=["tools", "pages"]))
def test_a_tool_server_whose_list_is_past_a_limit_is_left_out(tmp_path, scripted, under, past, make, saying):
    scripted.routes |= {"/under": make(under), "/past": make(past)}
    config = POLICY + "".join(f'mcp.{name}.url = "{scripted.url}/{name}"\n' for name in ("under", "past"))
    with capped_server(tmp_path, config) as ledger:

        def settled():
            servers = {own["name"]: own for own in ledger.live().ask(ledger.admin, "/v1/tools")["servers"]}
            return all(own.get("tools") or own.get("cause") for own in servers.values()) and servers

        servers = eventually(settled)
        assert servers["under"]["tools"], servers["under"]
        assert saying in str(servers["past"].get("cause"))
        assert_healthy(ledger)
