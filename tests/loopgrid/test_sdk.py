"""The package `loopgrid`, as it is published."""

import pytest
from loopgrid import LoopGrid

from door import ALLOWED, BLOCKED, HELD, MODES, refused


@pytest.fixture
def published(shop):
    shop.agent, shop.admin = (
        LoopGrid(shop.door.url, own.api_key, shop.id) for own in (shop.agent, shop.admin)
    )
    return shop


def finish(client, decision):
    client.tool_executed(decision, {"tool": "refund", "external_reference": "re_1"})
    client.outcome_observed(decision, {"status": "succeeded"})


@pytest.mark.parametrize("mode", MODES)
def test_allowed(published, mode):
    stated = {"authority": {"limit_usd": 100}, "model": {"name": "m"}, "context": {"prompt_version": "1"}}
    decision = published.judged(ALLOWED, privacy_mode=mode, **stated)
    finish(published.agent, decision)

    read = published.agent.get_decision(decision)
    assert (read["verification"]["valid"], read["coverage"]["score"]) == (True, 100)
    for payloads in (True, False):
        report = published.report(decision, payloads)
        assert report["stage"] == "evidence_complete"
        assert any("verdict is asserted by the host" in line for line in report["asserted"])


@pytest.mark.parametrize("mode", MODES)
def test_approved(published, mode):
    decision = published.judged(HELD, privacy_mode=mode)
    with refused(409, "approval_required"):
        finish(published.agent, decision)
    with refused(401):
        published.agent.review(decision, "approve", "ann")
    assert [row["decision_id"] for row in published.admin.reviews()] == [decision]

    assert published.admin.review(decision, "approve", "ann", "I rang them")["state"] == "approve"
    finish(published.agent, decision)

    assert published.admin.reviews() == []
    assert any("review is asserted by the host" in line for line in published.report(decision)["asserted"])


def test_rejected(published):
    decision = published.judged(HELD)
    published.agent.human_rejected(decision, "ann", "a duplicate")
    with refused(409, "approval_required"):
        finish(published.agent, decision)
    with refused(409, "review_already_recorded"):
        published.agent.human_approved(decision, "bo")
    assert published.report(decision)["stage"] == "rejected"


def test_blocked(published):
    decision = published.judged(BLOCKED)
    with refused(409, "action_blocked"):
        finish(published.agent, decision)
    with refused(409):
        published.admin.review(decision, "approve", "ann")
    assert published.report(decision)["stage"] == "blocked"


def test_erasure_leaves_every_proof_standing(published):
    agent, decision = published.agent, published.judged(ALLOWED, input={"note": "for Dana's eyes"})
    assert published.admin.run_retention()["erased_payloads"] == 0
    assert published.admin.erase_payload(decision)["erased_payloads"] == 2

    assert "Dana" not in str(agent.get_decision(decision))
    assert not any(event["payload"]["available"] for event in agent.payload_status(decision)["events"])
    assert published.report(decision)["valid"]
    assert agent.verify_workspace()["valid"]


def test_a_replay_shows_another_threshold_and_changes_nothing(published):
    decision = published.judged(ALLOWED)
    replay = published.agent.replay(decision, policy_threshold=10)
    assert (replay["changed"], replay["counterfactual"]["decision"]) == (True, "human_approval_required")
    assert published.state(decision) == "authorized_awaiting_execution"


def test_a_bundle_links_its_events_past_others_to_a_checkpoint(published):
    first, _ = published.judged(ALLOWED), published.judged(HELD)
    finish(published.agent, first)
    last = published.agent.model_completed(published.record(1), {})
    assert published.admin.checkpoint()["chain_hash"] == last["proof"]["chain_hash"]
    assert published.report(first)["valid"]


def test_spans_and_mcp_calls_are_recorded_once(published):
    agent, attributes = published.agent, {"service.name": "shop", "gen_ai.tool.name": "refund"}
    spans = [{"trace_id": "t", "span_id": "s", "name": "chat", "attributes": attributes}]
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "refund", "arguments": {}}}
    assert agent.ingest_otel(spans) == agent.ingest_otel(spans)
    first, again = (agent.ingest_mcp(call, {"error": {"code": 1}}) for _ in range(2))

    assert (first["idempotent_replay"], again["idempotent_replay"]) == (False, True)
    mcp, span = agent.list_decisions()
    assert (span["agent"]["id"], span["proposed_action"]["tool"]) == ("shop", "refund")
    assert (mcp["event_count"], mcp["outcome"]["status"]) == (4, "failed")


def test_the_server_describes_itself(published):
    agent = published.agent
    assert agent.readiness()["ready"]
    assert agent.system_info()["signer"]["key_id"] == agent.verify_workspace()["key_id"]
    assert {check["id"]: check["ok"] for check in agent.pilot_readiness()["checks"]}["keys_required"]
    assert [policy["policy_id"] for policy in agent.policies()] == ["refunds"]
