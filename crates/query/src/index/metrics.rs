//! The metrics of verdicts, holds, reviews and spend. The node that indexes an event counts it, so
//! the sum over all nodes has each event once.

use std::time::Duration;

use wardkey_ledger::Workspace;
use wardkey_policy::record::Costs;
use wardkey_policy::{Cause, Decision};

/// Something to count for an agent.
pub(super) enum Measure {
    Verdict {
        decision: Decision,
        cause: Cause,
        is_enforced: bool,
    },
    /// A held call has had this answer, after this long.
    Answer(&'static str, Option<Duration>),
    Spend(Costs),
}

pub(super) fn record(workspace: &Workspace, measures: Vec<(String, Measure)>) {
    for (agent, measure) in measures {
        let labels = |more: &[(&'static str, &str)]| {
            let all = [("workspace", workspace.as_str()), ("agent", &agent)];
            Vec::from_iter(
                all.iter()
                    .chain(more)
                    .map(|(name, value)| (*name, (*value).to_owned())),
            )
        };
        match measure {
            Measure::Verdict {
                decision,
                cause,
                is_enforced,
            } => {
                let enforced = if is_enforced { "true" } else { "false" };
                let verdict = labels(&[("decision", decision.as_str()), ("enforced", enforced)]);
                metrics::counter!("wardkey_verdicts_total", &verdict).increment(1);
                if decision == Decision::Review && is_enforced {
                    let hold = labels(&[("cause", cause.as_str())]);
                    metrics::counter!("wardkey_holds_total", &hold).increment(1);
                }
            }
            Measure::Answer(answer, wait) => {
                let ended = labels(&[("answer", answer)]);
                metrics::counter!("wardkey_holds_ended_total", &ended).increment(1);
                if let Some(wait) = wait {
                    metrics::histogram!("wardkey_review_seconds", &labels(&[])).record(wait);
                }
            }
            Measure::Spend(costs) => {
                metrics::counter!("wardkey_model_tokens_total", &labels(&[]))
                    .increment(costs.tokens);
                let kinds = [
                    ("known", costs.known),
                    ("estimated", costs.estimated),
                    ("reserved", costs.reserved),
                ];
                for (kind, nanousd) in kinds {
                    let spend = labels(&[("kind", kind)]);
                    metrics::counter!("wardkey_spend_nanousd_total", &spend).increment(nanousd);
                }
            }
        }
    }
}
