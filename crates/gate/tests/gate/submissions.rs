//! The calls of one reply are judged together, and each permit reaches the caller.

use std::time::Duration;

use tokio::sync::Notify;
use wardkey_gate::{
    ActionId, Conclusion, GateError, Outcome, Reported, ReviewDecision, Runner, Submission,
    Summary, Waiter,
};
use wardkey_policy::Call;
use wardkey_policy::action::State;
use wardkey_policy::record::{Output, Status};
use wardkey_query::GateQueries;

use crate::shop::{POLICY, Shop, call, in_session, retried, with_id};

const LONG: Duration = Duration::from_secs(60);

/// A client that a test can watch, and send away.
#[derive(Default)]
struct Client {
    is_held: Notify,
    leaves: Notify,
}

impl Waiter for Client {
    async fn hold(&self, _: Vec<(usize, Summary)>) -> Result<(), GateError> {
        self.is_held.notify_one();
        Ok(())
    }

    async fn left(&self) {
        self.leaves.notified().await;
    }
}

impl Shop {
    /// Each call's state, and whether it came with a permit.
    async fn submit(
        &self,
        calls: &[Call],
        wait: Duration,
        waiter: &impl Waiter,
    ) -> Vec<(State, bool)> {
        let calls = calls
            .iter()
            .map(|call| (call.clone(), Runner::Client))
            .collect();
        let submission = Submission {
            calls,
            transcript: Vec::new(),
            wait,
        };
        let judged = |outcome| match outcome {
            Outcome::Judged(answer) => (answer.summary.action.state(), answer.permit.is_some()),
            other => panic!("{other:?}"),
        };
        self.gate
            .for_agents()
            .submit(&self.agent, submission, waiter)
            .await
            .unwrap()
            .into_iter()
            .map(judged)
            .collect()
    }

    async fn held(&self) -> Summary {
        self.gate
            .queries()
            .inbox(&self.admin, None)
            .await
            .unwrap()
            .cases
            .remove(0)
            .summary
    }

    async fn hand_over(&self, call: Call) {
        let calls = vec![(call, Runner::ServerThroughClient)];
        let submission = Submission {
            calls,
            transcript: Vec::new(),
            wait: Duration::ZERO,
        };
        let outcomes = self
            .gate
            .for_agents()
            .submit(&self.agent, submission, &())
            .await
            .unwrap();
        assert!(matches!(outcomes[..], [Outcome::PassedOn]), "{outcomes:?}");
    }

    /// Runs a call as the MCP gateway does for a client that names no session.
    async fn dispatch(&self, call: Call) -> ActionId {
        let call = Call {
            window_seconds: Some(600),
            ..in_session("mcp", call)
        };
        let answer = self
            .gate
            .for_agents()
            .propose(&self.agent, call, Runner::Server, Duration::ZERO, &())
            .await
            .unwrap();
        let output = Output {
            result: Some("a secret".into()),
            result_hash: None,
        };
        let ended = Conclusion::Ended {
            status: Status::Returned,
            harmless: false,
            output,
            receipt: None,
        };
        self.gate
            .for_agents()
            .conclude(&self.agent, answer.permit.unwrap(), ended)
            .await
            .unwrap();
        answer.summary.id
    }
}

#[tokio::test]
async fn totals_add_up_within_a_reply_and_nothing_is_claimed_during_the_wait() {
    let shop = Shop::open().await;
    let rule =
        "rules = [{ id = 'much', tools = ['pay'], when = 'totals.paid > 25', then = 'review' },";
    let total = "totals.paid = { tools = ['pay'], sum = 'args.amount' }";
    shop.activate(&format!("{}\n{total}", POLICY.replace("rules = [", rule)))
        .await;
    let (client, calls) = (Client::default(), [call("pay", 15), call("pay", 16)]);

    let leave = async {
        client.is_held.notified().await;
        client.leaves.notify_one();
    };
    let (left, ()) = tokio::join!(shop.submit(&calls, LONG, &client), leave);
    assert_eq!(left, [(State::Allowed, false), (State::Pending, false)]);

    let approve = async {
        client.is_held.notified().await;
        shop.review(&shop.held().await, ReviewDecision::Approve)
            .await
            .unwrap();
    };
    let (waited, ()) = tokio::join!(shop.submit(&calls, LONG, &client), approve);
    assert_eq!(waited, [(State::Claimed, true); 2]);
    shop.assert_sound().await;
}

