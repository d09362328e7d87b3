"""No double grant, no acknowledged event lost and no fork, whatever fails. See the README."""

import http.client
import itertools
import random
import socket
import threading
import time
from contextlib import ExitStack, suppress

import pytest

from dials import DIE_AT, FAIL_SYNC, FULL, SECONDS_AHEAD, Dials, drop_unsynced_writes
from history import History
from launcher import eventually
from nodes import IS_LONG, refund
from postgres import Proxy

KILLS, ROUNDS = (1000, 10) if IS_LONG else (12, 1)
STEPS = [b"decision_created", b"human_approved", b"tool_requested", b"tool_result"]


def test_kills_at_random_moments(cluster, new_database):
    ledger, seeded = cluster(new_database()).start(3), random.Random(1)
    with History(ledger) as history:
        for _ in range(KILLS):
            history.progress(seeded.randint(1, 12))
            time.sleep(seeded.random() / 100)
            node = seeded.choice(ledger.nodes)
            node.kill()
            node.start()
    assert history.failures >= KILLS / 4, "the kills missed the requests"


def test_the_check_sees_a_ledger_that_has_forgotten(cluster):
    ledger = cluster(None).start()
    history = History(ledger)
    ledger.run("backup copy")
    history.attempt(1, 0)
    ledger.stop()
    (ledger.folder / "wardkey-data").rename(ledger.folder / "lost")
    ledger.run("restore copy")
    ledger.nodes[0].start()
    with pytest.raises(AssertionError, match="was lost"):
        history.check()
    ledger.run("halt --lift")
    history.attempt(1, 1)
    with pytest.raises(AssertionError, match="granted twice"):
        history.check()


@pytest.mark.parametrize("step", ["/actions", "/review", "/claim", "/result"])
def test_a_kill_at_each_write_and_sync_of_a_sqlite_commit(cluster, tmp_path, step):
    dials = Dials(tmp_path)
    ledger = cluster(None).start(environment=dials.environment)
    node, history = ledger.nodes[0], History(ledger)
    send, points, spared = node.send, itertools.count(1, 1 if IS_LONG else 3), []

    def send_and_die(method, path, *rest):
        if path.endswith(step) and armed:
            try:
                with dials.turned(DIE_AT, armed.pop()):
                    answer = send(method, path, *rest)
                    spared.extend([path] if dials.values[DIE_AT] else [])
                    return answer
            finally:
                if not spared:
                    node.kill()
                    node.start()
        return send(method, path, *rest)

    node.send = send_and_die
    while not spared:
        armed = [next(points)]
        history.attempt(4 * armed[0], 0)
    assert history.failures >= 2
    node.kill()
    node.start()
    history.check()


def test_a_loss_of_power_at_each_write_and_sync_of_a_fold(cluster, tmp_path):
    """A call that is too large for the journal folds the commits before it."""
    dials, picking = Dials(tmp_path), random.Random(2)
    ledger = cluster(None).start(environment=dials.environment | {"POWER_CAN_FAIL": "1"})
    node, history = ledger.nodes[0], History(ledger)
    for point in itertools.count(1, 1 if IS_LONG else 11):
        history.attempt(point, 0)
        with dials.turned(DIE_AT, point), suppress(OSError, http.client.HTTPException):
            large = ledger.propose(refund(context={"notes": "x" * 40_000}))
            history.told.append((large["id"], large["evidence"]["present"]))
            if dials.values[DIE_AT]:
                break
        node.kill()
        drop_unsynced_writes(ledger.folder / "wardkey-data", lambda: picking.random() < 0.5)
        node.start()
        history.attempt(point, 1)
    assert point > 40
    node.kill()
    node.start()
    history.check()


@pytest.mark.parametrize("harm", ["kill", "cut"])
def test_each_point_of_a_postgres_commit(cluster, postgres, harm):
    proxy = Proxy(postgres)
    ledger = cluster(proxy.url).start(2)

    def kill_all():
        for node in ledger.nodes:
            node.kill()

    with History(ledger) as history:
        for _, step, point in itertools.product(range(ROUNDS), STEPS, Proxy.POINTS):
            assert proxy.arm(step, point, kill_all if harm == "kill" else lambda: None).wait(60)
            for node in ledger.nodes:
                node.address or node.start()
    assert history.failures >= ROUNDS * len(STEPS) * len(Proxy.POINTS)


