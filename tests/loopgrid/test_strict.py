"""`strict = true`"""

import pytest

from door import ALLOWED, BLOCKED, HELD, MODES, RULE, refused


@pytest.mark.parametrize("kind", ["human_approved", "human_rejected", "human_adjudicated"])
def test_a_review_needs_the_review_scope(strict, kind):
    decision = strict.judged(HELD)
    with refused(401):
        strict.agent.add_event(decision, kind)
    assert strict.client("review").add_event(decision, kind)["event_type"] == kind


@pytest.mark.parametrize("mode", MODES)
def test_a_verdict_must_be_the_policys_for_that_action(strict, mode):
    decision, true = strict.record(BLOCKED, privacy_mode=mode), strict.verdict(BLOCKED)
    forgeries = [
        strict.verdict(ALLOWED),
        true | {"decision": "auto_allowed"},
        true | {"decision": "fine"},
        true | {"policy_id": "another"},
        true | {"version": "2"},
        true | {"amount": ALLOWED},
    ]
    for forged in forgeries:
        with refused(409, "verdict_not_given"):
            strict.agent.policy_evaluated(decision, forged)

    assert strict.agent.policy_evaluated(decision, true)["actor"]["vouched_by"] == "server"
    assert any("registered policy gives the verdict" in line for line in strict.report(decision)["asserted"])


def test_the_decisions_own_authority_counts(strict):
    decision = strict.record(ALLOWED, authority={"limit_usd": 10})
    with refused(409, "verdict_not_given"):
        strict.agent.policy_evaluated(decision, strict.verdict(ALLOWED))


def test_a_retired_version_gives_no_verdict(strict):
    decision, verdict = strict.record(ALLOWED), strict.verdict(ALLOWED)
    strict.register("2", RULE | {"auto_approve_max": 5})
    with refused(409, "verdict_not_given"):
        strict.agent.policy_evaluated(decision, verdict)


def test_no_tool_runs_without_a_verdict(strict):
    with refused(409, "policy_required"):
        strict.agent.add_event(strict.record(ALLOWED), "tool_requested")


def test_a_reason_of_the_hosts_stays_its_word(strict):
    verdict = strict.verdict(HELD) | {"reason": "cleared by finance"}
    assert strict.agent.policy_evaluated(strict.record(HELD), verdict)["actor"]["vouched_by"] == "host"