#[tokio::test]
async fn a_wait_that_runs_out_still_gives_the_permits_of_the_other_calls() {
    let shop = Shop::open().await;
    let outcomes = shop
        .submit(
            &[call("pay", 5), call("pay", 50)],
            Duration::from_millis(1),
            &(),
        )
        .await;
    assert_eq!(outcomes, [(State::Claimed, true), (State::Pending, false)]);
}

#[tokio::test]
async fn the_rules_for_repeats_hold_within_one_reply() {
    let shop = Shop::open().await;
    let calls = [("pay", 5), ("pay", 5), ("ping", 1), ("ping", 1), ("pay", 5)]
        .map(|(tool, amount)| call(tool, amount));
    let (won, twin) = ((State::Claimed, true), (State::Claimed, false));
    assert_eq!(
        shop.submit(&calls, Duration::ZERO, &()).await,
        [won, twin, won, won, (State::Pending, false)]
    );
    shop.assert_sound().await;
}

#[tokio::test]
async fn a_released_write_whose_result_never_came_is_held_as_a_retry() {
    let shop = Shop::open().await;
    shop.submit(&[call("pay", 5)], Duration::ZERO, &()).await;
    assert_eq!(
        shop.submit(&[call("pay", 5)], Duration::ZERO, &()).await,
        [(State::Pending, false)]
    );
    assert_eq!(
        shop.state(&retried(&shop.held().await)).await,
        State::Claimed
    );
}

#[tokio::test]
async fn reviewers_see_whether_a_client_is_waiting() {
    let (shop, client, calls) = (Shop::open().await, Client::default(), [call("pay", 50)]);
    let until_awaited_is = async |wanted: bool| {
        while shop.held().await.is_awaited != wanted {
            shop.gate.catch_up(&shop.admin).await;
        }
    };
    let watch = async {
        client.is_held.notified().await;
        until_awaited_is(true).await;
        client.leaves.notify_one();
        until_awaited_is(false).await;
    };
    tokio::time::timeout(LONG / 2, async {
        tokio::join!(shop.submit(&calls, LONG, &client), watch)
    })
    .await
    .unwrap();
}

#[tokio::test]
async fn a_call_that_is_handed_over_runs_as_its_own_action_and_no_result_crosses_sessions() {
    let shop = Shop::open().await;
    shop.hand_over(in_session("ada", call("pay", 5))).await;
    let alone = shop.read(&shop.dispatch(call("pay", 5)).await).await;
    assert_eq!(
        (
            alone.call.unwrap().session.as_str(),
            alone.output.unwrap().result.is_some()
        ),
        ("ada", true)
    );

    for session in ["bo", "cy"] {
        shop.hand_over(in_session(session, call("pay", 5))).await;
    }
    for session in ["cy", "bo"] {
        let either = shop.read(&shop.dispatch(call("pay", 5)).await).await;
        assert_eq!(
            (
                either.call.unwrap().session.as_str(),
                either.output.unwrap().result
            ),
            (session, None)
        );
    }
    shop.assert_sound().await;
}

#[tokio::test]
async fn a_call_that_is_handed_over_and_run_elsewhere_spends_its_once_key() {
    let (shop, refund) = (Shop::open().await, with_id("1", call("refund", 5)));
    shop.hand_over(refund.clone()).await;
    shop.gate
        .for_agents()
        .settle_released(
            &shop.agent,
            vec![(
                refund,
                Reported::PassedOn {
                    name: "refund".to_owned(),
                },
            )],
        )
        .await
        .unwrap();
    assert_eq!(
        shop.refused(in_session("another", call("refund", 6)))
            .await
            .action
            .state(),
        State::Denied
    );
    shop.assert_sound().await;
}
