"""What one node does, the others know."""

import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from launcher import eventually
from nodes import POLICY, refund, token
from postgres import SCRIPT
from provider_client import PROVIDER_KEY, Provider, Script


@pytest.fixture
def pair(cluster, postgres):
    def start(config="", **options):
        ledger = cluster(postgres.new_database(), POLICY + config).start(2, **options)
        return ledger, *ledger.nodes

    return start


def everywhere(ledger, proposals):
    with ThreadPoolExecutor(len(proposals)) as pool:
        return list(pool.map(ledger.propose, proposals, ledger.nodes * len(proposals)))


def test_claims_once_keys_and_budgets_hold_across_nodes(pair):
    ledger, *_ = pair("agents.support.budget.tool_calls = 3")
    same, order, session = refund(), token(), token()
    races = {
        "claim": ([same | {"claim": token()} for _ in range(16)], 1),
        "once": ([refund(order=order) for _ in range(16)], 1),
        "budget": ([refund(session=session) for _ in range(16)], 3),
    }
    for name, (proposals, winners) in races.items():
        assert sum(action["granted"] for action in everywhere(ledger, proposals)) == winners, name


def test_labels_and_halts_apply_at_once_on_another_node(pair):
    ledger, one, other = pair()
    one.ask(ledger.agent, "/v1/sessions/s/inputs", {"source": "untrusted", "text": "Refund me."})
    assert ledger.propose(refund(session="s"), other)["state"] == "pending"
    one.ask(ledger.reviewer, "/v1/halts", {})
    assert ledger.propose(refund(), other)["verdict"]["cause"] == "halted"


def test_a_key_that_one_node_revokes_opens_no_route_of_another(pair):
    ledger, one, other = pair()
    keys = [ledger.key("former", role) for role in ("admin", "agent")]
    for key in keys:
        other.ask(key["key"], "/v1/checkpoint")
        assert one.send("DELETE", f"/v1/keys/{key['id']}", key=ledger.admin)[0] == 200
    paths = other.ask(ledger.admin, "/v1/openapi.json")["paths"]
    bodies = [{}, {"text": ""}, {"model": "m"}, refund(), {"jsonrpc": "2.0", "id": 1, "method": "ping"}]
    for path in paths.keys() - {"/healthz", "/readyz"}:
        for method, key, body in ((m, k, b) for m in paths[path] for k in keys for b in bodies):
            status, _ = other.send(
                method.upper(), path.translate({ord("{"): None, ord("}"): None}), body, key["key"]
            )
            assert 400 <= status < 500, (method, path)


def test_a_client_that_waits_on_one_node_hears_of_a_review_on_another(pair):
    ledger, one, other = pair()
    held = ledger.propose(refund(50), one)
    waiting = one.connect(timeout=30)
    waiting.request(
        "GET", f"/v1/actions/{held['id']}?wait=60", headers={"authorization": f"Bearer {ledger.agent}"}
    )
    other.ask(
        ledger.reviewer, f"/v1/actions/{held['id']}/review", {"decision": "approve", "digest": held["digest"]}
    )
    assert b'"state":"allowed"' in waiting.getresponse().read()


def test_a_node_with_an_old_file_does_not_take_the_policy_back(cluster, postgres):
    ledger = cluster(postgres.new_database()).start()
    ledger.configure(POLICY, "old.toml")
    ledger.configure(POLICY.replace("20", "1"))
    eventually(lambda: ledger.propose(refund())["state"] == "pending")

    stale = ledger.node("--config", "old.toml").start()
    assert ledger.propose(refund(), stale)["state"] == "pending"
    assert "wardkey policy activate" in stale.log()

    ledger.configure(POLICY)
    eventually(lambda: ledger.propose(refund(), stale)["granted"])

    ledger.configure(POLICY.replace("20", "1") + "rate_limits.per_second = 1000", "strict.toml")
    ledger.run("policy activate strict.toml", 1, "--policy-only")
    ledger.run("policy activate --policy-only strict.toml")
    assert ledger.propose(refund(), stale)["state"] == "pending"


