//! Random histories: whatever callers do, in whatever order, the promises hold and the ledger passes.

use std::collections::HashSet;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use wardkey_gate::{GateError, ReviewDecision, Summary};
use wardkey_policy::record::{Outcome, Status};
use wardkey_query::GateQueries;

use crate::shop::{POLICY, Shop, call, in_run, in_session, propose, result, token, with_id};

fn pick<T>(items: &[T], choice: u8) -> Option<&T> {
    items
        .iter()
        .rev()
        .nth(usize::from(choice) % items.len().clamp(1, 4))
}

async fn play(moves: Vec<[u8; 4]>) {
    let shop = Shop::open().await;
    let (mut actions, mut claims, mut granted) =
        (Vec::<Summary>::new(), Vec::new(), HashSet::new());
    for [kind, a, b, c] in moves {
        let (action, gate, coin) = (pick(&actions, a).cloned(), &shop.gate, b % 2 == 0);
        let outcome = match (kind % 20, action, pick(&claims, a).cloned()) {
            (0..=2, Some(action), _) => shop
                .review(
                    &action,
                    if b % 4 == 0 {
                        ReviewDecision::Reject
                    } else {
                        ReviewDecision::Approve
                    },
                )
                .await
                .map(drop),
            (3..=5, _, Some((id, token))) => gate
                .for_agents()
                .settle(
                    &shop.agent,
                    id,
                    result(
                        &token,
                        if coin {
                            Status::Failed
                        } else {
                            Status::Returned
                        },
                    ),
                )
                .await
                .map(drop),
            (6, _, Some((id, _))) => shop.reconcile(&id, coin).await.map(drop),
            (11, _, Some((id, _))) => gate
                .for_agents()
                .record_outcome(
                    &shop.observer,
                    id,
                    if coin {
                        Outcome::Failed
                    } else {
                        Outcome::Succeeded
                    },
                    None,
                )
                .await
                .map(drop),
            (7, Some(action), _) if coin => gate
                .cancel(&shop.agent, action.id, String::new())
                .await
                .map(drop),
            (7, Some(action), _) => gate
                .for_admins()
                .erase(&shop.admin, action.id)
                .await
                .map(drop),
            (8, ..) if b % 4 == 0 => {
                gate.for_people()
                    .halt(&shop.admin, None, String::new())
                    .await
            }
            (8, ..) => {
                gate.for_people()
                    .lift_halt(&shop.admin, None, String::new())
                    .await
            }
            (9, ..) => {
                shop.pass_seconds(i64::from(c % 60));
                if coin {
                    gate.for_server().upkeep().await
                } else {
                    Ok(())
                }
            }
            (10, ..) => {
                let policies = [
                    POLICY.to_owned(),
                    POLICY.replace("<= 20", "<= 1"),
                    format!("mode = 'observe'\n{POLICY}"),
                ];
                shop.activate(pick(&policies, a).unwrap()).await;
                Ok(())
            }
            _ => {
                let call = call(
                    pick(&["refund", "ping", "pay"], a).unwrap(),
                    if coin { 5 } else { 50 },
                );
                let call = with_id(
                    &(c / 16).to_string(),
                    in_run(
                        &(c % 2).to_string(),
                        in_session(&(b % 8 / 6).to_string(), call),
                    ),
                );
                let token = token();
                let answer = propose(
                    gate,
                    &shop.agent,
                    call,
                    Some(token.clone()).filter(|_| c % 5 > 0),
                )
                .await
                .unwrap();
                if answer.permit.is_some() {
                    assert!(
                        granted.insert(answer.summary.id.to_string()),
                        "granted twice: {answer:?}"
                    );
                    claims.push((answer.summary.id.clone(), token));
                }
                actions.push(answer.summary);
                Ok(())
            }
        };
        assert!(
            matches!(outcome, Ok(()) | Err(GateError::WrongState(_))),
            "{outcome:?}"
        );
    }
    shop.assert_sound().await;
    actions.sort_by_key(|action| action.id.to_string());
    actions.dedup_by_key(|action| action.id.to_string());
    for action in actions {
        let report = shop
            .gate
            .queries()
            .verify(&shop.admin, action.id)
            .await
            .unwrap();
        assert!(report.valid, "{report}");
    }
}

proptest! {
    #![proptest_config(Config { cases: 20, rng_seed: RngSeed::Fixed(1), failure_persistence: None, max_shrink_iters: 100, ..Config::default() })]

    #[test]
    fn no_action_is_granted_twice_and_all_evidence_verifies(moves in prop::collection::vec(any::<[u8; 4]>(), 0..150)) {
        tokio::runtime::Runtime::new().unwrap().block_on(play(moves));
    }
}
