//! An action's life, from proposal to reconciliation.

use std::time::Duration;

use wardkey_evidence::{Hash, Json, json};
use wardkey_gate::ReviewDecision::{Approve, Reject};
use wardkey_gate::{GateError, ModelCall, Review, ToolResult, Turn};
use wardkey_policy::action::{Effect, EvidenceKind, State};
use wardkey_policy::record::{Outcome, Output, Status};
use wardkey_policy::{Call, Cause, Decision};
use wardkey_query::{GateQueries, Question, Search};

use crate::shop::{
    POLICY, Shop, answer, call, in_session, policy, result, retried, token, with_id,
};

#[tokio::test]
async fn a_token_is_granted_again_only_while_its_action_is_claimed() {
    let shop = Shop::open().await;
    let (id, winner) = shop.start(call("ping", 5)).await;
    assert!(
        shop.attempt(call("ping", 5), &winner)
            .await
            .permit
            .is_some()
    );
    assert_eq!(shop.refused(call("ping", 5)).await.id, id);

    let settle = |result| {
        shop.gate
            .for_agents()
            .settle(&shop.agent, id.clone(), result)
    };
    assert!(matches!(
        settle(result(&token(), Status::Returned)).await,
        Err(GateError::ClaimMismatch)
    ));
    settle(result(&winner, Status::Returned)).await.unwrap();
    let before = shop.checkpoint().await;
    settle(result(&winner, Status::Returned)).await.unwrap();
    assert!(matches!(
        settle(result(&winner, Status::Failed)).await,
        Err(GateError::WrongState(_))
    ));
    assert!(
        settle(ToolResult {
            output: Output::default(),
            ..result(&winner, Status::Returned)
        })
        .await
        .is_err()
    );

    // The tool may be repeated, but a resent request is not a repeat.
    let resent = shop.attempt(call("ping", 5), &winner).await;
    assert!(resent.permit.is_none() && resent.summary.id == id);
    assert_eq!(shop.checkpoint().await, before);
}

