//! An identical write that follows another write, a new message, or its own failure.

use wardkey_evidence::Json;
use wardkey_gate::{Next, ReviewDecision, Turn};
use wardkey_policy::Cause;
use wardkey_policy::action::{Effect, State};
use wardkey_policy::record::{Channel, Input, Status};

use crate::shop::{POLICY, Shop, call, in_run, result, retried, token};

impl Shop {
    async fn user_says(&self, text: &str) {
        let (chat, input) = (
            Turn::new("chat".to_owned(), None).unwrap(),
            Input {
                text: text.to_owned(),
                ..Input::default()
            },
        );
        self.gate
            .for_agents()
            .record_inputs(&self.agent, &chat, Channel::User, vec![input])
            .await
            .unwrap();
    }
}

#[tokio::test]
async fn a_write_after_another_write_is_held_and_says_when_it_ran() {
    let shop = Shop::open().await;
    let first = shop.run(call("pay", 5), Status::Returned).await;
    shop.run(call("look", 1), Status::Returned).await;
    let twin = shop.attempt(call("pay", 5), &token()).await;
    assert_eq!((twin.next(), &twin.summary.id), (Next::UseResult, &first));

    shop.run(call("pay", 6), Status::Returned).await;
    let held = shop.refused(call("pay", 5)).await;
    assert_eq!(
        (held.action.state(), held.action.judgement().verdict.cause),
        (State::Pending, Cause::Repeat)
    );
    assert!(
        held.reason.contains(&first.to_string()) && held.reason.contains("2027-01-15"),
        "{}",
        held.reason
    );
    assert_eq!(
        shop.read(&held.id)
            .await
            .earlier
            .unwrap()
            .output
            .unwrap()
            .result,
        Some(Json::from("done"))
    );

    // Withdrawing the question does not answer it.
    shop.gate
        .cancel(&shop.agent, held.id, String::new())
        .await
        .unwrap();
    let again = shop.approved(call("pay", 5)).await;
    assert_eq!(shop.run(call("pay", 5), Status::Returned).await, again.id);
    assert!(shop.verified(&again.id).await.replayed);
    shop.assert_sound().await;
}

#[tokio::test]
async fn a_new_message_begins_a_run_unless_runs_are_named() {
    let shop = Shop::open().await;
    shop.activate(&format!("{POLICY}\nagents.support.budget.tool_calls = 1"))
        .await;
    shop.user_says("Pay.").await;
    let first = shop.run(call("pay", 5), Status::Returned).await;
    shop.user_says("Pay.").await;
    assert_eq!(
        shop.refused(call("pay", 5)).await.id,
        first,
        "a host reports old words again"
    );
    shop.user_says("Once more.").await;
    assert_ne!(shop.run(call("pay", 5), Status::Returned).await, first);

    let named = shop
        .run(in_run("own", call("pay", 7)), Status::Returned)
        .await;
    shop.user_says("And again.").await;
    assert_eq!(shop.refused(in_run("own", call("pay", 7))).await.id, named);
}

#[tokio::test]
async fn one_approval_settles_a_failed_or_silent_attempt_and_runs_its_retry() {
    let shop = Shop::open().await;
    let silent = shop.start(call("pay", 1)).await.0;
    shop.pass_seconds(10);
    for (amount, attempt) in [
        (1, silent),
        (2, shop.run(call("pay", 2), Status::Failed).await),
    ] {
        let retry = shop.refused(in_run("later", call("pay", amount))).await;
        assert_eq!(
            (retried(&retry), retry.action.judgement().verdict.cause),
            (attempt.clone(), Cause::Retry)
        );
        assert_eq!(shop.refused(call("pay", amount)).await.id, retry.id);
        shop.review(&retry, ReviewDecision::Approve).await.unwrap();
        let settled = shop.read(&attempt).await;
        assert_eq!(
            (settled.action.effect(), settled.observations[0].by.as_str()),
            (Some(Effect::None), "lead")
        );
        assert_eq!(
            shop.run(call("pay", amount), Status::Returned).await,
            retry.id
        );
    }
    shop.assert_sound().await;
}

#[tokio::test]
async fn a_retry_that_is_refused_or_lapses_leaves_its_attempt_in_doubt() {
    let shop = Shop::open().await;
    let attempt = shop.run(call("pay", 5), Status::Failed).await;
    let rejected = shop
        .review(&shop.refused(call("pay", 5)).await, ReviewDecision::Reject)
        .await
        .unwrap();
    assert_eq!(shop.refused(call("pay", 5)).await.id, rejected.id);
    assert_eq!(
        retried(&shop.refused(in_run("later", call("pay", 5))).await),
        attempt
    );
    shop.pass_seconds(100);
    assert_eq!(
        retried(&shop.refused(in_run("later", call("pay", 5))).await),
        attempt
    );
}

#[tokio::test]
async fn news_of_an_attempt_withdraws_its_retry() {
    let shop = Shop::open().await;
    let failed = shop.run(call("pay", 1), Status::Failed).await;
    let retry = shop.refused(call("pay", 1)).await;
    shop.reconcile(&failed, false).await.unwrap();
    assert_eq!(shop.state(&retry.id).await, State::Cancelled);
    shop.run(call("pay", 1), Status::Returned).await;

    let (slow, token) = shop.start(call("pay", 2)).await;
    shop.pass_seconds(10);
    let approved = shop.approved(call("pay", 2)).await;
    shop.gate
        .for_agents()
        .settle(&shop.agent, slow.clone(), result(&token, Status::Returned))
        .await
        .unwrap();
    assert_eq!(shop.state(&approved.id).await, State::Cancelled);
    assert_eq!(retried(&shop.refused(call("pay", 2)).await), slow);
    shop.assert_sound().await;
}

#[tokio::test]
async fn a_repeatable_write_runs_after_its_own_error_and_not_after_silence() {
    let shop = Shop::open().await;
    shop.run(call("ping", 1), Status::Failed).await;
    let silent = shop.start(call("ping", 1)).await.0;
    shop.pass_seconds(10);
    assert_eq!(retried(&shop.refused(call("ping", 1)).await), silent);
}

#[tokio::test]
async fn an_approval_with_uses_left_does_not_cover_a_retry() {
    let shop = Shop::open().await;
    let approved = shop.approved(call("ping", 50)).await;
    shop.start(call("ping", 50)).await;
    shop.pass_seconds(10);
    assert_eq!(retried(&shop.refused(call("ping", 50)).await), approved.id);
}

#[tokio::test]
async fn a_once_key_outranks_a_retry_and_a_new_message() {
    let shop = Shop::open().await;
    let failed = shop.run(call("refund", 5), Status::Failed).await;
    shop.user_says("Try again.").await;
    let denied = shop.refused(call("refund", 5)).await;
    assert_eq!(denied.action.judgement().verdict.cause, Cause::OnceSpent);
    assert!(
        denied
            .reason
            .contains(&format!("if {failed} had no effect")),
        "{}",
        denied.reason
    );
    shop.assert_sound().await;
}
