//! How far the index has got, and the migration of the index of formats 1 to 5. An index only follows
//! the chain, so that one is cleared and built again.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::json;
use wardkey_ledger::{Snapshot, View};

use super::batch::Changes;
use crate::Result;

pub(super) const CURSOR: &str = "index/cursor";
/// Where that index had its rows, apart from those of alerts and policies, which still hold.
const FORMER_PREFIXES: [&str; 6] = [
    "index/term/",
    "index/run/",
    "index/runs/",
    "index/step/",
    "index/period/",
    "index/unsettled/",
];

/// An older node cannot read this record, and so leaves the index alone.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Cursor {
    /// The position of the last event that is indexed.
    pub(super) indexed: u64,
    /// The last event that the former index had raised alerts for. None is raised or counted twice.
    pub(super) announced: u64,
}

/// What is stored under [`CURSOR`].
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(untagged)]
pub(super) enum Stored {
    Current(Cursor),
    /// The position of the former index.
    Former(u64),
}

impl Stored {
    pub(super) fn load(view: &View<'_>) -> Result<Self> {
        Ok(view
            .get(CURSOR)?
            .unwrap_or(Self::Current(Cursor::default())))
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
        let cursor = Cursor {
            indexed: 0,
            announced: done,
        };
        rows.insert(CURSOR.to_owned(), Some(json!(cursor)));
    }
    Ok(Changes {
        rows,
        ..Changes::default()
    })
}