#[tokio::test]
async fn an_approval_covers_exactly_the_call_that_was_seen() {
    let shop = Shop::open().await;
    let (held, other) = (
        shop.propose(call("pay", 50)).await,
        shop.propose(call("pay", 51)).await,
    );
    let stale = shop
        .gate
        .for_people()
        .review(&shop.reviewer, held.id.clone(), answer(&other, Approve))
        .await;
    assert!(matches!(stale, Err(GateError::CallMismatch)));
    shop.review(&held, Approve).await.unwrap();

    let claim = |tool: &str, arguments| {
        shop.gate.for_agents().claim(
            &shop.agent,
            held.id.clone(),
            (Some(tool.to_owned()), json::decode(arguments).unwrap()),
            token(),
            Duration::ZERO,
        )
    };
    assert!(matches!(
        claim("pay", r#"{"order":"A-1","amount":51}"#).await,
        Err(GateError::CallMismatch)
    ));
    assert!(matches!(
        claim("pay", r#"{"order":"A-1","amount":50.0000000000000000001}"#).await,
        Err(GateError::CallMismatch)
    ));
    assert!(matches!(
        claim("refund", r#"{"order":"A-1","amount":50}"#).await,
        Err(GateError::CallMismatch)
    ));
    assert!(
        claim("pay", r#"{ "amount": 5e1, "order": "A-1" }"#)
            .await
            .unwrap()
            .permit
            .is_some()
    );
    assert_eq!(
        shop.refused(call("pay", 51)).await.action.state(),
        State::Pending
    );
    assert_eq!(
        shop.refused(in_session("another", call("pay", 50)))
            .await
            .action
            .state(),
        State::Pending
    );
}

#[tokio::test]
async fn the_first_answer_to_a_review_stands() {
    let shop = Shop::open().await;
    for (amount, first, second, state) in [
        (50, Approve, Reject, State::Allowed),
        (51, Reject, Approve, State::Rejected),
    ] {
        let held = shop.propose(call("pay", amount)).await;
        shop.review(&held, first).await.unwrap();
        let before = shop.checkpoint().await;
        assert!(matches!(
            shop.review(&held, second).await,
            Err(GateError::WrongState(_))
        ));
        assert_eq!(
            shop.review(&held, first).await.unwrap().action.state(),
            state
        );
        assert_eq!(shop.checkpoint().await, before);
    }
    for amount in [5, 500] {
        assert!(
            shop.review(&shop.propose(call("pay", amount)).await, Approve)
                .await
                .is_err()
        );
    }
}

#[tokio::test]
async fn reviews_and_approvals_expire_without_the_upkeep() {
    let shop = Shop::open().await;
    let (held, approved) = (
        shop.propose(call("pay", 50)).await,
        shop.approved(with_id("1", call("pay", 51))).await,
    );
    shop.pass_seconds(49);
    assert_eq!(shop.state(&approved.id).await, State::Allowed);
    shop.pass_seconds(1);
    assert_eq!(
        shop.refused(with_id("1", call("pay", 51)))
            .await
            .action
            .state(),
        State::Expired
    );
    shop.pass_seconds(50);
    assert!(matches!(
        shop.review(&held, Approve).await,
        Err(GateError::WrongState(_))
    ));
    assert_eq!(shop.state(&held.id).await, State::Expired);
    assert_ne!(shop.propose(call("pay", 50)).await.id, held.id);
    shop.assert_sound().await;
}

#[tokio::test]
async fn silence_becomes_unknown_and_a_late_result_settles_it() {
    let shop = Shop::open().await;
    let (id, winner) = shop.start(call("pay", 5)).await;
    shop.pass_seconds(10);
    shop.gate.for_server().upkeep().await.unwrap();
    let question = Question {
        state: Some(State::Unknown),
        ..Question::default()
    };
    let search = Search {
        question,
        ..Search::default()
    };
    let unknown = shop
        .gate
        .queries()
        .search(&shop.admin, search)
        .await
        .unwrap();
    assert_eq!(
        unknown.rows[0].summary.action.effect(),
        Some(Effect::Unknown)
    );
    assert!(shop.attempt(call("pay", 5), &winner).await.permit.is_none());

    let settled = shop
        .gate
        .for_agents()
        .settle(&shop.agent, id.clone(), result(&winner, Status::Returned))
        .await
        .unwrap();
    assert_eq!(
        (settled.action.state(), settled.action.effect()),
        (State::Returned, None)
    );
    shop.verified(&id).await;
}

#[tokio::test]
async fn a_once_key_is_spent_at_the_claim_and_freed_only_by_reconciling_to_no_effect() {
    let shop = Shop::open().await;
    let refund = |session| in_session(session, call("refund", 5));
    let waiting = shop.propose(refund("waits")).await;
    let (id, winner) = shop.start(refund("wins")).await;
    assert_eq!(shop.refused(refund("waits")).await.id, waiting.id);
    assert_eq!(
        shop.read(&waiting.id)
            .await
            .action
            .judgement()
            .verdict
            .cause,
        Cause::OnceSpent
    );

    // The agent's own word that nothing happened does not free it.
    shop.gate
        .for_agents()
        .settle(
            &shop.agent,
            id.clone(),
            ToolResult {
                harmless: true,
                ..result(&winner, Status::Failed)
            },
        )
        .await
        .unwrap();
    assert_eq!(
        shop.refused(refund("wins")).await.action.state(),
        State::Denied
    );
    shop.reconcile(&id, false).await.unwrap();

    let second = shop.run(refund("wins"), Status::Failed).await;
    shop.reconcile(&id, false).await.unwrap();
    shop.reconcile(&second, true).await.unwrap();
    assert!(shop.reconcile(&second, false).await.is_err());
    assert_eq!(
        shop.refused(refund("later")).await.action.state(),
        State::Denied
    );
    shop.assert_sound().await;
}

#[tokio::test]
async fn no_effect_cannot_overrule_an_observer_and_can_be_corrected() {
    let shop = Shop::open().await;
    let id = shop.run(call("refund", 5), Status::Failed).await;
    let observe = |status| {
        shop.gate
            .for_agents()
            .record_outcome(&shop.observer, id.clone(), status, None)
    };
    observe(Outcome::Succeeded).await.unwrap();
    assert!(matches!(
        shop.reconcile(&id, false).await,
        Err(GateError::WrongState(_))
    ));
    observe(Outcome::Failed).await.unwrap();
    shop.reconcile(&id, false).await.unwrap();

    let disputed = observe(Outcome::Succeeded).await.unwrap();
    assert!(
        disputed
            .action
            .evidence_kinds()
            .1
            .contains(&EvidenceKind::Reconciliation)
    );
    assert!(shop.verified(&id).await.unchecked[0].contains("conflict"));
    assert_eq!(retried(&shop.refused(call("refund", 5)).await), id);
    shop.reconcile(&id, true).await.unwrap();
    assert_eq!(
        shop.refused(in_session("another", call("refund", 5)))
            .await
            .action
            .state(),
        State::Denied
    );

    let findings = Vec::from_iter(
        shop.read(&id)
            .await
            .observations
            .into_iter()
            .filter_map(|seen| seen.finding),
    );
    assert_eq!(
        findings,
        ["succeeded", "failed", "none", "succeeded", "happened"]
    );
    shop.assert_sound().await;
}

#[tokio::test]
async fn a_once_key_stays_spent_while_any_action_holds_it() {
    let shop = Shop::open().await;
    let first = shop.run(call("refund", 5), Status::Failed).await;
    shop.reconcile(&first, false).await.unwrap();
    let second = shop.run(call("refund", 5), Status::Failed).await;
    shop.reconcile(&first, true).await.unwrap();
    shop.reconcile(&second, false).await.unwrap();
    assert_eq!(
        shop.refused(in_session("another", call("refund", 5)))
            .await
            .action
            .state(),
        State::Denied
    );
    shop.assert_sound().await;
}

#[tokio::test]
async fn a_claim_is_judged_by_the_policy_of_its_moment() {
    let shop = Shop::open().await;
    let (allowed, approved, doomed) = (
        shop.propose(call("pay", 15)).await,
        shop.approved(call("pay", 50)).await,
        shop.approved(call("pay", 90)).await,
    );
    shop.activate(&POLICY.replace("<= 20", "<= 10").replace("> 100", "> 80"))
        .await;

    assert_eq!(
        shop.refused(call("pay", 15)).await.action.state(),
        State::Pending
    );
    assert_eq!(
        shop.refused(call("pay", 90)).await.action.state(),
        State::Denied
    );
    assert_eq!(shop.start(call("pay", 50)).await.0, approved.id);
    for action in [allowed, approved, doomed] {
        assert!(
            shop.verified(&action.id)
                .await
                .story
                .iter()
                .any(|line| line.contains("Policy version 2"))
        );
    }
    shop.assert_sound().await;
}

#[tokio::test]
async fn an_unchanged_file_does_not_undo_a_later_activation() {
    let shop = Shop::open().await;
    shop.activate("").await;
    shop.activate("# the same").await;
    assert_eq!(
        shop.gate
            .for_admins()
            .follow_file(policy(POLICY), None)
            .await
            .unwrap()
            .id
            .version,
        2
    );
    assert_eq!(
        shop.gate
            .for_admins()
            .follow_file(policy("tools.other = {}"), None)
            .await
            .unwrap()
            .id
            .version,
        3
    );
}

#[tokio::test]
async fn a_halt_stops_proposals_claims_and_resent_claims_but_not_results() {
    let shop = Shop::open().await;
    for agent in [Some("support".to_owned()), None] {
        let call = |amount| in_session(&format!("{agent:?}"), call("pay", amount));
        let ((running, winner), approved) =
            (shop.start(call(5)).await, shop.approved(call(50)).await);
        shop.gate
            .for_people()
            .halt(&shop.reviewer, agent.clone(), "odd refunds".to_owned())
            .await
            .unwrap();
        assert_eq!(
            shop.gate.for_people().halts(&shop.admin).await.unwrap()[0].agent,
            agent
        );

        assert!(shop.attempt(call(5), &winner).await.permit.is_none());
        assert_eq!(
            shop.refused(call(6)).await.action.judgement().verdict.cause,
            Cause::Halted
        );
        assert_eq!(
            (
                shop.refused(call(50)).await.id,
                shop.state(&approved.id).await
            ),
            (approved.id, State::Denied)
        );
        shop.gate
            .for_agents()
            .settle(&shop.agent, running, result(&winner, Status::Returned))
            .await
            .unwrap();

        shop.gate
            .for_people()
            .lift_halt(&shop.admin, agent.clone(), String::new())
            .await
            .unwrap();
        shop.start(call(6)).await;
    }
    assert!(matches!(
        shop.gate
            .for_people()
            .halt(&shop.admin, Some("suport".to_owned()), String::new())
            .await,
        Err(GateError::NotFound(_))
    ));
    shop.assert_sound().await;
}

#[tokio::test]
async fn one_approval_covers_as_many_identical_calls_as_the_rule_and_the_reviewer_say() {
    let shop = Shop::open().await;
    shop.approved(call("ping", 50)).await;
    assert_eq!(
        shop.refused(call("ping", 51)).await.action.state(),
        State::Pending
    );
    assert_eq!(
        shop.refused(in_session("another", call("ping", 50)))
            .await
            .action
            .state(),
        State::Pending
    );
    for _ in 0..3 {
        shop.verified(&shop.run(call("ping", 50), Status::Returned).await)
            .await;
    }

    let fourth = shop.refused(call("ping", 50)).await;
    let approve = |uses| {
        shop.gate.for_people().review(
            &shop.reviewer,
            fourth.id.clone(),
            Review {
                uses: Some(uses),
                ..answer(&fourth, Approve)
            },
        )
    };
    assert!(matches!(approve(4).await, Err(GateError::Invalid(_))));
    approve(1).await.unwrap();
    shop.run(call("ping", 50), Status::Returned).await;
    assert_eq!(
        shop.refused(call("ping", 50)).await.action.state(),
        State::Pending
    );
    shop.assert_sound().await;
}

#[tokio::test]
async fn spare_uses_end_with_the_approvals_time_its_policy_or_a_cancellation() {
    let shop = Shop::open().await;
    shop.approved(call("ping", 50)).await;
    shop.run(call("ping", 50), Status::Returned).await;
    shop.pass_seconds(50);
    shop.refused(call("ping", 50)).await;

    let cancelled = shop.approved(call("ping", 51)).await;
    shop.gate
        .cancel(&shop.reviewer, cancelled.id, String::new())
        .await
        .unwrap();
    shop.refused(call("ping", 51)).await;

    shop.approved(call("ping", 52)).await;
    shop.run(call("ping", 52), Status::Returned).await;
    shop.activate(&POLICY.replace("> 100", "> 99")).await;
    shop.refused(call("ping", 52)).await;
}

#[tokio::test]
async fn only_an_unclaimed_action_can_be_cancelled() {
    let shop = Shop::open().await;
    let (approved, (running, _)) = (
        shop.approved(with_id("1", call("pay", 50))).await,
        shop.start(call("pay", 5)).await,
    );
    shop.gate
        .cancel(&shop.agent, approved.id, "the user left".to_owned())
        .await
        .unwrap();
    assert_eq!(
        shop.refused(with_id("1", call("pay", 50)))
            .await
            .action
            .state(),
        State::Cancelled
    );
    assert!(matches!(
        shop.gate.cancel(&shop.agent, running, String::new()).await,
        Err(GateError::WrongState(_))
    ));
}

#[tokio::test]
async fn observe_mode_holds_nothing_says_so_and_still_obeys_a_halt() {
    let shop = Shop::open().await;
    shop.activate(&format!("mode = 'observe'\n{POLICY}")).await;
    for (call, decision) in [
        (call("refund", 50), Decision::Review),
        (call("refund", 50), Decision::Deny),
        (call("new", 500), Decision::Deny),
    ] {
        let id = shop.run(call, Status::Failed).await;
        let verdict = shop.read(&id).await.action.judgement().verdict.clone();
        assert_eq!((verdict.decision, verdict.enforced), (decision, false));
        assert!(
            shop.verified(&id)
                .await
                .proved
                .iter()
                .any(|line| line.contains("observe mode"))
        );
    }
    shop.start(with_id("1", call("pay", 5))).await;
    shop.refused(with_id("1", call("pay", 5))).await;

    let unclaimed = shop.propose(with_id("2", call("pay", 500))).await;
    shop.gate
        .for_people()
        .halt(&shop.admin, None, String::new())
        .await
        .unwrap();
    shop.refused(call("pay", 6)).await;
    shop.gate
        .for_people()
        .lift_halt(&shop.admin, None, String::new())
        .await
        .unwrap();
    shop.activate(POLICY).await;
    assert_eq!(
        shop.refused(with_id("2", call("pay", 500))).await.id,
        unclaimed.id
    );
    shop.assert_sound().await;
}

#[tokio::test]
async fn an_action_shows_the_evidence_that_it_still_lacks() {
    use EvidenceKind::{Claim, Outcome as Seen, Receipt, Result, Review};
    let shop = Shop::open().await;
    let missing = async |id| shop.read(id).await.action.evidence_kinds().1;
    let held = shop.propose(call("pay", 50)).await;
    let receipt = || {
        shop.gate.for_agents().record_receipt(
            &shop.observer,
            held.id.clone(),
            "bank".to_owned(),
            "re_1".to_owned(),
            None,
        )
    };
    assert_eq!(
        missing(&held.id).await,
        [Review, Claim, Result, Receipt, Seen]
    );
    assert!(matches!(receipt().await, Err(GateError::WrongState(_))));

    shop.review(&held, Approve).await.unwrap();
    shop.run(call("pay", 50), Status::Returned).await;
    assert_eq!(missing(&held.id).await, [Receipt, Seen]);
    receipt().await.unwrap();
    receipt().await.unwrap();
    shop.gate
        .for_agents()
        .record_outcome(
            &shop.observer,
            held.id.clone(),
            Outcome::Succeeded,
            Some(Json::from("settled")),
        )
        .await
        .unwrap();
    assert_eq!(
        (
            missing(&held.id).await,
            shop.verified(&held.id).await.story.len()
        ),
        (vec![], 7)
    );

    let (read, failed) = (
        shop.run(call("look", 1), Status::Returned).await,
        shop.run(call("pay", 1), Status::Failed).await,
    );
    assert_eq!(
        (missing(&read).await, missing(&failed).await),
        (vec![], vec![EvidenceKind::Reconciliation, Receipt, Seen])
    );
}

#[tokio::test]
async fn a_waiting_reader_wakes_with_the_review() {
    let shop = Shop::open().await;
    let held = shop.propose(call("pay", 50)).await;
    assert_eq!(
        shop.gate
            .action(&shop.agent, &held.id, Duration::from_millis(10))
            .await
            .unwrap()
            .action
            .state(),
        State::Pending
    );
    let (waited, _) = tokio::join!(
        shop.gate.action(&shop.agent, &held.id, Duration::MAX),
        async {
            // The action shows as awaited once the reader has begun to wait.
            while !shop
                .gate
                .action(&shop.admin, &held.id, Duration::ZERO)
                .await
                .unwrap()
                .is_awaited
            {
                tokio::task::yield_now().await;
            }
            shop.review(&held, Reject).await.unwrap()
        }
    );
    assert_eq!(
        waited.unwrap().review.unwrap().reason.as_deref(),
        Some("checked")
    );
}

#[tokio::test]
async fn a_bundle_holds_the_model_response_whichever_was_recorded_first() {
    let shop = Shop::open().await;
    let record = async |model: &str, call_id: &str| {
        let call = ModelCall {
            provider_calls: Vec::new(),
            cost_nanousd: None,
            charge: wardkey_gate::Charge::default(),
            ending: None,
            processors: Vec::new(),
            model: model.to_owned(),
            provider: None,
            input_tokens: None,
            output_tokens: None,
            config: None,
            micros: None,
            request_hash: None,
            response_hash: Hash::of(model),
            call_ids: vec![call_id.to_owned()],
            blocked: None,
        };
        let turn = Turn::new("chat".to_owned(), None).unwrap();
        shop.gate
            .for_agents()
            .record_model_call(&shop.agent, &turn, call)
            .unwrap()
            .committed()
            .await
            .unwrap();
    };
    record("early", "1").await;
    let (first, second) = (
        shop.propose(with_id("1", call("pay", 1))).await,
        shop.propose(with_id("2", call("pay", 2))).await,
    );
    record("late", "2").await;
    assert!(shop.verified(&first.id).await.story[0].contains("early"));
    assert!(shop.verified(&second.id).await.story[2].contains("late"));
    for action in [first, second] {
        assert!(
            shop.verified(&action.id)
                .await
                .story
                .concat()
                .contains("answer's hash")
        );
        shop.gate
            .for_admins()
            .erase(&shop.admin, action.id.clone())
            .await
            .unwrap();
        assert!(
            !shop
                .verified(&action.id)
                .await
                .story
                .concat()
                .contains("answer's hash")
        );
    }
}

#[tokio::test]
async fn a_call_with_more_digits_than_a_double_is_shown_claimed_and_proved_exactly() {
    let shop = Shop::open().await;
    let text = r#"{"amount":1.00000000000000000001,"id":123456789012345678901234567890}"#;
    let precise = Call {
        arguments: json::decode(text).unwrap(),
        ..call("pay", 0)
    };
    let id = shop.propose(precise.clone()).await.id;
    assert_eq!(shop.start(precise).await.0, id);
    assert_eq!(shop.read(&id).await.call.unwrap().arguments.exact(), text);
    assert!(shop.verified(&id).await.replayed);
}