def test_postgres_crashes_and_its_connections_are_ended(cluster, own_postgres):
    ledger = cluster(own_postgres.start().url).start(3)
    with History(ledger) as history:
        for _ in range(2 * ROUNDS):
            history.progress()
            own_postgres.crash()
            eventually(lambda: ledger.nodes[0].send("GET", "/readyz")[0] == 503)
            assert ledger.nodes[0].send("GET", "/healthz")[0] == 200
            own_postgres.start()
            history.progress()
            own_postgres.sql(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'wardkey'"
            )
    assert ledger.live().ask(ledger.admin, "/v1/halts") == {"halts": []}


def test_a_failover_to_a_synchronous_standby_loses_nothing(cluster, own_postgres):
    primary = own_postgres.start()
    with primary.copy("--write-recovery-conf") as standby:
        standby.start()
        primary.sql("ALTER SYSTEM SET synchronous_standby_names = '*'")
        primary.sql("SELECT pg_reload_conf()")
        eventually(lambda: primary.sql("SELECT sync_state FROM pg_stat_replication") == "sync")
        ledger = cluster(
            f"postgres://postgres@127.0.0.1:{standby.port},127.0.0.1:{primary.port}/postgres"
        ).start(2)
        with History(ledger) as history:
            history.progress(100)
            primary.crash()
            standby.sql("SELECT pg_promote()")
        assert ledger.live().ask(ledger.admin, "/v1/halts") == {"halts": []}


@pytest.fixture(params=["sqlite", "postgres"])
def rigged(request, cluster, own_postgres):
    """A cluster, the dials of the process that has its data, and what mends that process."""
    dials = Dials(own_postgres.folder)
    if request.param == "sqlite":
        return cluster(None).start(environment=dials.environment), dials, lambda: None
    own_postgres.environment = dials.environment
    return (
        cluster(own_postgres.start().url).start(2),
        dials,
        lambda: (own_postgres.crash(), own_postgres.start()),
    )


@pytest.mark.parametrize("fault", [FULL, FAIL_SYNC], ids=["full", "sync"])
def test_a_failing_disk_grants_nothing(rigged, fault):
    ledger, dials, mend = rigged
    with History(ledger) as history:
        for _ in range(ROUNDS):
            history.progress()
            with dials.turned(fault):
                for _ in range(5):
                    assert ledger.live().send("POST", "/v1/actions", refund(), ledger.agent)[0] == 503
            mend()


def test_a_clock_that_jumps_reopens_nothing(rigged):
    ledger, dials, _ = rigged
    held = ledger.propose(proposal := refund(50))
    ledger.live().ask(
        ledger.reviewer, f"/v1/actions/{held['id']}/review", {"decision": "approve", "digest": held["digest"]}
    )
    with History(ledger) as history:
        for days in [-1, 30, 0, -400, 400] * ROUNDS:
            with dials.turned(SECONDS_AHEAD, days * 86_400):
                history.progress()
    claim = {"claim": proposal["claim"], "arguments": proposal["arguments"]}
    late = ledger.live().ask(ledger.agent, f"/v1/actions/{held['id']}/claim", claim)
    assert (late["state"], late["granted"]) == ("expired", False)


def test_clients_that_stall_hold_up_nobody(cluster, new_database):
    ledger = cluster(new_database()).start()
    (host, port), key = ledger.live().address.split(":"), f"authorization: Bearer {ledger.admin}\r\n"
    for _ in range(8 if IS_LONG else 1):
        ledger.propose(refund(50, context={"notes": "x" * 1_000_000}))
    heads = [
        "POST /v1/act",
        f"POST /v1/scan HTTP/1.1\r\n{key}content-length: 100\r\n\r\n{{",
        f"GET /v1/export?payloads=true HTTP/1.1\r\n{key}\r\n",
    ]
    with ExitStack() as sockets, History(ledger) as history:
        stalled = [sockets.enter_context(socket.create_connection((host, port))) for _ in range(30)]
        for client, head in zip(stalled, itertools.cycle(heads), strict=False):
            client.sendall(head.encode())
        history.progress(100)
        if IS_LONG:
            time.sleep(125)
            for client in stalled:
                client.settimeout(10)
                assert not client.makefile("rb").read().endswith(b"\r\n0\r\n\r\n")


def test_a_node_that_freezes_with_the_lock_loses_it(cluster, postgres):
    proxy, thawed = Proxy(postgres), threading.Event()
    ledger = cluster(proxy.url).start(2)
    with History(ledger) as history:
        proxy.arm(b"tool_requested", "before the commit", thawed.wait)
        eventually(lambda: not proxy.plans)
        history.progress(50)
        thawed.set()
