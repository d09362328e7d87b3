//! What is private, and what is left once it is erased.

use wardkey_evidence::{Json, json};
use wardkey_gate::ReviewDecision::Approve;
use wardkey_gate::{Review, ToolResult};
use wardkey_policy::Call;
use wardkey_policy::action::State;
use wardkey_policy::record::{Output, Status};

use crate::database;
use crate::shop::{POLICY, Shop, answer, call, in_session, result};

const SECRET: &str = "a-private-matter";

#[tokio::test]
async fn nothing_of_a_call_is_stored_in_the_clear_or_survives_erasure() {
    let shop = Shop::open().await;
    let object = || {
        json::decode(&format!(
            r#"{{"order":"{SECRET}","amount":50,"{SECRET}":1}}"#
        ))
        .unwrap()
    };
    let id = || Some(SECRET.to_owned());
    let call = Call {
        arguments: object(),
        authority: object(),
        context: object(),
        model: object(),
        run: id(),
        parent_run: id(),
        call_id: id(),
        ..in_session(SECRET, call("refund", 0))
    };
    let held = shop.propose(call.clone()).await;
    shop.gate
        .for_people()
        .review(
            &shop.reviewer,
            held.id.clone(),
            Review {
                reason: SECRET.to_owned(),
                ..answer(&held, Approve)
            },
        )
        .await
        .unwrap();
    let (id, token) = shop.start(call.clone()).await;
    let output = Output {
        result: Some(Json::from(SECRET)),
        result_hash: None,
    };
    shop.gate
        .for_agents()
        .settle(
            &shop.agent,
            id.clone(),
            ToolResult {
                output,
                ..result(&token, Status::Returned)
            },
        )
        .await
        .unwrap();
    shop.gate
        .for_agents()
        .record_receipt(
            &shop.observer,
            id.clone(),
            "bank".to_owned(),
            SECRET.to_owned(),
            Some(Json::from(SECRET)),
        )
        .await
        .unwrap();

    assert!(
        !database::contents(
            shop.folder.path(),
            database::url(shop.folder.path()).as_deref()
        )
        .contains(SECRET)
    );
    assert!(shop.export().await.contains(SECRET));

    shop.gate
        .for_admins()
        .erase(&shop.admin, id.clone())
        .await
        .unwrap();
    assert!(!format!("{} {:?}", shop.export().await, shop.read(&id).await).contains(SECRET));
    let report = shop.verified(&id).await;
    assert!(
        !report.replayed
            && report.state == Some(State::Returned)
            && report.unchecked[0].contains("erased")
    );
    // The key stays spent, and the call stays done.
    assert_eq!(shop.refused(call.clone()).await.id, id);
    assert_eq!(
        shop.refused(in_session("another", call))
            .await
            .action
            .state(),
        State::Denied
    );
    shop.assert_sound().await;
}

#[tokio::test]
async fn a_result_that_comes_after_the_erasure_is_not_kept() {
    let shop = Shop::open().await;
    let (id, token) = shop.start(call("pay", 5)).await;
    let admins = shop.gate.for_admins();
    admins.erase(&shop.admin, id.clone()).await.unwrap();
    let late = ToolResult {
        output: Output {
            result: Some(Json::from(SECRET)),
            result_hash: None,
        },
        ..result(&token, Status::Returned)
    };
    let agents = shop.gate.for_agents();
    agents.settle(&shop.agent, id.clone(), late).await.unwrap();
    assert_eq!(shop.state(&id).await, State::Returned);
    assert!(!shop.export().await.contains(SECRET));
    shop.assert_sound().await;
}

#[tokio::test]
async fn erasing_an_unclaimed_action_cancels_it() {
    let shop = Shop::open().await;
    let approved = shop.approved(call("pay", 50)).await;
    let erased = shop
        .gate
        .for_admins()
        .erase(&shop.admin, approved.id.clone())
        .await
        .unwrap();
    assert_eq!(
        (erased.action.state(), erased.reason.as_str()),
        (State::Cancelled, "no rule allows this write")
    );
    let before = shop.checkpoint().await;
    shop.gate
        .for_admins()
        .erase(&shop.admin, approved.id.clone())
        .await
        .unwrap();
    assert_eq!(shop.checkpoint().await, before);
}

#[tokio::test]
async fn retention_erases_what_is_old_and_keeps_the_policy() {
    let shop = Shop::open().await;
    let mut old = Vec::new();
    for session in 0..40 {
        old.push(
            shop.run(
                in_session(&session.to_string(), call("pay", 5)),
                Status::Returned,
            )
            .await,
        );
    }
    shop.pass_seconds(36 * 60 * 60);
    let young = shop.run(call("pay", 5), Status::Returned).await;
    shop.pass_seconds(12 * 60 * 60);
    shop.gate.for_server().upkeep().await.unwrap();
    assert!(shop.read(&old[0]).await.call.is_some());

    shop.activate(&format!("retention_days = 2\n{POLICY}"))
        .await;
    shop.gate.for_server().upkeep().await.unwrap();
    for id in &old {
        let erased = shop.read(id).await;
        assert!(erased.action.is_erased() && erased.call.is_none() && erased.output.is_none());
    }
    assert!(shop.verified(&young).await.replayed);
    shop.assert_sound().await;
}
