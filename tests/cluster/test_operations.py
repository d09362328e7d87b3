"""Metrics, traces, logs, stopping, and the limits on load."""

import json
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families

from launcher import eventually
from nodes import POLICY, refund

TRACE, CALLER = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
TRACED = {"traceparent": f"00-{TRACE}-{CALLER}-01"}


def test_prometheus_reads_the_metrics_and_no_client_can_add_a_series(cluster):
    ledger = cluster(None).start()
    node, action = ledger.live(), ledger.propose(refund())
    node.ask(ledger.agent, f"/v1/actions/{action['id']}?wait=0")
    node.send("INVENTED", "/invented", key=ledger.agent)
    assert node.send("GET", "/metrics", key=ledger.agent)[0] == 403

    text = node.ask(ledger.key("prometheus", "observer")["key"], "/metrics").decode()
    families = {family.name: family for family in text_string_to_metric_families(text)}
    assert {"method": "GET", "route": "/v1/actions/{id}", "status": "200"} in [
        own.labels for own in families["wardkey_requests"].samples
    ]
    assert families["wardkey_commit_seconds"].type == families["wardkey_request_seconds"].type == "histogram"
    assert families["wardkey_events"].samples[0].value == 8
    assert "invented" not in text.lower()


def test_spans_join_the_callers_trace_and_hold_nothing_of_the_call(cluster, outside):
    ledger = cluster(None).start(
        1, "--otlp-endpoint", outside.url, "--log-format", "json", "--log-level", "debug"
    )
    node = ledger.live()
    assert node.send("POST", "/v1/actions", refund(order="private-order"), ledger.agent, TRACED)[0] == 200
    node.process.terminate()
    assert node.process.wait() == 0

    assert {path for path, *_ in outside.requests} == {"/v1/traces"}
    batches = [ExportTraceServiceRequest.FromString(body) for *_, body in outside.requests]
    spans = [span for own in batches for span in own.resource_spans[0].scope_spans[0].spans]
    spans = {span.name: span for span in spans if span.trace_id.hex() == TRACE}
    assert spans["POST /v1/actions"].parent_span_id.hex() == CALLER
    assert spans["commit"].parent_span_id == spans["POST /v1/actions"].span_id
    assert not any(secret in str(batches) + node.log() for secret in ("private-order", ledger.agent))


def test_the_log_is_json_with_the_trace_and_without_a_secret(cluster):
    ledger = cluster(None).start(1, "--log-format", "json", "--log-level", "debug")
    node = ledger.live()
    node.send("GET", f"/v1/actions?agent={ledger.agent}", key=ledger.agent, headers=TRACED)
    ledger.configure(f"{ledger.agent} = 'a key, pasted in the wrong place'")
    eventually(lambda: "was not applied" in node.log())

    lines = [json.loads(line) for line in node.log().splitlines() if line.startswith("{")]
    [answer] = [line for line in lines if line.get("span", {}).get("trace_id") == TRACE]
    assert (answer["status"], answer["span"]["http.route"]) == (200, "/v1/actions")
    assert "wk_[redacted]" in lines[-1]["message"]
    assert ledger.agent not in node.log()


