//! An auditor's question: what the filters find, and what its bundle proves.

use std::io::Cursor;

use wardkey_evidence::bundle::{Archive, QuestionBundle};
use wardkey_gate::ReviewDecision::{Approve, Reject};
use wardkey_gate::{ActionId, Summary};
use wardkey_policy::Call;
use wardkey_policy::action::State;
use wardkey_query::{AnswerOptions, Erasable, GateQueries, Question, Search};
use wardkey_verify::{Completeness, Report, check_answer};

use crate::index::find;
use crate::shop::{Shop, call, in_session};

const USERS: [&str; 3] = ["ann", "bob", "Ann"];

fn for_user(user: &str, call: Call) -> Call {
    Call {
        end_user: Some(user.to_owned()),
        ..in_session(&format!("of {user}"), call)
    }
}

fn of_user(user: &str) -> Question {
    Question {
        end_user: Some(user.to_owned()),
        ..Question::default()
    }
}

impl Shop {
    /// 150 actions, ten seconds apart, each with its end user. The oldest comes first.
    async fn busy_day(&self) -> Vec<(&'static str, Summary)> {
        let mut all = Vec::new();
        for number in 0..150_u32 {
            self.pass_seconds(10);
            let user = USERS[number as usize % 3];
            let tool = if number % 2 == 0 { "pay" } else { "look" };
            let action = self.propose(for_user(user, call(tool, number))).await;
            if action.action.state() == State::Pending && number % 4 == 0 {
                self.review(&action, if number % 8 == 0 { Approve } else { Reject })
                    .await
                    .unwrap();
            }
            all.push((user, action.id));
        }
        self.pass_seconds(1_000);
        self.gate.for_server().upkeep().await.unwrap();
        let mut settled = Vec::new();
        for (user, id) in all {
            settled.push((user, self.read(&id).await));
        }
        settled
    }

    async fn found(&self, question: Question) -> Vec<ActionId> {
        find(
            self,
            Search {
                question,
                limit: Some(7),
                ..Search::default()
            },
        )
        .await
    }

    async fn answer(&self, question: Question, complete: bool) -> QuestionBundle {
        let options = AnswerOptions {
            payloads: true,
            complete,
        };
        let zip = self
            .gate
            .queries()
            .answer(&self.admin, question, options, None)
            .await
            .unwrap();
        QuestionBundle::from_archive(
            Archive::open(Cursor::new(zip)).unwrap(),
            &self.gate.public_key(),
        )
        .unwrap()
    }

    fn check(&self, bundle: &QuestionBundle) -> Report {
        check_answer(bundle, &self.gate.public_key(), None)
    }
}

#[tokio::test]
async fn each_mix_of_filters_finds_exactly_what_matches() {
    let shop = Shop::open().await;
    let all = shop.busy_day().await;
    let time = |at: usize| all[at].1.action.created_at();
    for mix in 0..64 {
        let has = |bit: u32| mix & (1 << bit) != 0;
        let question = Question {
            end_user: has(0).then(|| "ann".to_owned()),
            tool: has(1).then(|| "pay".to_owned()),
            reviewer: has(2).then(|| "lead".to_owned()),
            state: has(3).then_some(State::Rejected),
            since: has(4).then(|| time(36)),
            until: has(5).then(|| time(84)),
            ..Question::default()
        };
        let matching = all
            .iter()
            .enumerate()
            .rev()
            .filter(|(at, (user, summary))| {
                let holds = [
                    *user == "ann",
                    summary.action.subject().tool == "pay",
                    summary.review.is_some(),
                    summary.action.state() == State::Rejected,
                    *at >= 36,
                    *at < 84,
                ];
                (0..).zip(holds).all(|(bit, holds)| holds || !has(bit))
            });
        let expected = Vec::from_iter(matching.map(|(_, (_, summary))| summary.id.clone()));
        assert!(!expected.is_empty());
        assert_eq!(shop.found(question.clone()).await, expected, "{question:?}");
    }
}

#[tokio::test]
async fn what_a_session_did_before_its_end_user_was_named_is_theirs() {
    let shop = Shop::open().await;
    let early = shop.propose(in_session("of ann", call("look", 1))).await.id;
    assert_eq!(shop.found(of_user("ann")).await, []);
    let late = shop.propose(for_user("ann", call("look", 2))).await.id;
    assert_eq!(shop.found(of_user("ann")).await, [late, early]);
}

