"""Redaction, the spelling of numbers, and input that is odd or too large."""

import hashlib
import json
import random
import struct

import pytest

from door import ALLOWED, MODES, Shop


def canonical(value):
    return json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False)


def digest(value):
    return hashlib.sha256(canonical(value).encode()).hexdigest()


def hidden(value):
    return {"redacted": True, "sha256": digest(value), "type": type(value).__name__}


def test_redaction_is_by_key_and_by_path(door):
    shop = Shop(door, privacy_mode="redacted", redaction_fields=["order.lines[].sku", "pin", "Not-Normal"])
    values = ["é", 1, 1.0, True, None, [1], {"a": 1}]
    kept = {"sku": "s", "not_normal": 1, "Not-Normal": 2}
    payload = {
        "list": [{"E-Mail-Address": own} for own in values],
        "order": {"lines": [{"SKU": 7}]},
        "PIN": 1,
    } | kept

    event = shop.agent.model_completed(shop.record(ALLOWED), payload)

    assert event["payload_commitment"] == digest(payload)
    assert event["payload"] == kept | {
        "list": [{"E-Mail-Address": hidden(own)} for own in values],
        "order": {"lines": [{"SKU": hidden(7)}]},
        "PIN": hidden(1),
    }


@pytest.mark.parametrize("mode", MODES)
def test_numbers_and_text_are_spelled_as_python_spells_them(shop, mode):
    seeded = random.Random(7)
    floats = [struct.unpack("d", seeded.randbytes(8))[0] for _ in range(500)]
    payload = {
        "floats": [own for own in floats if abs(own) < float("inf")]
        + [10.0**n for n in range(-8, 24)]
        + [-0.0, 5e-324],
        "whole": [0, -1, 2**53 + 1, 2**64, -(10**40)],
        "text": "".join(map(chr, range(0x100))) + "\u2028\u2029\ufeff\U0001f600",
        "keys": {"\U0001f600": 1, "\uff5e": 2, "": 3, "Z": 4},
    }
    decision = shop.record(ALLOWED, privacy_mode=mode)
    event = shop.agent.model_completed(decision, payload)

    assert event["payload_commitment"] == digest(payload)
    assert mode == "proof_only" or canonical(event["payload"]) == canonical(payload)
    assert shop.report(decision)["valid"]


ODD_VALUES = ["NaN", "-Infinity", "1e999", '"\\ud800"', '{"a":1,"a":2}', "[" * 5000 + "]" * 5000]


@pytest.mark.parametrize("value", ODD_VALUES, ids=lambda own: own[:12])
def test_json_with_no_one_meaning_is_refused(shop, value):
    body = f'{{"policy_id":"refunds","proposed_action":{{"amount":{value}}}}}'
    answer = shop.agent.send("POST", f"{shop.path}/policies/evaluate", content=body)
    assert (answer.status_code, answer.json()["detail"][0]["type"]) == (422, "json_invalid")


def test_no_field_of_any_route_causes_a_server_error(shop):
    decision, workspace = f"/api/v1/decisions/{shop.judged(ALLOWED)}", {"workspace_id": shop.id}
    span = {"trace_id": "t", "span_id": "s", "name": "n", "attributes": {"service.name": "s"}}
    otlp = {"traceId": "t", "spanId": "s", "attributes": [{"key": "k", "value": {"intValue": "1"}}]}
    rule = {"type": "amount_threshold", "field": "amount", "auto_approve_max": 1, "hard_limit": 2}
    requests = {
        "/api/v1/decisions": workspace
        | {"decision_type": "t", "agent": {"id": "a"}, "metadata": {"source": "s"}},
        f"{decision}/events": {
            "event_type": "incident_flagged",
            "actor_id": "a",
            "payload": {},
            "privacy_mode": "full",
        },
        f"{decision}/review": {"action": "approve", "reviewer": "a", "reason": ""},
        f"{decision}/replay": {"mode": "policy", "policy_threshold": 1},
        f"{shop.path}/policies": {"policy_id": "odd", "name": "n", "version": "1", "rule": rule},
        f"{shop.path}/policies/evaluate": {
            "policy_id": "refunds",
            "proposed_action": {"amount": 1},
            "authority": {"limit_usd": 1},
        },
        f"{shop.path}/keys": {"name": "n", "scopes": ["read"], "expires_in_days": 1},
        "/api/v1/ingest/otel": workspace | {"spans": [span]},
        "/api/v1/ingest/mcp": workspace
        | {"request": {"id": 1, "method": "tools/call", "params": {"name": "n"}}, "response": {}},
        "/v1/traces": {"resourceSpans": [{"resource": {}, "scopeSpans": [{"scope": {}, "spans": [otlp]}]}]},
    }

    def variants(value):
        yield from [None, True, -1, 10**400, 1e308, "", "\0" * 2000, [None], {"": []}]
        if isinstance(value, dict):
            yield from (value | {key: odd} for key in value for odd in variants(value[key]))
        elif isinstance(value, list):
            yield from ([odd] for odd in variants(value[0]))

    for path, body in requests.items():
        for odd in variants(body):
            answer = shop.admin.send("POST", path, content=json.dumps(odd))
            assert answer.status_code < 500, (path, odd, answer.text)
    assert shop.agent.verify_workspace()["valid"]
    assert shop.agent.list_decisions(500)
    assert shop.admin.send("GET", f"/api/v1/dashboard?workspace_id={shop.id}").status_code == 200


def test_a_body_past_the_limit_is_refused(shop):
    answer = shop.agent.send("POST", "/api/v1/decisions", json={"input": {"text": "x" * 2_000_000}})
    assert (answer.status_code, answer.json()["max_bytes"]) == (413, 2_000_000)