def test_stopping_ends_waits_and_lets_a_stream_and_a_tool_finish(cluster, outside):
    config = f"""{POLICY}
    upstreams.openai = {{ api = "openai", url = "{outside.url}" }}
    http_tools.refund = {{ description = "Refund.", method = "POST", url = "{outside.url}" }}
    tools.pay = {{}}"""
    ledger = cluster(None, config).start(1, "--linger", "2", "--grace", "60")
    node, may_end = ledger.live(), threading.Event()

    def stream():
        chunk = {
            "id": "c",
            "object": "chat.completion.chunk",
            "choices": [{"index": 0, "delta": {"content": "Hello"}}],
        }
        yield f"data: {json.dumps(chunk)}\n\n"
        may_end.wait(30)
        chunk["choices"] = [{"index": 0, "delta": {"content": " and goodbye"}, "finish_reason": "stop"}]
        yield f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n"

    outside.kind, outside.answer = "text/event-stream", stream
    held = ledger.propose(refund(tool="pay"))
    chat = {"model": "gpt-4o", "stream": True, "messages": [{"role": "user", "content": "Hello"}]}
    call = {
        "jsonrpc": "2.0",
        "id": 1,
        "method": "tools/call",
        "params": {"name": "refund", "arguments": refund()["arguments"]},
    }
    with ThreadPoolExecutor(4) as pool:
        waiting = pool.submit(node.ask, ledger.agent, f"/v1/actions/{held['id']}?wait=60")
        listening = pool.submit(
            node.send,
            "GET",
            "/mcp",
            None,
            ledger.agent,
            {"accept": "text/event-stream", "mcp-session-id": "s"},
        )
        streaming = pool.submit(node.ask, ledger.agent, "/v1/chat/completions", chat)
        calling = pool.submit(node.ask, ledger.agent, "/mcp", call)
        eventually(lambda: len(outside.requests) == 2)
        assert node.send("GET", "/readyz")[0] == 200

        node.process.terminate()
        eventually(lambda: node.send("GET", "/readyz") == (503, b"stopping\n"))
        assert (waiting.result(30)["state"], listening.result(30)[0]) == ("pending", 200)
        may_end.set()
        assert b"goodbye" in streaming.result()
        assert "result" in calling.result()
    assert node.process.wait(30) == 0
    assert node.start().ask(ledger.admin, "/v1/actions")["actions"][0]["state"] == "returned"


def test_a_key_past_its_rate_is_refused_but_can_still_report_and_be_halted(cluster):
    ledger = cluster(
        None, POLICY + "rate_limits = { per_second = 1, keys.admin = 1000 }\nloopgrid.enabled = true"
    ).start()
    node, proposal = ledger.live(), refund()
    action = ledger.propose(proposal)
    refusal = eventually(lambda: node.send("POST", "/v1/actions", refund(), ledger.agent)[1].get("code"))
    assert refusal == "rate_limited"
    theirs = node.ask(ledger.admin, "/api/v1/workspaces/default/keys", {})["api_key"]
    eventually(lambda: node.send("GET", "/api/v1/decisions", key=theirs)[0] == 429)

    for _ in range(5):
        node.ask(
            ledger.agent,
            f"/v1/actions/{action['id']}/result",
            {"claim": proposal["claim"], "status": "returned"},
        )
        node.ask(ledger.reviewer, "/v1/halts", {})
        node.ask(ledger.admin, "/v1/halts")
    eventually(lambda: node.send("GET", "/v1/checkpoint", key=ledger.agent)[0] == 200)


def test_a_jammed_database_refuses_writes_and_serves_reads(cluster):
    ledger = cluster(None).start()
    node = ledger.live()
    with (
        closing(sqlite3.connect(ledger.folder / "wardkey-data/ledger.sqlite")) as database,
        ThreadPoolExecutor(50) as pool,
    ):
        database.execute("BEGIN IMMEDIATE")
        writes = [pool.submit(node.send, "POST", "/v1/actions", refund(), ledger.agent) for _ in range(50)]
        assert node.ask(ledger.admin, "/v1/actions")["actions"] == []
        assert {write.result()[0] for write in writes} == {503}
    assert ledger.propose(refund())["granted"]


def test_a_postgres_database_that_grows_before_it_is_analysed_is_not_read_through(cluster, own_postgres):
    ledger = cluster(own_postgres.start("-c", "autovacuum=off").url).start()
    node = ledger.live()
    for _ in range(300):
        action = ledger.propose(proposal := refund())
        path = f"/v1/actions/{action['id']}"
        node.ask(ledger.agent, f"{path}/result", {"claim": proposal["claim"], "status": "returned"})
        node.ask(ledger.agent, f"{path}/verification")
        node.ask(ledger.admin, f"{path}/erase", {})
    node.ask(ledger.admin, "/v1/actions?tool=refund")
    node.kill()

    # A connection reports its counts when it ends.
    connections = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'wardkey'"
    eventually(lambda: own_postgres.sql(connections) == "0")
    reads = own_postgres.sql("SELECT max(idx_tup_read / (idx_scan + 1)) FROM pg_stat_user_indexes")
    assert int(reads) < 10
