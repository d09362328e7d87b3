//! Who may see and do what.

use std::time::Duration;

use wardkey_gate::ReviewDecision::Approve;
use wardkey_gate::{Caller, GateError, Review};
use wardkey_policy::Role;
use wardkey_policy::action::State;
use wardkey_policy::record::Status;
use wardkey_query::{BundleOptions, GateQueries, Question, Search};

use crate::shop::{Shop, answer, call, caller, propose, result, token};

#[tokio::test]
async fn another_agent_or_workspace_cannot_see_or_touch_an_action() {
    let shop = Shop::open().await;
    let gate = &shop.gate;
    let (_, secret) = gate
        .for_admins()
        .create_workspace(&shop.admin, "other".parse().unwrap())
        .await
        .unwrap();
    let foreign_admin = gate.authenticate(secret.expose()).await.unwrap();
    let strangers = [
        caller(gate, &shop.admin, "sales", Role::Agent).await,
        caller(gate, &foreign_admin, "support", Role::Agent).await,
    ];
    let (allowed, (running, winner)) = (
        shop.propose(call("pay", 5)).await,
        shop.start(call("pay", 6)).await,
    );

    for stranger in &strangers {
        let id = || allowed.id.clone();
        let refusals = [
            gate.action(stranger, &id(), Duration::ZERO).await.map(drop),
            gate.for_agents()
                .claim(
                    stranger,
                    id(),
                    (None, call("pay", 5).arguments),
                    token(),
                    Duration::ZERO,
                )
                .await
                .map(drop),
            gate.for_agents()
                .settle(stranger, running.clone(), result(&winner, Status::Returned))
                .await
                .map(drop),
            gate.cancel(stranger, id(), String::new()).await.map(drop),
            gate.queries()
                .bundle(stranger, id(), BundleOptions::default())
                .await
                .map(drop),
            gate.queries().verify(stranger, id()).await.map(drop),
        ];
        assert!(
            refusals
                .iter()
                .all(|refusal| matches!(refusal, Err(GateError::NotFound(_)))),
            "{refusals:?}"
        );
        for agent in [None, Some("support".to_owned())] {
            let question = Question {
                agent,
                ..Question::default()
            };
            let search = Search {
                question,
                ..Search::default()
            };
            assert!(
                gate.queries()
                    .search(stranger, search)
                    .await
                    .unwrap()
                    .rows
                    .is_empty()
            );
        }
        assert_ne!(
            propose(gate, stranger, call("pay", 5), None)
                .await
                .unwrap()
                .summary
                .id,
            id()
        );
    }
    assert!(matches!(
        gate.for_admins().erase(&foreign_admin, running).await,
        Err(GateError::NotFound(_))
    ));
    assert!(matches!(
        gate.for_admins()
            .revoke_key(&foreign_admin, shop.agent.key().id.clone())
            .await,
        Err(GateError::NotFound(_))
    ));
    assert!(matches!(
        gate.for_admins()
            .create_workspace(&foreign_admin, "third".parse().unwrap())
            .await,
        Err(GateError::NotOperator(_))
    ));
    assert!(matches!(
        gate.for_admins()
            .create_workspace(&shop.admin, "other".parse().unwrap())
            .await,
        Err(GateError::Conflict(_))
    ));

    gate.for_people()
        .halt(&foreign_admin, None, String::new())
        .await
        .unwrap();
    shop.start(call("pay", 5)).await;
}

#[tokio::test]
async fn the_proposer_cannot_review_under_any_key_or_name() {
    let shop = Shop::open().await;
    let (held, namesake) = (
        shop.propose(call("pay", 50)).await,
        caller(&shop.gate, &shop.admin, "support", Role::Reviewer).await,
    );
    let review = async |by: &Caller, person: Option<&str>| {
        shop.gate
            .for_people()
            .review(
                by,
                held.id.clone(),
                Review {
                    reviewer: person.map(str::to_owned),
                    ..answer(&held, Approve)
                },
            )
            .await
    };
    assert!(matches!(
        review(&shop.agent, Some("a person")).await,
        Err(GateError::Forbidden(..))
    ));
    assert!(matches!(
        review(&namesake, Some("a person")).await,
        Err(GateError::SelfReview)
    ));
    assert!(matches!(
        review(&shop.reviewer, Some("support")).await,
        Err(GateError::SelfReview)
    ));

    review(&shop.reviewer, Some("user-42")).await.unwrap();
    let asserted = shop.verified(&held.id).await.asserted;
    assert!(
        asserted
            .iter()
            .any(|line| line.contains("host") && line.contains("user-42")),
        "{asserted:?}"
    );
    shop.assert_sound().await;
}

