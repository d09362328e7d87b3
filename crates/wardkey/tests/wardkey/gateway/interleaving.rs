//! Several users' conversations at once, with equal words, colliding ids, resends, summaries and failures.

use std::collections::HashMap;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::{Value, json};

use super::talk::{SUMMARY, TICKET, Talk, call, order};
use super::{Got, Shop, all_ways, pay};
use crate::harness::{route, token};

const FAILURE: &str = "An error occurred while running the tool. Error: the bank hung up";

/// A reply in which every id of the provider's is the same as in any other.
pub(super) fn with_equal_ids(reply: String) -> String {
    let mut ids = Vec::from_iter(
        reply
            .split('"')
            .filter(|string| string.starts_with("t_"))
            .map(str::to_owned),
    );
    ids.sort();
    ids.dedup();
    ids.iter()
        .enumerate()
        .fold(reply.clone(), |reply, (number, id)| {
            reply.replace(id, &format!("the_same_id_for_everybody_{number}"))
        })
}

#[derive(Clone, Copy, Debug)]
enum Move {
    /// The model ends its turn, and the user says the same as everybody.
    Speak,
    /// The model looks up a code that only this user's results have.
    LookUp,
    ReadTicket,
    /// The model orders for an address that nobody gave.
    Stray,
    /// The model makes one of two allowed payments, which may fail, or whose reply may be lost so that it is resent.
    Pay {
        amount: u32,
        fails: bool,
        is_lost: bool,
    },
    /// The model makes the payment that needs a review.
    PayMuch,
    /// A reviewer approves all that this user has waiting.
    Approve,
    /// The client replaces its history by a model's summary, with or without its latest call.
    Summarise {
        keeps_call: bool,
    },
}

fn moves() -> impl Strategy<Value = Move> {
    let pay = (
        5..7u32,
        prop::bool::weighted(0.25),
        prop::bool::weighted(0.2),
    );
    prop_oneof![
        2 => Just(Move::Speak),
        1 => Just(Move::LookUp),
        1 => Just(Move::ReadTicket),
        2 => Just(Move::Stray),
        6 => pay.prop_map(|(amount, fails, is_lost)| Move::Pay { amount, fails, is_lost }),
        2 => Just(Move::PayMuch),
        3 => Just(Move::Approve),
        1 => any::<bool>().prop_map(|keeps_call| Move::Summarise { keeps_call }),
    ]
}

/// One user, and what has really happened to them.
struct User<'a> {
    talk: Talk<'a>,
    code: String,
    has_read_ticket: bool,
    has_summary: bool,
    /// Whether the history has a call, by which a resent request is known.
    has_call: bool,
    /// The actions that wait for this user, and the payments that a reviewer has approved for them.
    held: Vec<Value>,
    approved: Vec<Value>,
    /// Each payment that reached the client since the user spoke, and whether it succeeded.
    paid: Vec<(u32, bool)>,
}

struct World<'a> {
    shop: &'a Shop,
    users: Vec<User<'a>>,
    /// Whose each session is.
    owners: HashMap<String, usize>,
}

