//! The form by which actions and runs are filtered.

use maud::{Markup, html};
use serde::Deserialize;
use wardkey_evidence::Timestamp;
use wardkey_policy::MEMORY_TOOL;
use wardkey_policy::document::Document;
use wardkey_query::{Question, time_bounds};

use super::link;
use crate::fault::{Fault, Result};

/// The form's fields. It sends its empty ones too, so an empty text means no filter.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Filters {
    q: String,
    end_user: String,
    session: String,
    tool: String,
    agent: String,
    reviewer: String,
    /// An action's state, or `blocked` for runs.
    pub(crate) state: String,
    /// The first and the last day, each with the reader's offset from UTC on that day.
    since: String,
    since_zone: String,
    until: String,
    until_zone: String,
    before: String,
}

fn given(text: &str) -> Option<String> {
    Some(text.trim().to_owned()).filter(|text| !text.is_empty())
}

impl Filters {
    /// What is asked, apart from the state.
    pub(crate) fn question(&self) -> Result<Question> {
        let (since, until) =
            time_bounds(given(&self.since).as_deref(), given(&self.until).as_deref())?;
        Ok(Question {
            agent: given(&self.agent),
            end_user: given(&self.end_user),
            session: given(&self.session),
            tool: given(&self.tool),
            reviewer: given(&self.reviewer),
            state: None,
            word: given(&self.q),
            since: since
                .map(|midnight| in_zone(midnight, &self.since_zone))
                .transpose()?,
            until: until
                .map(|midnight| in_zone(midnight, &self.until_zone))
                .transpose()?,
        })
    }

    /// Where the page begins, if it is not the first.
    pub(crate) fn before<T: std::str::FromStr>(&self) -> Result<Option<T>> {
        let before = given(&self.before).map(|before| before.parse());
        before
            .transpose()
            .map_err(|_| Fault::invalid("this link to a later page is cut short"))
    }

    pub(crate) fn for_agent(&self, agent: &str) -> Self {
        Self {
            agent: agent.to_owned(),
            ..self.clone()
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        given(&self.q).is_none() && !self.has_more()
    }

    fn has_more(&self) -> bool {
        let fields = [
            &self.end_user,
            &self.session,
            &self.tool,
            &self.agent,
            &self.reviewer,
            &self.state,
            &self.since,
            &self.until,
        ];
        fields.iter().any(|field| given(field).is_some())
    }

    /// The address of `path` with these filters, from `before` on.
    pub(crate) fn link(&self, path: &str, before: Option<String>) -> String {
        let fields = [
            ("q", &self.q),
            ("end_user", &self.end_user),
            ("session", &self.session),
            ("tool", &self.tool),
            ("agent", &self.agent),
            ("reviewer", &self.reviewer),
            ("state", &self.state),
            ("since", &self.since),
            ("since_zone", &self.since_zone),
            ("until", &self.until),
            ("until_zone", &self.until_zone),
        ];
        link(
            path,
            fields
                .map(|(name, text)| (name, given(text)))
                .into_iter()
                .chain([("before", before)]),
        )
    }

    pub(crate) fn form(
        &self,
        path: &str,
        hint: &str,
        states: &[&str],
        policy: Option<&Document>,
    ) -> Markup {
        html! {
            form.filters role="search" action=(path) {
                div.searching {
                    input type="search" name="q" value=(self.q) aria-label="Search" placeholder=(hint);
                    button.primary { "Search" }
                }
                details open[self.has_more()] {
                    summary { "Filters" }
                    div.grid {
                        label { "End user" input name="end_user" value=(self.end_user); }
                        label { "Agent" input name="agent" value=(self.agent) list="agents"; }
                        label { "Tool" input name="tool" value=(self.tool) list="tools"; }
                        label { "Reviewer" input name="reviewer" value=(self.reviewer); }
                        label { "Session" input name="session" value=(self.session); }
                        label { "State" select name="state" {
                            option value="" { "Any" }
                            @for state in states { option selected[*state == self.state] { (state) } }
                        } }
                        label { "First day" input type="date" name="since" value=(self.since); }
                        label { "Last day" input type="date" name="until" value=(self.until); }
                    }
                }
                input type="hidden" name="since_zone" value=(self.since_zone) data-zone-of="since";
                input type="hidden" name="until_zone" value=(self.until_zone) data-zone-of="until";
                datalist #tools { @for name in policy.iter().flat_map(|policy| policy.tools.keys()) { option value=(name) {} } option value=(MEMORY_TOOL) {} }
                datalist #agents { @for name in policy.iter().flat_map(|policy| policy.agents.keys()) { option value=(name) {} } }
            }
        }
    }
}

/// The instant at which it is the `midnight` of UTC in a zone that is `minutes` behind UTC.
fn in_zone(midnight: Timestamp, minutes: &str) -> Result<Timestamp> {
    let minutes = given(minutes)
        .map(|minutes| minutes.parse::<i16>())
        .transpose()
        .map_err(Fault::invalid)?;
    Ok(Timestamp::from_micros(
        midnight.as_micros() + i64::from(minutes.unwrap_or_default()) * 60_000_000,
    ))
}
