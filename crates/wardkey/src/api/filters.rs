//! The filters that lists and exports share.

use serde::Deserialize;
use utoipa::IntoParams;
use wardkey_policy::action::State;
use wardkey_query::{Question, time_bounds};

use super::Problem;
use super::spec::ActionState;

/// Which actions or runs are wanted. The CLI has an option for each.
#[derive(Clone, Default, Deserialize, IntoParams, clap::Args)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct Filters {
    /// Only this agent's
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// Only those in this end user's sessions
    #[arg(long, value_name = "NAME")]
    end_user: Option<String>,
    /// Only those in a session of this name
    #[arg(long, value_name = "NAME")]
    session: Option<String>,
    /// Only those with this tool
    #[arg(long, value_name = "NAME")]
    tool: Option<String>,
    /// Only those that this person approved or rejected
    #[arg(long, value_name = "NAME")]
    reviewer: Option<String>,
    /// Only actions in this state, such as pending, failed or unknown
    #[arg(long)]
    #[param(value_type = Option<ActionState>)]
    state: Option<State>,
    /// Only those with this name or, for actions, this whole value among the first 64 of their arguments. Case is ignored
    #[arg(long)]
    value: Option<String>,
    /// Only those from this time on: an RFC 3339 time, or a day or a month in UTC, such as 2026-03
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
    /// Only those before this time, or up to the end of this day or month
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
}

impl Filters {
    /// Each filter that is set, with its name in a query.
    pub(crate) fn pairs(self) -> Vec<(&'static str, String)> {
        let all = [
            ("agent", self.agent),
            ("end_user", self.end_user),
            ("session", self.session),
            ("tool", self.tool),
            ("reviewer", self.reviewer),
            ("state", self.state.map(|state| state.to_string())),
            ("value", self.value),
            ("since", self.since),
            ("until", self.until),
        ];
        all.into_iter()
            .filter_map(|(name, value)| Some((name, value?)))
            .collect()
    }

    /// An empty filter is refused. It comes of an unset variable, and must not widen the answer.
    pub(super) fn into_question(self) -> Result<Question, Problem> {
        if let Some((name, _)) = self
            .clone()
            .pairs()
            .iter()
            .find(|(_, value)| value.is_empty())
        {
            return Err(Problem::invalid(format_args!(
                "`{name}` is empty; give it a value, or leave it out"
            )));
        }
        let (since, until) = time_bounds(self.since.as_deref(), self.until.as_deref())?;
        Ok(Question {
            agent: self.agent,
            end_user: self.end_user,
            session: self.session,
            tool: self.tool,
            reviewer: self.reviewer,
            state: self.state,
            word: self.value,
            since,
            until,
        })
    }
}

/// Whether `name` is one of the fields of [`Filters`].
pub(super) fn is_filter(name: &str) -> bool {
    Filters::into_params(|| None)
        .iter()
        .any(|parameter| parameter.name == name)
}
