//! Calls that the server runs itself, in a session that never ends.

use std::time::Duration;

use wardkey_evidence::event::Actor;
use wardkey_gate::{Answer, Conclusion, Runner};
use wardkey_policy::action::State;
use wardkey_policy::record::{Output, Status, Step};
use wardkey_policy::{Call, Cause};

use crate::forger::Forger;
use crate::shop::{POLICY, Shop, call};

/// Runs the call if it is permitted, and says whether it was.
async fn dispatch(shop: &Shop, tool: &str, amount: u32) -> (Answer, bool) {
    let call = Call {
        window_seconds: Some(160),
        ..call(tool, amount)
    };
    let mut answer = shop
        .gate
        .for_agents()
        .propose(&shop.agent, call, Runner::Server, Duration::ZERO, &())
        .await
        .unwrap();
    let Some(permit) = answer.permit.take() else {
        return (answer, false);
    };
    let ended = Conclusion::Ended {
        status: Status::Returned,
        harmless: false,
        output: Output::default(),
        receipt: None,
    };
    shop.gate
        .for_agents()
        .conclude(&shop.agent, permit, ended)
        .await
        .unwrap();
    (answer, true)
}

#[tokio::test]
async fn a_window_counts_its_own_calls_and_never_runs_out_of_time() {
    let shop = Shop::open().await;
    shop.activate(&format!(
        "agents.support.budget = {{ tool_calls = 3, seconds = 5 }}{POLICY}"
    ))
    .await;
    for (amount, (seconds, runs)) in [
        (0, true),
        (100, true),
        (0, true),
        (50, false),
        (25, true),
        (0, false),
    ]
    .into_iter()
    .enumerate()
    {
        shop.pass_seconds(seconds);
        let (answer, has_run) = dispatch(&shop, "look", amount as u32).await;
        assert_eq!(
            (
                has_run,
                answer.summary.action.judgement().verdict.cause == Cause::OverBudget
            ),
            (runs, !runs),
            "{amount}"
        );
    }
    shop.assert_sound().await;
}

#[tokio::test]
async fn a_write_and_a_loop_are_remembered_for_one_window() {
    let shop = Shop::open().await;
    shop.activate(&format!("agents.support.budget.repeats = 2{POLICY}"))
        .await;
    for (seconds, runs) in [(0, true), (150, false), (20, true)] {
        shop.pass_seconds(seconds);
        assert_eq!(dispatch(&shop, "pay", 5).await.1, runs);
    }
    for (seconds, runs) in [(0, true), (0, true), (0, false), (200, true)] {
        shop.pass_seconds(seconds);
        assert_eq!(dispatch(&shop, "look", 5).await.1, runs);
    }
}

#[tokio::test]
async fn a_result_is_recorded_even_after_its_agents_key_is_revoked() {
    let shop = Shop::open().await;
    let Answer { summary, permit } = shop
        .gate
        .for_agents()
        .propose(
            &shop.agent,
            call("pay", 5),
            Runner::Server,
            Duration::ZERO,
            &(),
        )
        .await
        .unwrap();
    shop.gate
        .for_admins()
        .revoke_key(&shop.admin, shop.agent.key().id.clone())
        .await
        .unwrap();
    shop.gate
        .for_agents()
        .conclude(
            &shop.agent,
            permit.unwrap(),
            Conclusion::Lost("it died".to_owned()),
        )
        .await
        .unwrap();
    assert_eq!(shop.state(&summary.id).await, State::Unknown);
    shop.assert_sound().await;
}

#[tokio::test]
async fn only_the_server_speaks_of_what_it_dispatched_and_of_nothing_else() {
    let shop = Shop::open().await;
    let id = dispatch(&shop, "pay", 5).await.0.summary.id;
    let forgeries: [fn(&mut Forger); 3] = [
        |forger| {
            forger.last("tool_result").body.actor = forger.last("tool_requested").body.actor.clone()
        },
        |forger| forger.last("tool_requested").body.actor = Actor::server(),
        |forger| {
            if let Step::ToolRequested { dispatched, .. } = forger.last("tool_requested").step() {
                *dispatched = false;
            }
        },
    ];
    assert!(Forger::of(&shop).await.sign().verify(&id).valid);
    for forge in forgeries {
        let mut forger = Forger::of(&shop).await;
        forge(&mut forger);
        assert!(forger.sign().verify(&id).failures[0].contains("may not take that step"));
    }
}
