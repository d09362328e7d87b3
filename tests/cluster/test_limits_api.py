"""The limits of the HTTP API and of LoopGrid's: at each one it works, and one past it is refused."""

import json
import select
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from launcher import eventually
from limits import KIB, MIB, assert_healthy, capped_server, nested, padded, table
from nodes import POLICY, refund, token

CONFIG = POLICY + "loopgrid.enabled = true\npipelines.plain = {}"
INVALID, TOO_LARGE = (400, "invalid_request"), (413, "too_large")
GRID = "/api/v1/workspaces/default"


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with capped_server(tmp_path_factory.mktemp("limits"), CONFIG) as ledger:
        yield ledger


@pytest.fixture
def ledger(shared):
    yield shared
    assert_healthy(shared)


def post(path, body, role="agent"):
    return lambda ledger: ledger.live().send("POST", path, body, getattr(ledger, role))


def get(path):
    return lambda ledger: ledger.live().send("GET", path, key=ledger.admin)


def propose(**fields):
    return post("/v1/actions", refund(**fields))


def number(text):
    return post("/v1/actions", json.dumps(refund(context={"n": "N"})).replace('"N"', text).encode())


def model_call(**fields):
    return post("/v1/model-calls", {"session": token(), "model": "m", "response_hash": "0" * 64} | fields)


def session(route, **body):
    return post(f"/v1/sessions/{token()}/{route}", body)


def step(route, **fields):
    """Takes a new action one step further."""

    def send(ledger):
        proposal = refund(50 if route == "review" else 5)
        action = ledger.propose(proposal)
        role, body = {
            "result": ("agent", {"claim": proposal["claim"], "status": "returned"}),
            "review": ("reviewer", {"decision": "approve", "digest": action["digest"]}),
            "receipt": ("admin", {"provider": "bank", "reference": "r"}),
        }[route]
        return post(f"/v1/actions/{action['id']}/{route}", body | fields, role)(ledger)

    return send


def names(count):
    return [f"n{own}" for own in range(count)]


def values(count):
    return {"a": [0] * (count - 2)}


def sized(size, **fields):
    """An object whose canonical JSON has this many bytes."""
    return fields | {"x": "x" * (size - len(json.dumps(fields | {"x": ""}, separators=(",", ":"))))}


STEP = {"session": "s", "model": "m", "messages": [{"role": "user", "text": "Hello"}]}
FIELDS = {
    "arguments: values": (250_000, lambda n: propose(tool="other", arguments=values(n))),
    "arguments: levels": (64, lambda n: propose(arguments=nested(n))),
    "context: levels": (64, lambda n: propose(context=nested(n))),
    "authority: levels": (64, lambda n: propose(authority=nested(n))),
    "result: values": (250_000, lambda n: step("result", result=values(n))),
    "result: levels": (64, lambda n: step("result", result=nested(n))),
    "number: characters": (400, lambda n: number("0." + "1" * (n - 2))),
    "number: range": (308, lambda n: number(f"1e{n}")),
    **{
        field: (512, lambda n, field=field: propose(**{field: "x" * n}))
        for field in ("session", "run", "parent_run", "end_user", "call_id", "model")
    },
    "store": (512, lambda n: session("recalls", stores=["x" * n])),
    "provider": (512, lambda n: step("receipt", provider="x" * n)),
    "reference": (512, lambda n: step("receipt", reference="x" * n)),
    "model of a model call": (512, lambda n: model_call(model="x" * n)),
    "tool": (128, lambda n: propose(tool="x" * n)),
    "key name": (128, lambda n: post("/v1/keys", {"name": "x" * n, "role": "agent"}, "admin")),
    "reviewer": (128, lambda n: step("review", reviewer="x" * n)),
    "reason": (4096, lambda n: step("review", reason="x" * n)),
    "claim": (256, lambda n: propose(claim="x" * n)),
    "call_ids": (256, lambda n: model_call(call_ids=names(n))),
    "details": (64 * KIB, lambda n: step("receipt", details=sized(n))),
    "texts": (256, lambda n: session("inputs", source="user", texts=names(n))),
    "recalled tools": (4096, lambda n: session("recalls", tools=names(n))),
    "page of actions": (500, lambda n: get(f"/v1/actions?agent=nobody&limit={n}")),
    "actions that a draft is tried on": (
        10_000,
        lambda n: post("/v1/policy/try", {"source": POLICY, "limit": n}, "admin"),
    ),
}
BODIES = {
    "body": (4 * MIB, lambda n: post("/v1/actions", padded(refund(), n))),
    "body of a pipeline": (32 * MIB, lambda n: post("/v1/pipelines/plain/request", padded(STEP, n))),
}
REQUESTS = {name: (*row, TOO_LARGE if name in BODIES else INVALID) for name, row in (FIELDS | BODIES).items()}


@pytest.mark.parametrize(
    ("limit", "make", "refusal"),
    table(REQUESTS, slow=["arguments: values", "result: values"]),
)
def test_a_request_at_a_limit_works_and_one_past_it_is_refused(ledger, limit, make, refusal):
    status, answer = make(limit)(ledger)
    assert status == 200, answer
    status, answer = make(limit + 1)(ledger)
    assert (status, answer.get("code")) == refusal


