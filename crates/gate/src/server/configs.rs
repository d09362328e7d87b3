//! Records what the server runs with beside its policy.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use wardkey_evidence::Json;
use wardkey_evidence::event::Actor;
use wardkey_evidence::json::Object;
use wardkey_ledger::{Private, Workspace};
use wardkey_policy::record::Notice;

use crate::notices::announce;
use crate::{Result, ServerOperations, record_keys};

/// An event names at most this many changed entries. Its payload has them all.
const MAX_NAMED: usize = 64;

/// The record of the latest config.
#[derive(Serialize, Deserialize)]
struct Latest {
    version: u32,
    seq: u64,
}

impl ServerOperations<'_> {
    /// Records `sections` in the default workspace, unless they are the latest that it has. They must
    /// hold no secret. Gives their version, or `None` if the server has never had any.
    pub async fn record_config(self, sections: Object) -> Result<Option<u32>> {
        let private = Private::lasting(&sections)?;
        let workspace = Workspace::default();
        let write = self.gate.ledger.write(&workspace, move |tx| {
            let latest = tx.get::<Latest>(record_keys::CONFIG)?;
            let before = match &latest {
                Some(latest) => tx.private::<Object>(latest.seq)?,
                None => None,
            };
            let version = latest.map(|latest| latest.version);
            let mut changed = changed_entries(&before.unwrap_or_default(), &sections);
            if changed.is_empty() {
                return Ok(version);
            }
            changed.truncate(MAX_NAMED);
            let version = version.unwrap_or_default() + 1;
            let notice = Notice::ConfigApplied { version, changed };
            let (_, seq) = announce(tx, notice, Actor::server(), Some(private))?;
            tx.put(record_keys::CONFIG.to_owned(), &Latest { version, seq })?;
            Ok(Some(version))
        });
        write.await
    }
}

/// The name of each entry that differs, as `section.entry`. An empty section that has come or gone
/// is named alone.
fn changed_entries(before: &Object, after: &Object) -> Vec<String> {
    let empty = Object::default();
    let mut changed = Vec::new();
    for section in differing_keys(before, after) {
        let [before, after] = [before, after].map(|config| {
            config
                .get(section)
                .and_then(Json::as_object)
                .unwrap_or(&empty)
        });
        let entries = differing_keys(before, after);
        if entries.is_empty() {
            changed.push(section.to_owned());
        }
        changed.extend(
            entries
                .iter()
                .map(|entry| format!("{section}.{entry:.128}")),
        );
    }
    changed
}

fn differing_keys<'a>(before: &'a Object, after: &'a Object) -> BTreeSet<&'a str> {
    let keys = before.iter().chain(after.iter()).map(|(key, _)| key);
    keys.filter(|key| before.get(key).map(Json::canonical) != after.get(key).map(Json::canonical))
        .collect()
}