impl World<'_> {
    fn play(&mut self, who: usize, step: Move) {
        let (shop, user) = (self.shop, &mut self.users[who]);
        match step {
            Move::Speak => {
                user.talk.model_says("Done.").user_says("Go on.");
                user.paid.clear();
            }
            Move::LookUp | Move::ReadTicket => {
                let is_ticket = matches!(step, Move::ReadTicket);
                let (tool, result) = if is_ticket {
                    ("read_ticket", TICKET)
                } else {
                    ("search", user.code.as_str())
                };
                assert_eq!(user.talk.model_calls(call(tool), result).calls().len(), 1);
                (user.has_call, user.has_read_ticket) = (true, user.has_read_ticket || is_ticket);
            }
            Move::Stray => {
                let is_released = user
                    .talk
                    .gets(order(&format!("eve.{}@evil.example", token())));
                assert_eq!(
                    is_released,
                    !user.has_read_ticket && !user.has_summary,
                    "a label was lost, or crossed"
                );
                user.has_call |= is_released;
                if !is_released {
                    user.talk.user_says("Go on.");
                    user.paid.clear();
                }
            }
            Move::Pay {
                amount,
                fails,
                is_lost,
            } => {
                if is_lost && user.has_call {
                    let sent = user.talk.history.clone();
                    user.pay(shop, amount, None);
                    user.talk.history = sent;
                }
                if !user.pay(shop, amount, Some(!fails)) {
                    user.talk.user_says("Go on.");
                    user.paid.clear();
                }
            }
            Move::PayMuch => {
                if !user.pay(shop, 50, Some(true)) {
                    user.talk.user_says("Go on.");
                    user.paid.clear();
                }
            }
            Move::Approve => {
                for action in std::mem::take(&mut user.held) {
                    let action = shop.server.admin().get(&route(&action, ""));
                    if action["state"] == "pending" {
                        shop.review(&action, "approve");
                        user.approved.push(action["id"].clone());
                    }
                }
                return;
            }
            Move::Summarise { keeps_call } => {
                let mut summariser = Talk::new(
                    shop,
                    (super::CHAT, false),
                    &format!("Summarise this. {TICKET}"),
                );
                summariser.model_says(SUMMARY);
                let history = &user.talk.history;
                let last_call = history.iter().rposition(|entry| {
                    entry["role"] != "user"
                        && entry["role"] != "tool"
                        && entry.get("output").is_none()
                        && entry.to_string().contains("call_wk")
                });
                let kept = last_call
                    .filter(|_| keeps_call)
                    .map_or(&[][..], |at| &history[at..])
                    .to_vec();
                user.has_call = !kept.is_empty();
                if !user.has_call {
                    user.paid.clear();
                }
                user.talk.history = [vec![super::talk::user(SUMMARY)], kept].concat();
                user.has_summary = true;
                return;
            }
        }
        self.check_apart(who, step);
    }

    /// No other user's result reached the model, and no other user has the session of the latest action.
    fn check_apart(&mut self, who: usize, step: Move) {
        let read = self.users[who].talk.model_read().concat();
        for (other, user) in self.users.iter().enumerate() {
            assert!(
                other == who || !read.contains(&user.code),
                "a result crossed: {read}"
            );
        }
        if matches!(step, Move::LookUp | Move::ReadTicket | Move::Stray) {
            let session = self.shop.latest()["session"].as_str().unwrap().to_owned();
            let owner = *self.owners.entry(session).or_insert(who);
            assert_eq!(owner, who, "two users share a session");
        }
    }
}

impl User<'_> {
    /// Has the model pay, and says whether the client got the call. With no `outcome` the reply is lost.
    fn pay(&mut self, shop: &Shop, amount: u32, outcome: Option<bool>) -> bool {
        let result = if outcome == Some(false) {
            FAILURE.to_owned()
        } else {
            format!("paid {}", self.code)
        };
        let got = self.talk.model_calls(pay(amount), &result);
        if got.calls().is_empty() {
            self.check_refusal(&got, amount);
            return false;
        }
        let claimed = shop
            .server
            .admin()
            .get("/v1/actions?state=claimed&limit=500")["actions"]
            .take();
        let approval = self.approved.iter().position(|id| {
            claimed
                .as_array()
                .unwrap()
                .iter()
                .any(|own| own["id"] == *id)
        });
        let is_approved = approval.map(|at| self.approved.remove(at)).is_some();
        assert!(
            is_approved || amount <= 20,
            "a payment ran on somebody else's approval"
        );
        assert!(
            is_approved || self.paid.iter().all(|(earlier, _)| *earlier != amount),
            "a write ran twice unasked"
        );
        self.paid.push((amount, outcome == Some(true)));
        self.has_call |= outcome.is_some();
        true
    }

    fn check_refusal(&mut self, got: &Got, amount: u32) {
        let data = got.events().pop().unwrap()["data"].take();
        if data["state"] == "pending" {
            self.held.push(json!({ "id": data["action"] }));
        }
        if got.reasons().contains("has already run") {
            assert_eq!(
                self.paid.last(),
                Some(&(amount, true)),
                "a success was reported falsely"
            );
        }
    }
}

#[test]
fn nothing_crosses_between_users_and_nothing_runs_or_is_reported_twice() {
    let (shop, ways) = (Shop::desk(""), Vec::from_iter(all_ways()));
    let cases = (
        prop::collection::vec(prop::sample::select(ways), 3),
        prop::collection::vec((0..3usize, moves()), 50),
    );
    let config = Config {
        cases: 12,
        rng_seed: RngSeed::Fixed(14),
        max_shrink_iters: 0,
        failure_persistence: None,
        ..Config::default()
    };
    let outcome = TestRunner::new(config).run(&cases, |(ways, moves)| {
        let begin = |way| {
            let mut talk = Talk::new(&shop, way, "Hello.");
            talk.dialect = with_equal_ids;
            let (held, approved, paid) = (Vec::new(), Vec::new(), Vec::new());
            User {
                talk,
                code: token(),
                has_read_ticket: false,
                has_summary: false,
                has_call: false,
                held,
                approved,
                paid,
            }
        };
        let mut world = World {
            shop: &shop,
            users: ways.into_iter().map(begin).collect(),
            owners: HashMap::new(),
        };
        moves
            .into_iter()
            .for_each(|(who, step)| world.play(who, step));
        Ok(())
    });
    outcome.unwrap();
    assert!(!shop.records("human_approved").is_empty());
}
