//! What the frame of every page shows, and keeps current: the queues' counts and any halt.

use axum::Json;
use maud::{Markup, html};
use serde_json::{Value, json};
use wardkey_gate::{ActionId, Halt};
use wardkey_query::GateQueries;

use crate::fault::Result;
use crate::parts::text;
use crate::person::Person;

/// The server counts no further.
const MAX_COUNT: usize = 100;

pub(crate) struct Pulse {
    /// The actions and decisions that wait for a review.
    pub(crate) held: usize,
    pub(crate) unsettled: usize,
    pub(crate) changes: usize,
    /// Differs whenever the queues may have changed.
    pub(crate) version: String,
    awaited: Vec<ActionId>,
    halts: Vec<Halt>,
}

impl Pulse {
    pub(crate) async fn take(person: &Person) -> Result<Self> {
        let Person {
            caller, console, ..
        } = person;
        let queries = person.gate().queries();
        // A failure is ignored: reviews need no index, and the server's own updates of it report one.
        let _ = queries.refresh_index(caller).await;
        let counts = queries.inbox_counts(caller).await?;
        let changes = if person.sees_to_tools() {
            console.doors.mcp.changes(caller).await?.len()
        } else {
            0
        };
        Ok(Self {
            held: counts.held + console.doors.loopgrid.waiting(caller).await?,
            unsettled: counts.unsettled,
            changes,
            version: format!("{}/{}/{changes}", counts.events, counts.unsettled),
            awaited: counts.awaited,
            halts: person.gate().for_people().halts(caller).await?,
        })
    }

    /// How many things wait for a person in all.
    pub(crate) fn waiting(&self) -> usize {
        self.held + self.unsettled + self.changes
    }

    pub(crate) fn banner(&self) -> Markup {
        html! { @if let Some(first) = self.halts.first() {
            p.banner {
                strong { "Halted. " }
                @match &first.agent {
                    Some(agent) => { "Every call of " (text(agent)) @if self.halts.len() > 1 { " and " (self.halts.len() - 1) " more" } " is denied. " }
                    None => "Every call of every agent is denied. ",
                }
                a href="/overview#halts" { "See the halts" }
            }
        } }
    }
}

/// A count that the script keeps current, by its `name` in the answer of [`show`].
pub(crate) fn count(name: &str, count: usize) -> Markup {
    html! { span.count data-count=(name) hidden[count == 0] { (shown(count)) span.unseen { " waiting" } } }
}

fn shown(count: usize) -> String {
    if count < MAX_COUNT {
        count.to_string()
    } else {
        format!("{}+", MAX_COUNT - 1)
    }
}

pub(crate) async fn show(person: Person) -> Result<Json<Value>> {
    let pulse = Pulse::take(&person).await?;
    let counts = json!({
        "all": shown(pulse.waiting()),
        "held": shown(pulse.held),
        "unsettled": shown(pulse.unsettled),
        "changes": shown(pulse.changes),
    });
    Ok(Json(json!({
        "counts": counts,
        "awaited": pulse.awaited,
        "version": pulse.version,
        "banner": pulse.banner().into_string(),
    })))
}
