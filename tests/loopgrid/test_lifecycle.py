"""What may follow what, where Core lets too much through."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from door import ALLOWED, BLOCKED, HELD, MODES, refused

TOOL_EVENTS = ["tool_requested", "tool_result", "tool_executed", "mcp_tool_requested", "mcp_tool_result"]


def race(*calls):
    """The results of those that succeed. The others must be conflicts."""
    with ThreadPoolExecutor(len(calls)) as pool:
        runs = [pool.submit(call) for call in calls]
    assert all(run.exception().response.status_code == 409 for run in runs if run.exception())
    return [run.result() for run in runs if not run.exception()]


def assert_nothing_runs(shop, decision, code):
    for kind in TOOL_EVENTS:
        with refused(409, code):
            shop.agent.add_event(decision, kind)


def test_of_racing_reviews_one_wins(shop):
    for _ in range(10):
        decision = shop.judged(HELD)
        won = race(
            lambda own=decision: shop.admin.review(own, "approve", "ann"),
            lambda own=decision: shop.admin.review(own, "reject", "bo"),
            lambda own=decision: shop.agent.human_approved(own, "cy"),
            lambda own=decision: shop.agent.human_rejected(own, "di"),
        )
        assert (len(won), len(shop.kinds(decision))) == (1, 3)


def test_concurrent_writers_make_one_chain(shop):
    decisions = race(*[lambda: shop.judged(ALLOWED)] * 24)
    assert len(set(decisions)) == 24
    verification = shop.agent.verify_workspace()
    assert (verification["valid"], verification["checked_events"]) == (True, 48)
    assert shop.report(decisions[0])["valid"]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("amount", "code"), [(BLOCKED, "action_blocked"), (HELD, "approval_required")])
def test_a_verdict_holds_when_it_is_hidden_or_erased(shop, mode, amount, code):
    decision = shop.judged(amount, privacy_mode=mode)
    assert_nothing_runs(shop, decision, code)
    shop.admin.erase_payload(decision)
    assert_nothing_runs(shop, decision, code)


def test_a_verdict_holds_when_the_workspace_redacts_it(shop):
    shop.admin._request(
        "PATCH", shop.path, json={"redaction_fields": ["decision"], "privacy_mode": "redacted"}
    )
    decision = shop.judged(BLOCKED)
    assert shop.agent.get_decision(decision)["summary"]["policy"]["decision"]["redacted"]
    assert_nothing_runs(shop, decision, "action_blocked")
    assert shop.report(decision)["stage"] == "blocked"


@pytest.mark.parametrize("amount", [True, False, -1, -0.01, "15", None, [1]])
def test_an_odd_amount_waits_for_a_person(shop, amount):
    assert shop.verdict(amount)["decision"] == "manual_review_required"
    decision = shop.judged(amount)
    assert_nothing_runs(shop, decision, "approval_required")
    shop.admin.review(decision, "approve", "ann")
    assert shop.agent.tool_executed(decision, {})["event_type"] == "tool_executed"


def test_a_rejection_outlasts_its_adjudication(shop):
    decision = shop.judged(HELD)
    shop.admin.review(decision, "reject", "ann")
    shop.agent.add_event(decision, "human_adjudicated", {"approved": True})
    with refused(409, "review_already_recorded"):
        shop.agent.human_approved(decision, "bo")
    assert_nothing_runs(shop, decision, "approval_required")
    assert shop.report(decision)["stage"] == "rejected"


def test_a_repeated_append_says_so(shop):
    decision = shop.judged(ALLOWED)
    answers = race(*[lambda: shop.agent.add_event(decision, "tool_requested", idempotency_key="k")] * 8)
    assert sorted(answer.get("idempotent_replay", False) for answer in answers) == [False] + [True] * 7
    assert len({answer["event_id"] for answer in answers}) == 1
    with refused(409, "idempotency_conflict"):
        shop.agent.add_event(shop.record(1), "model_completed", idempotency_key="k")


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("source", "requests"), [("mastra-native", 1), ("another", 4)])
def test_only_mastras_decisions_allow_a_single_request(shop, mode, source, requests):
    decision = shop.judged(ALLOWED, metadata={"source": source}, privacy_mode=mode)
    assert len(race(*[lambda: shop.agent.add_event(decision, "tool_requested")] * 4)) == requests
    shop.agent.add_event(decision, "tool_result")
    assert shop.report(decision)["stage"] == "awaiting_outcome"


@pytest.mark.parametrize("digest", [None, "0" * 64])
@pytest.mark.parametrize("mode", MODES)
def test_a_verdict_with_a_digest_and_no_rule_verifies(shop, mode, digest):
    decision, verdict = shop.record(ALLOWED, privacy_mode=mode), shop.verdict(ALLOWED)
    del verdict["rule"]
    shop.agent.policy_evaluated(decision, verdict | ({"policy_digest": digest} if digest else {}))
    assert shop.report(decision)["valid"]


def test_adjudicating_a_finished_decision_asks_for_no_new_review(shop):
    decision = shop.judged(HELD)
    for kind in ("human_approved", "tool_result", "outcome_observed", "human_adjudicated"):
        shop.agent.add_event(decision, kind, {"by": "ann"})
    assert shop.admin.reviews() == []
    assert_nothing_runs(shop, decision, "approval_required")


def test_a_replay_knows_an_erased_verdict(shop):
    decision = shop.judged(BLOCKED)
    shop.admin.erase_payload(decision)
    assert shop.agent.replay(decision)["original"]["decision"] == "blocked"
