//! What the console reads: the search, runs, figures and alerts.

use std::sync::{Arc, Mutex};

use wardkey_gate::ActionId;
use wardkey_policy::action::State;
use wardkey_policy::record::Status;
use wardkey_query::{AlertKind, FoundRuns, GateQueries, Question, RunSearch, Search};

use crate::shop::{Shop, call, in_run, in_session};

pub(crate) async fn find(shop: &Shop, mut search: Search) -> Vec<ActionId> {
    shop.gate.queries().update_index().await.unwrap();
    let mut ids = Vec::new();
    loop {
        let found = shop
            .gate
            .queries()
            .search(&shop.reviewer, search.clone())
            .await
            .unwrap();
        ids.extend(found.rows.into_iter().map(|row| row.summary.id));
        search.before = found.next;
        if search.before.is_none() {
            return ids;
        }
    }
}

fn word(word: &str) -> Search {
    Search {
        question: Question {
            word: Some(word.to_owned()),
            ..Question::default()
        },
        ..Search::default()
    }
}

async fn alerts(shop: &Shop) -> Vec<(AlertKind, ActionId)> {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let shared = Arc::clone(&seen);
    shop.gate.queries().update_index().await.unwrap();
    let post = shop.gate.queries().post_alerts(move |alert| {
        shared.lock().unwrap().push((alert.kind, alert.id.clone()));
        Vec::new()
    });
    post.await.unwrap();
    seen.lock().unwrap().clone()
}

#[tokio::test]
async fn a_search_pages_through_every_match_once_and_the_newest_first() {
    let shop = Shop::open().await;
    let mut ids = Vec::new();
    for amount in 1..=120 {
        shop.pass_seconds(i64::from(amount <= 60));
        ids.insert(0, shop.propose(call("pay", amount)).await.id);
    }
    let other = shop
        .propose(in_session("elsewhere", call("look", 1)))
        .await
        .id;
    assert_eq!(find(&shop, word(" CHAT ")).await, ids);
    assert_eq!(find(&shop, word("a-1")).await.len(), 121);
    assert_eq!(find(&shop, word("120")).await, ids[..1]);
    assert_eq!(find(&shop, word(&other.to_string())).await, [other]);
    let mut denied = word("pay");
    denied.question.state = Some(State::Denied);
    assert_eq!(find(&shop, denied).await, ids[..20]);
    assert_eq!(find(&shop, word("cha")).await, []);
}

#[tokio::test]
async fn runs_and_figures_count_each_action_once() {
    let shop = Shop::open().await;
    for (run, amount) in [("first", 5), ("first", 50), ("second", 500)] {
        shop.propose(in_run(run, call("pay", amount))).await;
        shop.gate.queries().update_index().await.unwrap();
    }
    let FoundRuns { runs, .. } = shop
        .gate
        .queries()
        .runs(&shop.reviewer, RunSearch::default())
        .await
        .unwrap();
    assert_eq!(
        Vec::from_iter(runs.iter().map(|run| run.tool_calls)),
        [1, 2]
    );
    let figures = shop
        .gate
        .queries()
        .figures(&shop.reviewer, None)
        .await
        .unwrap();
    let now = figures.periods.last().unwrap();
    assert_eq!(
        (now.allowed, now.held, now.denied, figures.behind,),
        (1, 1, 1, 0)
    );
}

#[tokio::test]
async fn an_alert_is_raised_once_and_only_while_it_is_true() {
    let shop = Shop::open().await;
    let held = shop.propose(call("pay", 50)).await.id;
    let approved = shop.approved(call("pay", 60)).await.id;
    shop.run(call("pay", 5), Status::Returned).await;
    assert_eq!(
        alerts(&shop).await,
        [
            (AlertKind::Held, held.clone()),
            (AlertKind::Approved, approved)
        ]
    );
    shop.pass_seconds(74);
    assert_eq!(alerts(&shop).await, []);
    shop.pass_seconds(1);
    assert_eq!(alerts(&shop).await, [(AlertKind::Expiring, held)]);
    assert_eq!(alerts(&shop).await, []);
}

#[tokio::test]
async fn a_failed_write_is_queued_until_it_is_reconciled() {
    let shop = Shop::open().await;
    let id = shop.run(call("pay", 5), Status::Failed).await;
    let unsettled = Search {
        is_unsettled: true,
        ..Search::default()
    };
    assert_eq!(
        find(&shop, unsettled.clone()).await,
        std::slice::from_ref(&id)
    );
    shop.reconcile(&id, false).await.unwrap();
    assert_eq!(find(&shop, unsettled).await, []);
}
