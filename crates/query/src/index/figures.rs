//! Verdicts, spend and review time, by period. Each span reuses its own few records, so they do not
//! grow.

use std::collections::hash_map::Entry;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use wardkey_evidence::Timestamp;
use wardkey_evidence::event::Body;
use wardkey_gate::Caller;
use wardkey_gate::stored::ActionRecord;
use wardkey_ledger::View;
use wardkey_policy::record::{Costs, Step};
use wardkey_policy::{Decision, Permission, Verdict};

use super::lists::Shelf;
use super::metrics::Measure;
use super::{Batch, Holds, indexed};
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

    /// The stored figures of the period that lies `back` periods before the one that holds `at`.
    fn period(self, view: &View<'_>, at: Timestamp, back: i64) -> Result<Period> {
        let (key, start) = self.key_and_start(at, back);
        let stored = view
            .get::<Period>(&key)?
            .filter(|stored| stored.start == start);
        Ok(stored.unwrap_or_else(|| Period::new(start)))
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
#[derive(Clone, Debug, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the names say it")]
pub struct Period {
    pub start: Timestamp,
    /// The first verdicts of actions, whether or not they were enforced.
    pub allowed: u64,
    pub held: u64,
    pub denied: u64,
    /// Those of `held` and `denied` that went ahead, because the policy only observed.
    pub unenforced: u64,
    pub costs: Costs,
    /// The holds that began in the period, with their answers of any time.
    holds: Vec<Holds>,
    /// The actions that people decided, and how long those had waited in all.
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
            unenforced: 0,
            costs: Costs::default(),
            holds: Vec::new(),
            reviews: 0,
            review_micros: 0,
        }
    }
}

/// A workspace's figures over one span.
#[derive(Debug)]
pub struct Figures {
    /// The span of `periods`.
    pub span: Span,
    /// The span's periods, the oldest first.
    pub periods: Vec<Period>,
    /// The span's holds by reason and tool, the most frequent first.
    pub holds: Vec<Holds>,
    /// How many of the chain's events are not yet counted in these figures.
    pub behind: u64,
}

impl Queries<'_> {
    /// The figures of `span`, or else of the shortest that covers the whole ledger.
    pub async fn figures(self, caller: &Caller, span: Option<Span>) -> Result<Figures> {
        self.gate
            .read(caller, Permission::ReadAll, move |view, _| {
                let now = view.now();
                let first_at = view.event(1)?.unverified_body()?.occurred_at;
                let covers =
                    |span: &Span| span.key_and_start(now, span.shape().0 - 1).1 <= first_at;
                let span = span
                    .or_else(|| Span::ALL.into_iter().find(covers))
                    .unwrap_or(Span::Month);
                let period = |back| span.period(view, now, back);
                let done = indexed(view)?;
                let periods = (0..span.shape().0).rev().filter(|_| done > 0).map(period);
                let periods = periods.collect::<Result<Vec<_>>>()?;
                Ok(Figures {
                    span,
                    holds: Holds::sum(periods.iter().flat_map(|period| &period.holds)),
                    periods,
                    behind: view.size().saturating_sub(done),
                })
            })
            .await
    }
}

impl Batch<'_> {
    /// Counts a step in the figures, if it is an action's first verdict or the end of its hold.
    pub(super) fn count_step(
        &mut self,
        seq: u64,
        at: Timestamp,
        step: &Step,
        record: &ActionRecord,
    ) -> Result<()> {
        let events = record.events();
        let is_review = events.review == Some(seq);
        match step {
            Step::PolicyEvaluated(judgement) if events.all.get(1) == Some(&seq) => {
                self.count_verdict(seq, &judgement.verdict, record)
            }
            Step::HumanApproved(_) if is_review => {
                self.count_answer(seq, Some(at), record, Some(true))
            }
            Step::HumanRejected { .. } if is_review => {
                self.count_answer(seq, Some(at), record, Some(false))
            }
            Step::EndUserAnswered(answer) if is_review => {
                self.count_answer(seq, Some(at), record, Some(answer.approved))
            }
            Step::ApprovalReused(_) => self.count_answer(seq, None, record, Some(true)),
            Step::ActionExpired {} | Step::ActionCancelled {} if events.review.is_none() => {
                self.count_answer(seq, None, record, None)
            }
            _ => Ok(()),
        }
    }

    fn count_verdict(&mut self, seq: u64, verdict: &Verdict, record: &ActionRecord) -> Result<()> {
        let action = record.action();
        let decision = verdict.decision;
        let measure = Measure::Verdict {
            decision,
            cause: verdict.cause,
            is_enforced: verdict.enforced,
        };
        self.measure(seq, action.agent(), measure);
        let reason = (decision == Decision::Review).then(|| Holds::reason_of(verdict));
        self.listing(Shelf::Actions, record.first_seq())?.held_by =
            reason.clone().filter(|_| verdict.enforced);
        let unenforced = u64::from(verdict.effective() != decision);
        self.count(action.created_at(), |period| {
            period.unenforced += unenforced;
            match decision {
                Decision::Allow => period.allowed += 1,
                Decision::Review => period.held += 1,
                Decision::Deny => period.denied += 1,
            }
            if let Some(reason) = &reason {
                Holds::count(&mut period.holds, reason, &action.subject().tool, |holds| {
                    holds.held += 1;
                    holds.unenforced += unenforced;
                });
            }
        })
    }

    /// Counts the end of a hold. `answered_at` is present if a person answered this very action.
    fn count_answer(
        &mut self,
        seq: u64,
        answered_at: Option<Timestamp>,
        record: &ActionRecord,
        is_approved: Option<bool>,
    ) -> Result<()> {
        let action = record.action();
        let wait = |at: Timestamp| at.as_micros().abs_diff(action.created_at().as_micros());
        if let Some(at) = answered_at {
            self.count(at, |period| {
                period.reviews += 1;
                period.review_micros += wait(at);
            })?;
        }
        let Some(reason) = self
            .listing(Shelf::Actions, record.first_seq())?
            .held_by
            .take()
        else {
            return Ok(());
        };
        let (answer, change): (_, fn(&mut Holds)) = match is_approved {
            Some(true) => ("approved", |holds| holds.approved += 1),
            Some(false) => ("rejected", |holds| holds.rejected += 1),
            None => ("unanswered", |holds| holds.unanswered += 1),
        };
        let wait = answered_at.map(wait).map(Duration::from_micros);
        self.measure(seq, action.agent(), Measure::Answer(answer, wait));
        self.count(action.created_at(), |period| {
            Holds::count(&mut period.holds, &reason, &action.subject().tool, change);
        })
    }

    pub(super) fn count_spend(&mut self, seq: u64, body: &Body, costs: Costs) -> Result<()> {
        self.measure(seq, &body.actor.id, Measure::Spend(costs));
        self.count(body.occurred_at, |period| {
            period.costs = period.costs.plus(costs)
        })
    }

    /// Applies `change` to the period that holds `at`, in every span that still has that period.
    fn count(&mut self, at: Timestamp, change: impl Fn(&mut Period)) -> Result<()> {
        for span in Span::ALL {
            let (key, start) = span.key_and_start(at, 0);
            let period = match self.periods.entry(key) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(vacant) => {
                    let stored = self.view.get(vacant.key())?;
                    vacant.insert(stored.unwrap_or_else(|| Period::new(start)))
                }
            };
            if period.start < start {
                *period = Period::new(start);
            }
            if period.start == start {
                change(period);
            }
        }
        Ok(())
    }
}