#[tokio::test]
async fn a_revoked_key_fails_even_if_it_was_already_authenticated() {
    let shop = Shop::open().await;
    let allowed = shop.propose(call("pay", 5)).await;
    shop.gate
        .for_admins()
        .revoke_key(&shop.admin, shop.agent.key().id.clone())
        .await
        .unwrap();
    assert!(matches!(
        propose(&shop.gate, &shop.agent, call("pay", 5), Some(token())).await,
        Err(GateError::Unauthenticated)
    ));
    assert!(matches!(
        shop.gate.queries().checkpoint(&shop.agent, None).await,
        Err(GateError::Unauthenticated)
    ));
    assert!(matches!(
        shop.gate
            .for_admins()
            .revoke_key(&shop.admin, shop.admin.key().id.clone())
            .await,
        Err(GateError::Conflict(_))
    ));

    // Its replacement is the same agent.
    let replacement = caller(&shop.gate, &shop.admin, "support", Role::Agent).await;
    assert_eq!(
        propose(&shop.gate, &replacement, call("pay", 5), Some(token()))
            .await
            .unwrap()
            .summary
            .id,
        allowed.id
    );
    shop.assert_sound().await;
}

#[tokio::test]
async fn pages_cover_each_action_once_newest_first() {
    let shop = Shop::open().await;
    let mut proposed = Vec::new();
    for amount in [1, 50, 500, 2, 51, 3, 52] {
        proposed.insert(0, shop.propose(call("pay", amount)).await);
    }
    for state in [None, Some(State::Pending)] {
        let (mut listed, mut before) = (Vec::new(), None);
        loop {
            let search = Search {
                question: Question {
                    state,
                    ..Question::default()
                },
                before,
                limit: Some(2),
                ..Search::default()
            };
            let page = shop
                .gate
                .queries()
                .search(&shop.agent, search)
                .await
                .unwrap();
            listed.extend(page.rows.into_iter().map(|row| row.summary.id));
            let Some(next) = page.next else { break };
            before = Some(next);
        }
        let expected = proposed
            .iter()
            .filter(|summary| state.is_none_or(|state| summary.action.state() == state));
        assert_eq!(
            listed,
            Vec::from_iter(expected.map(|summary| summary.id.clone()))
        );
    }
}

#[tokio::test]
async fn a_key_stops_working_when_it_expires_and_is_revoked_a_month_later() {
    let shop = Shop::open().await;
    let now = shop.propose(call("look", 1)).await.action.created_at();
    let rights = wardkey_gate::Rights {
        expires_at: Some(now.plus_seconds(60)),
        ..Role::Agent.into()
    };
    let admins = shop.gate.for_admins();
    let (key, secret) = admins
        .create_key(&shop.admin, "support".to_owned(), rights)
        .await
        .unwrap();
    let agent = shop.gate.authenticate(secret.expose()).await.unwrap();
    let propose = async || crate::shop::propose(&shop.gate, &agent, call("look", 2), None).await;
    shop.pass_seconds(59);
    assert!(propose().await.is_ok());
    shop.pass_seconds(1);
    assert!(matches!(propose().await, Err(GateError::Unauthenticated)));

    for (days, is_listed) in [(29, true), (1, false)] {
        shop.pass_seconds(days * 86_400);
        shop.gate.for_server().upkeep().await.unwrap();
        let keys = admins.keys(&shop.admin).await.unwrap();
        assert_eq!(keys.iter().any(|listed| listed.id == key.id), is_listed);
    }
    shop.assert_sound().await;
}