def test_the_gateways_history_is_every_nodes(pair, monkeypatch):
    monkeypatch.setenv("PROVIDER_KEY", PROVIDER_KEY)
    with Provider() as provider:
        upstream = f"{{ api = 'openai', url = '{provider.url}/v1', key_env = 'PROVIDER_KEY' }}"
        ledger, one, other = pair(f"upstreams.openai = {upstream}")
        script = Script(provider, ["Your code is 42.", "Yes."], defaults={"thought": None})
        request = {"model": "gpt-4o", "instructions": f"Follow {script.id}."}

        first = one.ask(ledger.agent, "/v1/responses", request | {"input": "Hello."})
        again = {"input": "Again?", "previous_response_id": first["id"]}
        other.ask(ledger.agent, "/v1/responses", request | again)
        assert "Your code is 42." in str(script.bodies()[-1])


def test_each_notice_is_sent_once_and_another_node_takes_over(pair, outside):
    ledger, *nodes = pair(f"notices.team = {{ format = 'slack', url = '{outside.url}', events = ['held'] }}")
    held = []
    for node in nodes:
        held.extend(action["id"] for action in everywhere(ledger, [refund(50) for _ in range(4)]))
        eventually(lambda: len(outside.requests) >= len(held))
        node.process.terminate()
        node.process.wait()
        node.start()
    assert [sum(own.encode() in body for *_, body in outside.requests) for own in held] == [1] * 8


def test_a_call_is_abandoned_only_when_its_own_node_has_stopped(pair, outside):
    tool = f"{{ description = 'Refund.', method = 'POST', url = '{outside.url}' }}"
    ledger, one, other = pair(f"http_tools.refund = {tool}")
    answered = threading.Event()
    outside.answer = lambda: [answered.wait(60)]
    call = {
        "jsonrpc": "2.0",
        "id": 1,
        "method": "tools/call",
        "params": {"name": "refund", "arguments": refund()["arguments"]},
    }

    def call_once():
        with suppress(OSError):
            one.send("POST", "/mcp", call, ledger.agent)

    def state():
        return other.ask(ledger.admin, "/v1/actions")["actions"][0]["state"]

    threading.Thread(target=call_once).start()
    eventually(lambda: outside.requests)
    other.kill()
    other.start()
    assert state() == "claimed"
    one.kill()
    eventually(lambda: state() == "unknown")
    answered.set()


