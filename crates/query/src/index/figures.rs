//! Verdicts, spend and review time, by period. Each span reuses its own few records, so they do not
//! grow.

use std::collections::hash_map::Entry;

use serde::{Deserialize, Serialize};
use wardkey_evidence::Timestamp;
use wardkey_gate::Caller;
use wardkey_gate::stored::ActionRecord;
use wardkey_ledger::View;
use wardkey_policy::budget::Spend;
use wardkey_policy::record::Step;
use wardkey_policy::{Decision, Permission};

use super::{Batch, CURSOR};
use crate::{Queries, Result};

const MICROS_PER_SECOND: i64 = 1_000_000;

/// How far back a chart reaches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(missing_docs, reason = "the names say it")]
pub enum Span {
    Minutes,
    Day,
    Month,
}

impl Span {
    /// Every span, the shortest first.
    pub const ALL: [Self; 3] = [Self::Minutes, Self::Day, Self::Month];

    /// How many periods the span has, and how many seconds each lasts.
    fn shape(self) -> (i64, i64) {
        match self {
            Self::Minutes => (30, 30),
            Self::Day => (24, 3_600),
            Self::Month => (30, 86_400),
        }
    }

    /// The key and the stored figures of the period that lies `back` periods before the one that
    /// holds `at`.
    fn period(self, view: &View<'_>, at: Timestamp, back: i64) -> Result<(String, Period)> {
        let (key, start) = self.key_and_start(at, back);
        let stored = view
            .get::<Period>(&key)?
            .filter(|stored| stored.start == start);
        Ok((key, stored.unwrap_or_else(|| Period::new(start))))
    }

    /// The key and the start of the period that lies `back` periods before the one that holds `at`.
    fn key_and_start(self, at: Timestamp, back: i64) -> (String, Timestamp) {
        let (count, seconds) = self.shape();
        let number = at.as_micros() / MICROS_PER_SECOND / seconds - back;
        (
            format!("index/period/{seconds}/{}", number % count),
            Timestamp::from_micros(number * seconds * MICROS_PER_SECOND),
        )
    }
}

/// What happened in one period.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the names say it")]
pub struct Period {
    pub start: Timestamp,
    /// The first verdicts of actions, whether or not they were enforced.
    pub allowed: u64,
    pub held: u64,
    pub denied: u64,
    /// What budgets were charged in the period.
    pub spend: Spend,
    /// The actions that reviewers decided, and how long those had waited in all.
    pub reviews: u64,
    pub review_micros: u64,
}

impl Period {
    fn new(start: Timestamp) -> Self {
        Self {
            start,
            allowed: 0,
            held: 0,
            denied: 0,
            spend: Spend::default(),
            reviews: 0,
            review_micros: 0,
        }
    }
}

/// A workspace's figures over one span, and the state of its chain.
#[derive(Debug)]
pub struct Figures {
    /// The span of `periods`.
    pub span: Span,
    /// The span's periods, the oldest first.
    pub periods: Vec<Period>,
    /// How many events the chain has.
    pub events: u64,
    /// How many of the chain's events are not yet counted in these figures.
    pub behind: u64,
    /// When the chain's last event was written.
    pub last_at: Timestamp,
    /// Why the newest events do not verify, if they do not.
    pub fault: Option<String>,
    /// The signed checkpoint.
    pub checkpoint: String,
}

impl Queries<'_> {
    /// The figures of `span`, or else of the shortest that covers the whole ledger.
    pub async fn figures(self, caller: &Caller, span: Option<Span>) -> Result<Figures> {
        const CHECKED_EVENTS: u64 = 16;
        self.gate
            .read(caller, Permission::ReadAll, move |view, _| {
                let now = view.now();
                let events = view.size();
                let first_at = view.event(1)?.unverified_body()?.occurred_at;
                let covers =
                    |span: &Span| span.key_and_start(now, span.shape().0 - 1).1 <= first_at;
                let span = span
                    .or_else(|| Span::ALL.into_iter().find(covers))
                    .unwrap_or(Span::Month);
                let period = |back| span.period(view, now, back).map(|(_, period)| period);
                let newest = view.events(events.saturating_sub(CHECKED_EVENTS) + 1..events + 1)?;
                let is_linked = newest
                    .array_windows()
                    .all(|[a, b]| a.proof.chain_hash == b.proof.previous_chain_hash);
                let keys = view.signing_key().succession();
                let signature_error = newest
                    .into_iter()
                    .find_map(|event| event.verify(keys.signer_of(&event.proof), None).err());
                let fault = match signature_error {
                    Some(error) => Some(error.to_string()),
                    None if !is_linked => Some("the chain is broken".to_owned()),
                    None => None,
                };
                Ok(Figures {
                    span,
                    periods: (0..span.shape().0)
                        .rev()
                        .map(period)
                        .collect::<Result<_>>()?,
                    events,
                    behind: events.saturating_sub(view.get(CURSOR)?.unwrap_or_default()),
                    last_at: view.event(events)?.unverified_body()?.occurred_at,
                    fault,
                    checkpoint: view.checkpoint(events)?,
                })
            })
            .await
    }
}

impl Batch<'_> {
    /// Counts a step in the figures, if it is an action's first verdict or its deciding review.
    pub(super) fn count_step(
        &mut self,
        seq: u64,
        at: Timestamp,
        step: &Step,
        record: &ActionRecord,
    ) -> Result<()> {
        let events = record.events();
        match step {
            Step::PolicyEvaluated(judgement) if events.all.get(1) == Some(&seq) => {
                self.count(at, |period| match judgement.verdict.decision {
                    Decision::Allow => period.allowed += 1,
                    Decision::Review => period.held += 1,
                    Decision::Deny => period.denied += 1,
                })
            }
            Step::HumanApproved(_) | Step::HumanRejected { .. } | Step::EndUserAnswered(_)
                if events.review == Some(seq) =>
            {
                let waited = at.as_micros() - record.action().created_at().as_micros();
                self.count(at, |period| {
                    period.reviews += 1;
                    period.review_micros += waited.unsigned_abs();
                })
            }
            _ => Ok(()),
        }
    }

    pub(super) fn count_spend(&mut self, at: Timestamp, charged: Option<Spend>) -> Result<()> {
        self.count(at, |period| {
            period.spend = period.spend.plus(charged.unwrap_or_default())
        })
    }

    /// Applies `change` to the period that holds `at`, in every span.
    fn count(&mut self, at: Timestamp, change: impl Fn(&mut Period)) -> Result<()> {
        for span in Span::ALL {
            let (key, start) = span.key_and_start(at, 0);
            let period = match self.periods.entry(key) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(vacant) => vacant.insert(span.period(self.view, at, 0)?.1),
            };
            if period.start != start {
                *period = Period::new(start);
            }
            change(period);
        }
        Ok(())
    }
}
