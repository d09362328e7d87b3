//! Budgets and running totals.

use wardkey_evidence::Hash;
use wardkey_gate::{Charge, Destination, GateError, Prompt, Reservation, ReviewDecision, Turn};
use wardkey_policy::budget::{Estimate, Limit, Spend};
use wardkey_policy::record::{Channel, Input, Status};
use wardkey_policy::{Call, Cause};

use crate::shop::{POLICY, Shop, call, in_run, in_session};

const DOLLAR: u64 = 1_000_000_000;
/// 100 tokens in and up to 100 out, at a cent each.
const STEP: Estimate = Estimate {
    input: Spend {
        tokens: 100,
        nanousd: DOLLAR,
    },
    output_tokens: 100,
    output_rate: 10_000 * DOLLAR,
    is_step: true,
};

fn under(parent: &str, run: &str, call: Call) -> Call {
    Call {
        parent_run: Some(parent.to_owned()),
        ..in_run(run, call)
    }
}

fn turn(run: &str) -> Turn {
    Turn::new("chat".to_owned(), Some(run.to_owned())).unwrap()
}

impl Shop {
    async fn with_budget(budget: &str) -> Self {
        let shop = Self::open().await;
        shop.activate(&format!("agents.support.budget = {{ {budget} }}{POLICY}"))
            .await;
        shop
    }

    async fn limit(&self, call: Call) -> Option<Limit> {
        self.refused(call)
            .await
            .action
            .judgement()
            .facts
            .over_budget
    }

    async fn reserve(&self, run: &str) -> Result<Reservation, GateError> {
        self.gate
            .for_agents()
            .reserve(&self.agent, &turn(run), STEP, Prompt::default(), None)
            .await
    }

    async fn charge(&self, run: &str, reservation: Option<Reservation>, spend: Spend) {
        let charge = Charge {
            spend,
            is_step: reservation.is_none(),
            reservation,
        };
        let processors = wardkey_gate::ProcessorRun {
            charge: Some(charge),
            ..Default::default()
        };
        self.gate
            .for_agents()
            .record_pipeline_run(&self.agent, &turn(run), processors)
            .unwrap()
            .committed()
            .await
            .unwrap();
    }
}

#[tokio::test]
async fn a_model_call_that_a_stop_cuts_off_is_recorded_once_with_its_reservation() {
    let shop = Shop::open().await;
    let destination = Destination {
        model: "large".to_owned(),
        provider: "far".to_owned(),
        config: None,
    };
    let agents = shop.gate.for_agents();
    let turn = turn("r");
    let reserving = agents.reserve(
        &shop.agent,
        &turn,
        STEP,
        Prompt::default(),
        Some(destination),
    );
    let mut reservation = reserving.await.unwrap();
    let write = reservation.take_write().unwrap();
    agents.secure(&shop.agent, write).await.unwrap();
    shop.gate.for_server().abandon_dispatches().await.unwrap();
    assert!(!shop.export().await.contains("model_completed"));

    let shop = shop.restart();
    for _ in 0..2 {
        shop.gate.for_server().abandon_dispatches().await.unwrap();
    }
    let export = shop.export().await;
    let events = Vec::from_iter(
        export
            .lines()
            .filter(|line| line.contains("model_completed")),
    );
    let event: serde_json::Value = serde_json::from_str(events[0]).unwrap();
    let payload = &event["event"]["payload"]["record"];
    assert_eq!(
        (events.len(), &payload["ending"], &payload["model"]),
        (1, &"failed".into(), &"large".into())
    );
    assert_eq!(payload["charged"]["tokens"], reservation.spend().tokens);
    shop.assert_sound().await;
}

#[tokio::test]
async fn sub_agents_share_their_runs_budget_however_they_name_their_parent() {
    let shop = Shop::with_budget("tool_calls = 3").await;
    let waiting = shop.propose(in_run("top", call("pay", 1))).await;
    shop.start(under("child", "grandchild", call("look", 1)))
        .await;
    shop.start(under("top", "child", call("look", 2))).await;
    shop.start(in_run("top", call("look", 3))).await;
    for late in [
        in_run("grandchild", call("look", 4)),
        under("fresh", "child", call("look", 4)),
        under("child", "top", call("pay", 1)),
    ] {
        assert_eq!(shop.limit(late).await, Some(Limit::ToolCalls));
    }
    assert!(
        shop.read(&waiting.id)
            .await
            .reason
            .contains("its 3 tool calls; the policy sets this as the agent's `budget.tool_calls`")
    );
    assert!(shop.verified(&waiting.id).await.replayed);
    shop.start(in_run("next", call("look", 4))).await;
    shop.assert_sound().await;
}

#[tokio::test]
async fn a_session_without_runs_has_one_budget_a_day() {
    let shop = Shop::with_budget("tool_calls = 1").await;
    for _ in 0..2 {
        shop.start(call("look", 1)).await;
        assert_eq!(shop.limit(call("look", 2)).await, Some(Limit::ToolCalls));
        shop.pass_seconds(24 * 60 * 60);
    }
}