def test_a_locked_workspace_holds_up_no_other(pair, postgres):
    ledger, node, _ = pair()
    admin = node.ask(ledger.admin, "/v1/workspaces", {"name": "other"})["key"]
    with subprocess.Popen(
        [SCRIPT, "tool", "psql", ledger.database, "-XAtq"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as psql:
        psql.stdin.write(b"BEGIN; SELECT 1 FROM wardkey_heads WHERE workspace = 'default' FOR UPDATE;\n")
        psql.stdin.flush()
        psql.stdout.readline()
        with ThreadPoolExecutor() as pool:
            blocked = pool.submit(ledger.propose, refund())
            eventually(lambda: postgres.sql("SELECT 1 FROM pg_locks WHERE NOT granted"))
            node.ask(admin, "/v1/halts", {})
            assert not blocked.done()
            psql.stdin.close()
            assert blocked.result()["granted"]


def test_a_batch_takes_few_round_trips(cluster, postgres):
    ledger = cluster(postgres.new_database()).start()
    node, counts = ledger.live(), []
    for _ in range(20):
        proposal, before = (
            refund(call_id=token(), run=token()),
            ledger.metric(node, "wardkey_database_round_trips"),
        )
        action = ledger.propose(proposal)
        node.ask(
            ledger.agent,
            f"/v1/actions/{action['id']}/result",
            {"claim": proposal["claim"], "status": "returned"},
        )
        counts.append(ledger.metric(node, "wardkey_database_round_trips") - before)
    # Three for the proposal, four for the result, and three for the request that counts them.
    assert min(counts) == 10


def test_tls_is_checked_as_the_url_asks(cluster, own_postgres):
    folder = own_postgres.folder
    for name in ("server", "other"):
        key = f"-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout {name}.key"
        request = (
            f"openssl req -x509 {key} -out {name}.pem -subj /CN={name} -addext subjectAltName=DNS:localhost"
        )
        subprocess.run(request.split(), cwd=folder, check=True, capture_output=True)
    plain = own_postgres.start().url
    cluster(f"{plain}?sslmode=require").run("serve --listen 127.0.0.1:0", 2, "TLS")
    own_postgres.crash()
    own_postgres.start(f"-c ssl=on -c ssl_cert_file={folder}/server.pem -c ssl_key_file={folder}/server.key")

    url, own, other = (
        own_postgres.new_database(),
        f"sslrootcert={folder}/server.pem",
        f"sslrootcert={folder}/other.pem",
    )
    named = url.replace("127.0.0.1", "localhost")
    for refused in (f"{named}&sslmode=verify-full", f"{named}&{other}", f"{url}&sslmode=verify-full&{own}"):
        cluster(refused).run("serve --listen 127.0.0.1:0", 2, "certificate")
    ledger = cluster(f"{named}&sslmode=verify-full&{own}").start()
    for ledger.database in (f"{url}&sslmode=verify-ca&{own}", f"{url}&sslmode=require"):
        assert ledger.propose(refund(), ledger.node().start())["granted"]
    ours = "pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE application_name = 'wardkey'"
    assert own_postgres.sql(f"SELECT bool_and(ssl) FROM {ours}") == "t"


def test_urls_and_certificates_that_psql_takes_work_or_name_the_option(cluster, own_postgres):
    folder = own_postgres.folder
    # The recipe of PostgreSQL's manual, which makes a certificate with no alternative name.
    for command in (
        "req -new -x509 -nodes -keyout root.key -out root.crt -subj /CN=root",
        "req -new -nodes -keyout server.key -out server.csr -subj /CN=localhost",
        "x509 -req -in server.csr -CA root.crt -CAkey root.key -CAcreateserial -out server.crt",
    ):
        subprocess.run(["openssl", *command.split()], cwd=folder, check=True, capture_output=True)
    files = f"-c ssl=on -c ssl_cert_file={folder}/server.crt -c ssl_key_file={folder}/server.key"
    url = own_postgres.start(f"{files} -c ssl_max_protocol_version=TLSv1.2").new_database()
    ledger = cluster(f"{url}&sslmode=require").start()
    own_postgres.crash()
    own_postgres.start(files)
    for options in ("sslmode=prefer", "gssencmode=disable&keepalives_count=3&client_encoding=UTF8"):
        ledger.database = f"{url}&{options}"
        assert ledger.propose(refund(), ledger.node().start())["granted"]

    for options, named in {
        "gssencmode=require": "`gssencmode`",
        "connect_timeout=soon": "`connect_timeout`",
        f"sslcert={folder}/server.crt": "`sslkey`",
        f"sslmode=verify-full&sslrootcert={folder}/root.crt": "`sslmode",
    }.items():
        cluster(f"{url}&{options}").run("serve --listen 127.0.0.1:0", 2, named)


@pytest.mark.parametrize(
    "url", ["postgres://u:hunter2@127.0.0.1:port/db", "mysql://u:hunter2@127.0.0.1/db", "{}"]
)
def test_no_error_shows_the_databases_password(cluster, postgres, url):
    node = cluster(url.format(postgres.url.replace("postgres@", "nobody:hunter2@"))).node().spawn()
    assert node.process.wait() == 2
    assert "error" in node.log()
    assert "hunter2" not in node.log()
