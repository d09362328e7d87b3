"""The limits on the API's fields and counts, under a cap on memory. Peaks are the property `peak_mib`."""

import json
import re
import resource
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

from nodes import IS_LONG, POLICY, Cluster, refund, token

KIB, MIB = 1 << 10, 1 << 20
SERVER_CAP = 1024 * MIB
# The cap counts the gibibyte that mimalloc would reserve. With no arenas at all, it wastes memory.
SMALL_ARENAS = {"MIMALLOC_ARENA_RESERVE": "32MiB"}
CONFIG = POLICY + "loopgrid.enabled = true\npipelines.plain = {}\n"
INVALID, TOO_LARGE, CONFLICT = (400, "invalid_request"), (413, "too_large"), (409, "conflict")
PIPELINE = "/v1/pipelines/plain/request"
STEP = {"session": "s", "model": "gpt-4o", "messages": [{"role": "user", "text": "Hello."}]}


def cases(usual, heavy=None):
    chosen = usual | (heavy if heavy and IS_LONG else {})
    return pytest.mark.parametrize("case", chosen.values(), ids=chosen)


def start(ledger, cap=SERVER_CAP):
    pid = ledger.start(environment=SMALL_ARENAS).live().process.pid
    resource.prlimit(pid, resource.RLIMIT_CORE, (0, 0))
    resource.prlimit(pid, resource.RLIMIT_DATA, (cap, cap))
    return ledger


@contextmanager
def surviving(ledger, record=lambda *_: None):
    node = ledger.live()
    try:
        yield ledger
        ledger.propose(refund())
    except OSError as error:
        status = node.process.wait(30)
        causes = re.findall(r"memory allocation.*|.*panicked.*|.*overflow.*", node.log())
        raise AssertionError(f"the server exited {status}: {causes}") from error
    finally:
        facts = Path(f"/proc/{node.process.pid}/status")
        for peak in re.findall(r"VmHWM:\s*(\d+)", facts.read_text() if facts.exists() else ""):
            record("peak_mib", int(peak) // KIB)


@pytest.fixture(name="serve")
def capped_server(cluster, record_property):
    return lambda config="", cap=SERVER_CAP: surviving(
        start(cluster(None, CONFIG + config), cap), record_property
    )


@pytest.fixture(name="shared", scope="module")
def shared_server(tmp_path_factory):
    ledger = Cluster(tmp_path_factory.mktemp("shared"), None, CONFIG)
    try:
        yield start(ledger)
    finally:
        ledger.stop()


def spliced(value, text):
    """Its JSON, with `text` in place of each string "@"."""
    return json.dumps(value).replace('"@"', text).encode()


def array(item, count):
    return "[" + f"{item}," * (count - 1) + item + "]"


def nested(levels):
    return "[" * levels + "]" * levels


def post(ledger, path, body, key=None):
    return ledger.live().send("POST", path, body, key or ledger.agent)


def at_once(count, send):
    barrier = threading.Barrier(count)

    def one(_):
        barrier.wait()
        return send()[0]

    with ThreadPoolExecutor(count) as pool:
        return set(pool.map(one, range(count)))


def refusal(status, answer):
    return status, answer.get("error", answer).get("code")


def propose(ledger, text, field="arguments"):
    return post(ledger, "/v1/actions", spliced(refund() | {field: {"a": "@"}}, text))


def finish(ledger, text):
    call = refund()
    report = {"claim": call["claim"], "status": "returned", "result": "@"}
    return post(ledger, f"/v1/actions/{ledger.propose(call)['id']}/result", spliced(report, text))


def observe(ledger, action=None, **fields):
    path = f"/v1/actions/{action or ledger.propose(refund())['id']}/receipt"
    return post(ledger, path, {"provider": "bank", "reference": token()} | fields, ledger.admin)


def review(ledger, **fields):
    held = ledger.propose(refund(50))
    answer = {"decision": "approve", "digest": held["digest"]} | fields
    return post(ledger, f"/v1/actions/{held['id']}/review", answer, ledger.reviewer)


def report(ledger, **fields):
    return post(ledger, "/v1/model-calls", {"session": "s", "model": "m", "response_hash": "0" * 64} | fields)


def label(field):
    return lambda own, n: post(own, "/v1/actions", refund(**{field: "x" * n}))


FIELDS = {
    **{name: (512, label(name)) for name in ["session", "run", "parent_run", "end_user", "call_id", "model"]},
    "tool": (128, label("tool")),
    "key name": (128, lambda own, n: post(own, "/v1/keys", {"name": "x" * n, "role": "agent"}, own.admin)),
    "reviewer": (128, lambda own, n: review(own, reviewer="x" * n)),
    "reason": (4096, lambda own, n: review(own, reason="x" * n)),
    "store": (512, lambda own, n: post(own, "/v1/sessions/s/recalls", {"stores": ["x" * n]})),
    "provider": (512, lambda own, n: observe(own, provider="x" * n)),
    "reference": (512, lambda own, n: observe(own, reference="x" * n)),
    "details": (64 * KIB, lambda own, n: observe(own, details={"a": "x" * (n - 8)})),
    "reported model": (512, lambda own, n: report(own, model="x" * n)),
    "call_ids": (256, lambda own, n: report(own, call_ids=[token() for _ in range(n)])),
    "number length": (400, lambda own, n: propose(own, "0." + "1" * (n - 2))),
    "number range": (308, lambda own, n: propose(own, f"1e{n}")),
    "arguments depth": (64, lambda own, n: propose(own, nested(n - 1))),
    "context depth": (64, lambda own, n: propose(own, nested(n - 1), "context")),
    "result depth": (64, lambda own, n: finish(own, nested(n))),
}
HEAVY_FIELDS = {
    "arguments values": (250_000, lambda own, n: propose(own, array("[]", n - 2))),
    "result values": (250_000, lambda own, n: finish(own, array("0", n - 1))),
}


@cases(FIELDS, HEAVY_FIELDS)
def test_a_field_may_reach_its_limit_and_not_pass_it(shared, case):
    limit, send = case
    with surviving(shared) as ledger:
        status, answer = send(ledger, limit)
        assert status == 200, answer
        assert refusal(*send(ledger, limit + 1)) == INVALID


@cases(
    {"deep": lambda: nested(100_000), "wide": lambda: array("[]", 250_000)},
    {"deepest": lambda: nested(2_000_000), "widest": lambda: array("0", 2_000_000)},
)
def test_json_past_its_limits_is_refused(shared, case):
    with surviving(shared) as ledger:
        assert refusal(*propose(ledger, case())) == INVALID


def receipts(ledger):
    action = ledger.propose(refund())["id"]
    return lambda _: observe(ledger, action)


def named(path, **fields):
    return lambda ledger: lambda n: post(ledger, path, {"name": f"n{n}"} | fields, ledger.admin)


@cases(
    {"receipts": (64, receipts)},
    {
        "workspaces beside default": (1000, named("/v1/workspaces")),
        "keys": (10_000 - 3, named("/v1/keys", role="agent")),
    },
)
def test_stored_things_are_counted(serve, case):
    room, maker = case
    with serve() as ledger, ThreadPoolExecutor(8) as pool:
        make = maker(ledger)
        assert {status for status, _ in pool.map(make, range(room))} == {200}
        assert refusal(*make(room)) == CONFLICT