#[tokio::test]
async fn time_counts_except_while_a_person_is_awaited() {
    let shop = Shop::with_budget("seconds = 10").await;
    shop.start(call("look", 1)).await;
    shop.pass_seconds(4);
    let held = shop.refused(call("pay", 50)).await;
    shop.start(call("look", 2)).await;
    shop.pass_seconds(90);
    shop.review(&held, ReviewDecision::Approve).await.unwrap();
    shop.pass_seconds(40);
    shop.start(call("pay", 50)).await;
    shop.pass_seconds(500);
    let chat = Turn::new("chat".to_owned(), None).unwrap();
    shop.gate
        .for_agents()
        .record_inputs(&shop.agent, &chat, Channel::User, Vec::new())
        .await
        .unwrap();
    shop.pass_seconds(5);
    shop.start(call("look", 3)).await;
    shop.pass_seconds(1);
    assert_eq!(shop.limit(call("look", 4)).await, Some(Limit::Seconds));
}

#[tokio::test]
async fn a_loop_of_any_short_length_is_stopped_and_progress_is_not() {
    let shop = Shop::with_budget("repeats = 3").await;
    for length in 1..=8_u32 {
        let look = |n| in_run(&format!("loop-{length}"), call("look", n % length));
        for n in 0..3 * length {
            shop.start(look(n)).await;
        }
        assert_eq!(shop.limit(look(0)).await, Some(Limit::Repeats), "{length}");
    }
    shop.gate
        .for_agents()
        .record_inputs(
            &shop.agent,
            &turn("loop-1"),
            Channel::User,
            vec![Input::default()],
        )
        .await
        .unwrap();
    shop.start(in_run("loop-1", call("look", 0))).await;
    for n in 0..20 {
        shop.start(call("look", n % 2 * n)).await;
    }
}

#[tokio::test]
async fn reservations_share_no_room_and_give_back_what_was_not_used() {
    let shop = Shop::with_budget("tokens = 550").await;
    let (first, _second, third) =
        tokio::try_join!(shop.reserve("r"), shop.reserve("r"), shop.reserve("r")).unwrap();
    assert_eq!(
        (third.allowance().output_tokens, third.spend().tokens),
        (50, 150)
    );
    let crowded = shop.reserve("r").await;
    assert!(
        matches!(crowded, Err(GateError::Reserved(reason)) if reason.contains("`budget.tokens`"))
    );
    shop.charge(
        "r",
        Some(first),
        Spend {
            tokens: 60,
            nanousd: 0,
        },
    )
    .await;
    assert_eq!(
        shop.reserve("r").await.unwrap().allowance().output_tokens,
        40
    );
    // The last reply's calls still run.
    shop.start(in_run("r", call("look", 1))).await;
}

#[tokio::test]
async fn an_agents_cost_is_limited_for_each_day_across_its_runs() {
    let shop = Shop::with_budget("daily_cost_usd = 4.5").await;
    let (yesterdays, _) = (
        shop.reserve("a").await.unwrap(),
        shop.reserve("b").await.unwrap(),
    );
    assert!(
        shop.reserve("c")
            .await
            .unwrap_err()
            .to_string()
            .contains("today's $4.5")
    );
    shop.pass_seconds(24 * 60 * 60);
    shop.reserve("c").await.unwrap();
    shop.charge(
        "a",
        Some(yesterdays),
        Spend {
            tokens: 1,
            nanousd: 2 * DOLLAR,
        },
    )
    .await;
    assert!(shop.reserve("d").await.is_err());
}

#[tokio::test]
async fn model_calls_that_a_host_reports_stop_its_tools_once_they_are_over() {
    let shop = Shop::with_budget("steps = 1").await;
    shop.charge("r", None, Spend::default()).await;
    shop.start(in_run("r", call("look", 1))).await;
    shop.charge("r", None, Spend::default()).await;
    assert_eq!(
        shop.limit(in_run("r", call("look", 2))).await,
        Some(Limit::Steps)
    );

    shop.activate(&format!(
        "mode = 'observe'\nagents.support.budget.steps = 1{POLICY}"
    ))
    .await;
    shop.reserve("r").await.unwrap();
}

const TOTALS: &str = "
tools.refund.output = 'trusted'
totals.refunded = { tools = ['refund'], sum = 'args.amount', per = 'args.customer', window_seconds = 4800 }
rules = [
    { id = 'all', tools = ['refund'], then = 'allow' },
    { id = 'cap', tools = ['refund'], when = 'totals.refunded > 777.3', then = 'deny' },
]";

#[tokio::test]
async fn a_total_spans_sessions_is_checked_at_the_claim_and_slides() {
    let shop = Shop::open().await;
    shop.activate(TOTALS).await;
    let refund = |customer: u32, amount: &str| {
        let call = crate::labels::call(
            "refund",
            &format!(r#"{{"customer":{customer},"amount":{amount}}}"#),
        );
        in_session(&Hash::of(amount).to_string(), call)
    };
    let waiting = shop.propose(refund(1, "0.15")).await;
    let first = shop.run(refund(1, "777.1"), Status::Returned).await;
    let last = shop.run(refund(1, "0.2"), Status::Returned).await;
    shop.start(refund(2, "777")).await;
    shop.gate
        .for_admins()
        .erase(&shop.admin, first)
        .await
        .unwrap();
    assert_eq!(shop.refused(refund(1, "0.15")).await.id, waiting.id);
    for bad in ["-5", "\"5\""] {
        assert_eq!(
            shop.refused(refund(1, bad))
                .await
                .action
                .judgement()
                .verdict
                .cause,
            Cause::TotalError
        );
    }
    assert!(shop.verified(&waiting.id).await.replayed && shop.verified(&last).await.replayed);

    shop.pass_seconds(4799);
    shop.refused(refund(1, "1")).await;
    shop.pass_seconds(101);
    shop.start(refund(1, "777")).await;
    shop.assert_sound().await;
}
