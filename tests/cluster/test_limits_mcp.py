"""The MCP gateway's stated limits, under a cap on memory."""

import json
from itertools import chain, repeat

from nodes import eventually
from test_limits import KIB, MIB, array, capped_server, cases, post  # noqa: F401


def offer(*names, **more):
    return {"tools": [{"name": name, "inputSchema": {"type": "object"}} | more for name in names]}


def mcp_server(outside, listing=lambda _: offer("t"), result=None):
    """Has `outside` speak MCP. `listing` gives a page by its number, and `result` the pieces of a result."""
    greeting = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}}

    def answer():
        request = json.loads(outside.requests[-1][2])
        yield f'{{"jsonrpc":"2.0","id":{request.get("id", 0)},"result":'
        if request["method"] == "tools/list":
            yield listing(int(request.get("params", {}).get("cursor", 1)))
        else:
            yield from result() if request["method"] == "tools/call" else [greeting]
        yield "}"

    outside.answer = answer
    return f"mcp.far.url = '{outside.url}'\ntools.far_t.effect = 'read'"


def settled(ledger):
    def look():
        [server] = ledger.live().ask(ledger.admin, "/v1/tools")["servers"]
        return (server.get("tools") or server.get("cause")) and server

    return eventually(look)


def pages(count, at):
    return offer(f"t{at}") | ({"nextCursor": str(at + 1)} if at < count else {})


@cases(
    {"tool name": (95, "1 to 95", lambda n, _: offer("t", "x" * n))},
    {
        "tools": (2000, "more than 2000", lambda n, _: offer(*map(str, range(n)))),
        "pages": (1000, "1000 pages", pages),
        "mebibytes": (8, "8 MiB", lambda n, _: offer("t", description="x" * (n * MIB - KIB))),
    },
)
def test_a_listing_may_reach_a_limit_and_not_pass_it(serve, outside, case):
    limit, cause, page = case
    for size, is_refused in [(limit, False), (limit + 1, True)]:
        with serve(mcp_server(outside, lambda at, size=size: page(size, at))) as ledger:
            server = settled(ledger)
            assert is_refused or server["tools"]
            assert (cause in f"{server} {ledger.live().log()}") == is_refused
        ledger.stop()


def text(size):
    return ['{"content":[{"type":"text","text":"', "x" * size, '"}]}']


@cases(
    {"endless": (lambda: chain(['"'], repeat("x" * MIB)), "32 MiB")},
    {
        "within": (lambda: text(32 * MIB - KIB), "xxxx"),
        "past": (lambda: text(32 * MIB), "32 MiB"),
        "tiny values": (lambda: ['{"content":', array("{}", 32 * MIB // 3 - KIB), "}"], "wardkey/action"),
    },
)
def test_a_tools_result_may_have_32_mib(serve, outside, case):
    result, saying = case
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "far_t", "arguments": {}}}
    with serve(mcp_server(outside, result=result)) as ledger:
        settled(ledger)
        answer = str(post(ledger, "/mcp", call)[1])
        assert saying in answer[:1000] + answer[-1000:]
