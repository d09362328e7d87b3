//! `wardkey runs`: lists runs, with what they cost.

use super::output::{Output, page};
use crate::api::filters::Filters;
use crate::api::runs::{self, Run};
use crate::client::Client;

#[derive(clap::Args)]
#[command(
    mut_arg("state", |state| state.hide(true)),
    after_help = "A run matches a time by when it began, and a tool or a reviewer if one of its actions does."
)]
pub(super) struct Runs {
    #[command(flatten)]
    filters: Filters,
    /// Only those with a step that was blocked
    #[arg(long)]
    blocked: bool,
    /// List only those that began before this position
    #[arg(long, value_name = "SEQ")]
    before: Option<u64>,
    /// List at most this many, up to 500
    #[arg(long, default_value_t = 50)]
    limit: usize,
}

impl Runs {
    pub(super) fn run(self, out: Output) -> anyhow::Result<()> {
        let mut query = self.filters.pairs();
        query.extend([
            ("blocked", self.blocked.to_string()),
            ("limit", self.limit.to_string()),
        ]);
        query.extend(self.before.map(|seq| ("before", seq.to_string())));
        let dollars = |nanousd: u64| format!("${:.4}", nanousd as f64 / 1e9);
        let row = |run: &Run| {
            [
                run.started_at.readable(),
                run.agent.clone(),
                run.end_user.clone().unwrap_or_default(),
                run.session.clone().unwrap_or_default(),
                run.run.clone().unwrap_or_default(),
                run.model_calls.to_string(),
                run.tool_calls.to_string(),
                run.blocks.to_string(),
                dollars(run.cost_nanousd),
                dollars(run.estimated_nanousd),
            ]
        };
        out.show(
            &Client::from_env()?.get(&["runs"], &query)?,
            |runs::Runs { runs, next }| {
                let header = [
                    "BEGAN",
                    "AGENT",
                    "END USER",
                    "SESSION",
                    "RUN",
                    "MODEL CALLS",
                    "TOOL CALLS",
                    "BLOCKS",
                    "COST",
                    "ESTIMATED",
                ];
                page(header, runs.iter().map(row), "runs", *next)
            },
        )
    }
}