#[tokio::test]
async fn a_bundle_says_whether_it_is_proved_to_be_complete() {
    let shop = Shop::open().await;
    let all = shop.busy_day().await;
    let payments = Question {
        tool: Some("pay".to_owned()),
        since: Some(all[30].1.action.created_at()),
        until: Some(all[60].1.action.created_at()),
        ..Question::default()
    };
    let of_ann = Question {
        end_user: Some("ann".to_owned()),
        ..payments.clone()
    };
    for (question, complete, actions, completeness) in [
        (&payments, true, 15, Completeness::Proved),
        (&payments, false, 15, Completeness::Asserted),
        (&of_ann, true, 5, Completeness::Asserted),
    ] {
        let report = shop.check(&shop.answer(question.clone(), complete).await);
        assert!(report.valid && report.replayed, "{report}");
        assert_eq!(
            (report.actions.len(), report.completeness),
            (actions, Some(completeness))
        );
    }
    let bundle = format!("{:?}", shop.answer(of_ann, true).await);
    assert!(bundle.contains("of ann") && !bundle.contains("of bob"));
}

#[tokio::test]
async fn a_server_cannot_pass_a_part_or_another_answer_for_the_whole() {
    let shop = Shop::open().await;
    shop.busy_day().await;
    let payments = Question {
        tool: Some("pay".to_owned()),
        ..Question::default()
    };
    let honest = shop.answer(payments, true).await;
    let refusal = |forge: &dyn Fn(&mut QuestionBundle)| {
        let mut forged = honest.clone();
        forge(&mut forged);
        let report = shop.check(&forged);
        assert!(!report.valid, "{report}");
        report.to_string()
    };
    assert!(refusal(&|bundle| drop(bundle.findings.actions.remove(3))).contains("is left out"));
    assert!(refusal(&|bundle| drop(bundle.stretch.remove(0))).contains("do not cover its time"));
    assert!(
        refusal(&|bundle| bundle
            .findings
            .actions
            .push(bundle.findings.actions[0].clone()))
        .contains("listed twice")
    );
    refusal(&|bundle| {
        let hidden = bundle.findings.actions.remove(3).events[0];
        bundle.stretch.retain(|entry| entry.event.seq != hidden);
    });
    assert!(
        refusal(&|bundle| bundle.findings.actions[16].events.truncate(2)).contains("is left out")
    );
    let another = shop.answer(of_user("bob"), false).await.question;
    assert!(refusal(&|bundle| bundle.question = another.clone()).contains("does not match"));
}

#[tokio::test]
async fn an_erased_end_user_is_found_no_more_and_the_others_are_untouched() {
    let shop = Shop::open().await;
    shop.busy_day().await;
    let held = shop.propose(for_user("ann", call("pay", 55))).await.id;
    let erase = async || {
        let ann = Erasable::EndUser("ann".to_owned());
        shop.gate.queries().erase(&shop.admin, ann).await.unwrap()
    };
    let erased = erase().await;
    assert_eq!(
        (erased.sessions, erased.actions, erased.cancelled),
        (1, 51, 1)
    );
    assert_eq!(shop.state(&held).await, State::Cancelled);
    assert_eq!(erase().await.actions, 0);

    assert_eq!(shop.found(of_user("ann")).await, []);
    assert_eq!(shop.found(of_user("Ann")).await.len(), 50);
    let export = shop.export().await;
    assert!(!export.contains("of ann") && export.contains("of Ann"));
    shop.assert_sound().await;
}

#[tokio::test]
async fn a_proof_that_stops_early_says_how_far_it_reaches() {
    let shop = Shop::open().await;
    let first = shop.propose(call("pay", 1)).await;
    let mut bundle = shop.answer(Question::default(), true).await;
    shop.pass_seconds(60);
    shop.propose(call("pay", 2)).await;
    let until = Some(first.action.created_at().plus_seconds(3_600));
    bundle.question = shop
        .answer(
            Question {
                until,
                ..Question::default()
            },
            false,
        )
        .await
        .question;
    let report = shop.check(&bundle);
    assert_eq!(report.as_of, Some(first.action.created_at()));
    assert!(report.to_string().contains("left out, up to"), "{report}");
}

#[tokio::test]
async fn an_action_that_the_stretch_shows_to_be_a_reviewers_cannot_be_left_out() {
    let shop = Shop::open().await;
    shop.busy_day().await;
    let question = Question {
        reviewer: Some("lead".to_owned()),
        ..Question::default()
    };
    let mut bundle = shop.answer(question, true).await;
    assert!(shop.check(&bundle).valid);
    bundle.findings.actions.remove(0);
    assert!(
        shop.check(&bundle)
            .to_string()
            .contains("matches the question, and is left out")
    );
}
