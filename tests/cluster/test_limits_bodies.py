"""The limits on headers, on a body and on all bodies together, under a cap on memory."""

import json
import socket
from contextlib import ExitStack, closing
from select import select

import pytest

from nodes import eventually, refund
from test_limits import (
    KIB,
    MIB,
    PIPELINE,
    SERVER_CAP,
    STEP,
    array,
    at_once,
    capped_server,  # noqa: F401
    cases,
    post,
    propose,
    shared_server,  # noqa: F401
    surviving,
)


def upload(ledger, path, body, is_chunked):
    pieces = (body[at : at + MIB] for at in range(0, len(body), MIB))
    key = ledger.admin if path.startswith("/api") else ledger.agent
    with closing(ledger.live().connect()) as connection:
        headers = {"authorization": f"Bearer {key}", "content-type": "application/json"}
        connection.request("POST", path, pieces if is_chunked else body, headers)
        answer = connection.getresponse()
        return answer.status, answer.read()


@pytest.mark.parametrize("is_chunked", [False, True], ids=["declared", "chunked"])
@cases(
    {
        "actions": ("/v1/actions", 4 * MIB, refund()),
        "mcp": ("/mcp", 4 * MIB, {"jsonrpc": "2.0", "id": 1, "method": "ping"}),
        "loopgrid": ("/api/v1/decisions", 2_000_000, {"decision_type": "refund"}),
    },
    {"pipeline": (PIPELINE, 32 * MIB, STEP)},
)
def test_a_body_may_reach_its_limit_and_not_pass_it(shared, case, is_chunked):
    path, limit, value = case
    body = json.dumps(value).encode().ljust(limit)
    with surviving(shared) as ledger:
        assert upload(ledger, path, body, is_chunked)[0] == 200
        assert upload(ledger, path, body + b" ", is_chunked)[0] == 413


def begin(ledger, path, headers):
    host, port = ledger.live().address.split(":")
    peer = socket.create_connection((host, port), timeout=60)
    peer.sendall(
        f"POST {path} HTTP/1.1\r\nhost: x\r\nx-api-key: {ledger.agent}\r\n{headers}\r\n\r\n".encode()
    )
    return peer


@cases({"within": (63 * KIB, 200), "past": (65 * KIB, 431), "twice": (128 * KIB, 431)})
def test_headers_may_have_64_kib(shared, case):
    size, status = case
    with surviving(shared) as ledger:
        assert ledger.live().send("GET", "/healthz", headers={"x-pad": "x" * size})[0] == status


@cases({"chunked": "transfer-encoding: chunked", "declared": f"content-length: {1 << 40}"})
def test_an_endless_body_is_cut_off(shared, case):
    def flood():
        for _ in range(2 * SERVER_CAP // MIB):
            peer.sendall(b"100000\r\n" + b" " * MIB + b"\r\n")

    with surviving(shared) as ledger, begin(ledger, "/v1/actions", case) as peer:
        with pytest.raises(ConnectionError):
            flood()
        assert peer.recv(12) == b"HTTP/1.1 413"


@cases({"actions": ("/v1/actions", 4 * MIB)}, {"models": ("/v1/responses", 32 * MIB)})
def test_bodies_in_memory_may_have_256_mib(serve, case):
    path, size = case
    unfinished = b" " * (size - 1)
    with serve() as ledger, ExitStack() as stack:

        def hold():
            peer = stack.enter_context(begin(ledger, path, f"content-length: {size}"))
            peer.sendall(unfinished)
            return peer

        peers = [hold() for _ in range(256 * MIB // size)]
        assert not select(peers, [], [], 0.1)[0]
        peers.append(hold())
        refused = eventually(lambda: select(peers, [], [], 0)[0])
        assert refused[0].recv(12) == b"HTTP/1.1 503"


@cases(
    {"8 of text": (8, lambda: json.dumps("x" * 64 * KIB))},
    {
        "64 of text": (64, lambda: json.dumps("x" * (4 * MIB - KIB))),
        "64 of tiny values": (64, lambda: array("[0]", 124_000)),
    },
)
def test_many_large_calls_at_once_are_judged_or_turned_away(serve, case):
    count, text = case[0], case[1]()
    with serve() as ledger:
        assert at_once(count, lambda: propose(ledger, text)) - {503} == {200}


def test_the_cap_bites(serve):
    with pytest.raises(AssertionError, match="memory allocation"), serve(cap=MIB) as ledger:
        post(ledger, PIPELINE, b" " * 32 * MIB)
