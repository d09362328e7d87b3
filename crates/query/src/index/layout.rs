//! Migrates the index of formats 1 to 5. An index only follows the chain, so it is cleared and built
//! again.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::json;
use wardkey_ledger::{Snapshot, View};

use super::CURSOR;
use super::batch::Changes;
use crate::Result;

pub(super) const LAYOUT: &str = "index/layout";
/// Where that index had its rows, apart from those of alerts and policies, which still hold.
const FORMER_PREFIXES: [&str; 6] = [
    "index/term/",
    "index/run/",
    "index/runs/",
    "index/step/",
    "index/period/",
    "index/unsettled/",
];

/// The record whose presence says that the index has today's layout.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Layout {
    /// The last event that the former index had raised alerts for. None is raised or counted twice.
    pub(super) announced: u64,
}

impl Layout {
    pub(super) fn load(view: &View<'_>) -> Result<Option<Self>> {
        Ok(view.get(LAYOUT)?)
    }
}

/// Removes a page of the former index, which had `done` events. Once nothing is left of it, starts
/// the new one.
pub(super) fn clear_former(view: &Snapshot<'_>, done: u64) -> Result<Changes> {
    let mut rows = BTreeMap::new();
    for prefix in FORMER_PREFIXES {
        rows.extend(view.keys_under(prefix)?.into_iter().map(|key| (key, None)));
    }
    if rows.is_empty() {
        rows.insert(LAYOUT.to_owned(), Some(json!(Layout { announced: done })));
        rows.insert(CURSOR.to_owned(), Some(json!(0)));
    }
    Ok(Changes {
        rows,
        ..Changes::default()
    })
}