def decide(**fields):
    return post("/api/v1/decisions", {"decision_type": "refund"} | fields, "admin")


def register(size):
    rule = sized(size, type="amount_threshold", field="amount", auto_approve_max=1, hard_limit=2)
    return post(
        f"{GRID}/policies", {"policy_id": token(), "name": "n", "version": "1", "rule": rule}, "admin"
    )


def spans(count):
    span = {"trace_id": token(), "name": "n"}
    listed = [
        span | {"trace_id": f"{span['trace_id']}{own // 100}", "span_id": str(own)} for own in range(count)
    ]
    return post("/api/v1/ingest/otel", {"spans": listed}, "admin")


LOOPGRID = {
    "body": (2_000_000, lambda n: post("/api/v1/decisions", padded({"decision_type": "t"}, n), "admin"), 413),
    "levels": (64, lambda n: decide(input=nested(n - 1)), 422),
    "agent id": (1000, lambda n: decide(agent={"id": "é" * n}), 422),
    "listing": (500, lambda n: get(f"/api/v1/decisions?limit={n}"), 422),
    "rule": (16 * KIB, register, 422),
    "redaction fields": (
        256,
        lambda n: post("/api/v1/workspaces", {"name": token(), "redaction_fields": names(n)}, "admin"),
        422,
    ),
    "spans": (10_000, spans, 413),
}


@pytest.mark.parametrize(("limit", "make", "refusal"), table(LOOPGRID, slow=["spans"]))
def test_the_limits_of_loopgrids_api(ledger, limit, make, refusal):
    status, answer = make(limit)(ledger)
    assert status == 200, answer
    assert make(limit + 1)(ledger)[0] == refusal


@pytest.mark.parametrize(
    ("count", "status"), table({"under": (249_000, 200), "past": (250_001, 422)}, ["under"])
)
def test_values_in_a_loopgrid_body(ledger, count, status):
    """The fields that the server adds to a decision count too."""
    assert decide(input=values(count))(ledger)[0] == status


def receipts(ledger):
    path = f"/v1/actions/{ledger.propose(refund())['id']}/receipt"
    return lambda n: post(path, {"provider": "bank", "reference": str(n)}, "admin")


def events(ledger):
    path = f"/api/v1/decisions/{decide()(ledger)[1]['decision_id']}/events"
    return lambda n: post(path, {"event_type": "model_completed", "payload": {"n": n}}, "admin")


# What a new ledger has room for: it starts with three keys, and a decision with one event.
STORED = {
    "receipts": (64, receipts, "conflict"),
    "keys": (
        10_000 - 3,
        lambda _: lambda n: post("/v1/keys", {"name": f"k{n}", "role": "agent"}, "admin"),
        "conflict",
    ),
    "events of a decision": (10_000 - 1, events, "decision_full"),
}


@pytest.mark.parametrize(("room", "prepare", "code"), table(STORED, slow=list(STORED)[1:]))
def test_stored_things_are_refused_once_there_is_no_room(tmp_path, room, prepare, code):
    with capped_server(tmp_path, CONFIG) as ledger, ThreadPoolExecutor(8) as pool:
        make = prepare(ledger)
        assert set(pool.map(lambda n: make(n)(ledger)[0], range(room))) == {200}
        status, answer = make(room)(ledger)
        assert (status, code in str(answer)) == (409, True), answer
        assert_healthy(ledger)


def connect(ledger):
    host, port = ledger.live().address.split(":")
    return socket.create_connection((host, port), timeout=90)


def test_a_body_of_no_stated_length_is_cut_off(ledger):
    connection = ledger.live().connect()
    connection.request("POST", "/v1/actions", iter([b" " * MIB] * 5), {"x-api-key": ledger.agent})
    answer = connection.getresponse()
    assert (answer.status, json.load(answer)["code"]) == TOO_LARGE
    connection.close()


ROOMS = {"actions": ("/v1/actions", 4 * MIB), "models": ("/v1/pipelines/plain/request", 32 * MIB)}


@pytest.mark.parametrize(("path", "size"), table(ROOMS, slow=["models"]))
def test_bodies_in_memory_take_256_mib_at_most(tmp_path, path, size):
    """Each client holds back the last byte of a body that is not JSON."""
    with capped_server(tmp_path, CONFIG) as ledger, ExitStack() as stack:
        head = f"POST {path} HTTP/1.1\r\nx-api-key: {ledger.agent}\r\ncontent-length: {size}\r\n\r\n"
        request = head.encode() + b"x" * (size - 1)

        def hold(count):
            clients = [stack.enter_context(connect(ledger)) for _ in range(count)]
            for client in clients:
                client.sendall(request)
            return clients

        for client in hold(256 * MIB // size):
            client.sendall(b"x")
            assert client.recv(KIB).split()[1] == b"400"
        answered, _, _ = select.select(hold(256 * MIB // size + 1), [], [], 60)
        assert answered[0].recv(KIB).split()[1] == b"503"
        stack.close()
        eventually(lambda: post(path, b"x" * size)(ledger)[0] == 400)
        assert_healthy(ledger)
