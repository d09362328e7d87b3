//! A clock that jumps extends no approval and erases nothing.

use wardkey_gate::{ActionId, SessionValue, Turn};
use wardkey_policy::action::State;
use wardkey_policy::record::Status;

use crate::shop::{POLICY, Shop, call, in_session, with_id};

const DAY: i64 = 24 * 60 * 60;
const YEAR: i64 = 365 * DAY;

async fn shop() -> (Shop, ActionId) {
    let shop = Shop::open().await;
    shop.activate(&format!("retention_days = 7\n{POLICY}"))
        .await;
    let old = shop.run(call("pay", 1), Status::Returned).await;
    assert!(is_kept(&shop, &old).await);
    (shop, old)
}

async fn is_kept(shop: &Shop, id: &ActionId) -> bool {
    shop.gate.for_server().upkeep().await.unwrap();
    shop.read(id).await.call.is_some()
}

async fn assert_approvals_lapse(shop: &Shop, session: &str) {
    let approved = shop.approved(in_session(session, call("pay", 50))).await;
    shop.pass_seconds(49);
    assert_eq!(shop.state(&approved.id).await, State::Allowed);
    shop.pass_seconds(2);
    assert_eq!(shop.state(&approved.id).await, State::Expired);
}

#[tokio::test]
async fn a_jump_of_a_year_either_way_leaves_no_trace() {
    for error in [YEAR, -YEAR] {
        let (shop, old) = shop().await;
        let began = shop.read(&old).await.action.created_at();
        shop.set_clock_error(error);
        let during = shop.run(call("pay", 2), Status::Returned).await;
        assert!(is_kept(&shop, &old).await);
        assert_approvals_lapse(&shop, "during").await;

        shop.set_clock_error(0);
        let shop = shop.restart();
        let after = shop.propose(call("pay", 3)).await;
        assert_eq!(after.action.created_at(), began.plus_seconds(51));
        assert_approvals_lapse(&shop, "after").await;
        assert!(is_kept(&shop, &old).await && is_kept(&shop, &during).await);
        shop.assert_sound().await;
    }
}

#[tokio::test]
async fn an_approval_of_unknown_age_is_withdrawn() {
    for restarts in [false, true] {
        let (mut shop, _) = shop().await;
        let held = || with_id("c1", call("ping", 50));
        shop.approved(held()).await;
        if restarts {
            shop.set_clock_error(-DAY);
            shop = shop.restart();
        } else {
            shop.set_clock_error(YEAR);
        }
        assert_eq!(shop.refused(held()).await.action.state(), State::Cancelled);
        shop.pass_seconds(1);
        shop.approved(call("ping", 50)).await;
        shop.start(call("ping", 50)).await;
        shop.assert_sound().await;
    }
}

#[tokio::test]
async fn a_chain_that_a_wrong_clock_has_dated_ahead_still_keeps_time_and_payloads() {
    let (shop, old) = shop().await;
    shop.set_clock_error(YEAR);
    let shop = shop.restart();
    shop.run(call("pay", 2), Status::Returned).await;
    assert!(is_kept(&shop, &old).await);
    let shop = shop.restart();
    assert!(is_kept(&shop, &old).await);

    shop.set_clock_error(0);
    assert_approvals_lapse(&shop, "running").await;
    let shop = shop.restart();
    assert_approvals_lapse(&shop, "restarted").await;
    let new = shop.run(call("pay", 3), Status::Returned).await;
    shop.pass_seconds(6 * DAY);
    assert!(is_kept(&shop, &old).await && is_kept(&shop, &new).await);
    shop.pass_seconds(2 * DAY);
    assert!(!is_kept(&shop, &old).await && !is_kept(&shop, &new).await);
    shop.assert_sound().await;
}

#[tokio::test]
async fn a_pause_ends_approvals_at_once_and_payloads_a_day_later() {
    let (shop, old) = shop().await;
    let approved = shop.approved(call("pay", 50)).await;
    shop.set_clock_error(10 * DAY);
    assert_eq!(shop.state(&approved.id).await, State::Expired);
    assert!(is_kept(&shop, &old).await);
    shop.pass_seconds(DAY + 1);
    assert!(!is_kept(&shop, &old).await);
}

#[tokio::test]
async fn a_clock_that_is_slow_at_the_start_and_is_then_set_leaves_no_trace() {
    let (shop, old) = shop().await;
    let began = shop.read(&old).await.action.created_at();
    shop.set_clock_error(-7 * DAY);
    let shop = shop.restart();
    shop.run(call("pay", 2), Status::Returned).await;
    shop.set_clock_error(0);
    assert_eq!(
        shop.propose(call("pay", 3)).await.action.created_at(),
        began
    );
}

#[tokio::test]
async fn no_jump_cuts_stored_history_short() {
    for (error, restarts) in [(20 * DAY, false), (YEAR, true)] {
        let (mut shop, _) = shop().await;
        let turn = Turn::new("chat".to_owned(), None).unwrap();
        let value = SessionValue::new("history".to_owned(), "Hello".to_owned());
        let agents = shop.gate.for_agents();
        let kept = agents.remember(&shop.agent, &turn, 5, vec![value]);
        kept.unwrap().committed().await.unwrap();
        let is_stored = async |shop: &Shop| {
            shop.gate.for_server().upkeep().await.unwrap();
            let agents = shop.gate.for_agents();
            let read = agents.read_memory(&shop.agent, |memory| memory.has("history"));
            read.await.unwrap()
        };

        shop.set_clock_error(error);
        if restarts {
            shop = shop.restart();
        }
        assert!(is_stored(&shop).await);
        shop.set_clock_error(0);
        shop.pass_seconds(2 * DAY);
        assert!(is_stored(&shop).await);
        shop.pass_seconds(4 * DAY);
        assert!(!is_stored(&shop).await);
    }
}
