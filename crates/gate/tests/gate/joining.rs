//! Asking again finds the same action.

use wardkey_evidence::Json;
use wardkey_gate::{ReviewDecision, ToolResult};
use wardkey_policy::action::State;
use wardkey_policy::record::Status;

use crate::shop::{Shop, call, in_run, in_session, result, retried, with_id};

#[tokio::test]
async fn session_call_id_and_digest_name_one_action_for_ever() {
    let shop = Shop::open().await;
    for tool in ["look", "pay", "ping"] {
        let id = shop
            .run(
                with_id("1", in_run("first", call(tool, 5))),
                Status::Returned,
            )
            .await;
        assert_eq!(
            shop.refused(with_id("1", in_run("second", call(tool, 5))))
                .await
                .id,
            id
        );
        shop.start(with_id("1", call(tool, 6))).await;
        shop.start(with_id("1", in_session("another", call(tool, 5))))
            .await;
    }
}

#[tokio::test]
async fn a_write_joins_an_open_one_of_its_session_under_any_id_or_run() {
    let shop = Shop::open().await;
    let open = [
        (2, shop.start(call("ping", 2)).await.0, State::Claimed),
        (50, shop.propose(call("ping", 50)).await.id, State::Pending),
    ];
    for (amount, id, state) in open {
        let joined = shop
            .refused(with_id("new", in_run("later", call("ping", amount))))
            .await;
        assert_eq!((joined.id, joined.action.state()), (id, state));
    }
}

#[tokio::test]
async fn within_a_run_a_write_gets_the_recorded_answer() {
    let shop = Shop::open().await;
    let first = shop
        .run(in_run("first", call("pay", 5)), Status::Returned)
        .await;
    shop.run(in_run("second", call("pay", 5)), Status::Returned)
        .await;
    let again = shop
        .refused(with_id("new", in_run("first", call("pay", 5))))
        .await;
    assert_eq!(
        (again.id, again.output.unwrap().result),
        (first, Some(Json::from("done")))
    );

    shop.review(
        &shop.propose(in_run("first", call("pay", 50))).await,
        ReviewDecision::Reject,
    )
    .await
    .unwrap();
    assert_eq!(
        shop.refused(in_run("first", call("pay", 50)))
            .await
            .action
            .state(),
        State::Rejected
    );
    assert_eq!(
        shop.refused(in_run("second", call("pay", 50)))
            .await
            .action
            .state(),
        State::Pending
    );
}

#[tokio::test]
async fn a_run_that_has_had_its_call_does_not_take_over_anothers() {
    let shop = Shop::open().await;
    let own = shop
        .run(in_run("first", call("pay", 5)), Status::Returned)
        .await;
    let others = shop
        .propose(with_id("theirs", in_run("second", call("pay", 5))))
        .await;
    assert_eq!(shop.refused(in_run("first", call("pay", 5))).await.id, own);

    shop.propose(with_id("theirs", in_run("first", call("pay", 5))))
        .await;
    shop.gate
        .cancel(&shop.agent, others.id, String::new())
        .await
        .unwrap();
    assert_eq!(shop.refused(in_run("first", call("pay", 5))).await.id, own);
}

#[tokio::test]
async fn a_write_that_turns_out_to_have_happened_is_not_hidden_by_a_later_one() {
    let shop = Shop::open().await;
    let (id, token) = shop.start(call("pay", 5)).await;
    shop.pass_seconds(10);
    shop.reconcile(&id, false).await.unwrap();
    shop.gate
        .cancel(
            &shop.agent,
            shop.propose(call("pay", 5)).await.id,
            String::new(),
        )
        .await
        .unwrap();

    shop.gate
        .for_agents()
        .settle(&shop.agent, id.clone(), result(&token, Status::Returned))
        .await
        .unwrap();
    assert_eq!(
        retried(&shop.refused(in_run("another", call("pay", 5))).await),
        id
    );
    shop.reconcile(&id, true).await.unwrap();
    assert_eq!(shop.refused(call("pay", 5)).await.id, id);
    shop.start(in_run("later", call("pay", 5))).await;
}

#[tokio::test]
async fn a_resumed_run_that_joined_an_action_does_not_repeat_it() {
    let shop = Shop::open().await;
    let approved = shop
        .approved(with_id("1", in_run("before", call("pay", 50))))
        .await;
    assert_eq!(
        shop.run(
            with_id("2", in_run("after", call("pay", 50))),
            Status::Returned
        )
        .await,
        approved.id
    );
    assert_eq!(
        shop.refused(with_id("3", in_run("after", call("pay", 50))))
            .await
            .id,
        approved.id
    );
    assert_eq!(
        shop.refused(with_id("2", in_run("much later", call("pay", 50))))
            .await
            .id,
        approved.id
    );
}

#[tokio::test]
async fn reads_repeatable_writes_and_harmless_failures_run_again() {
    let shop = Shop::open().await;
    assert_ne!(
        shop.start(call("look", 5)).await.0,
        shop.start(call("look", 5)).await.0
    );
    assert_ne!(
        shop.run(call("ping", 5), Status::Returned).await,
        shop.run(call("ping", 5), Status::Returned).await
    );

    let (id, token) = shop.start(call("pay", 5)).await;
    shop.gate
        .for_agents()
        .settle(
            &shop.agent,
            id,
            ToolResult {
                harmless: true,
                ..result(&token, Status::Failed)
            },
        )
        .await
        .unwrap();
    let doubtful = shop.run(call("pay", 5), Status::Failed).await;
    shop.reconcile(&doubtful, false).await.unwrap();
    let happened = shop.run(call("pay", 5), Status::Failed).await;
    shop.reconcile(&happened, true).await.unwrap();
    assert_eq!(shop.refused(call("pay", 5)).await.id, happened);
}
