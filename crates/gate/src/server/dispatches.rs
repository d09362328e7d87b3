//! Finds the calls that were running in a process that has stopped.

use std::collections::HashSet;

use wardkey_ledger::{Transaction, View, Wanted};

use crate::actions::record::ActionRecord;
use crate::actions::record::{DISPATCHED, record_dispatch_lost};
use crate::{Result, ServerOperations, record_keys};

const ABANDONED_PER_WRITE: usize = 256;

impl ServerOperations<'_> {
    /// Marks as unknown the calls that were running in a process that has stopped. Call it before
    /// serving, and from time to time if there are other nodes.
    pub async fn abandon_dispatches(self) -> Result<()> {
        for workspace in self.gate.ledger.workspaces().await? {
            let mut before = Some(record_keys::action(char::MAX));
            while let Some(end) = before {
                let running = self
                    .gate
                    .ledger
                    .read(&workspace, move |view| running(view, &end))
                    .await?;
                before = running
                    .get(ABANDONED_PER_WRITE - 1)
                    .map(|(key, _)| key.clone());
                let nodes = HashSet::<u64>::from_iter(running.iter().filter_map(|(_, node)| *node));
                // A call that names no node counts as lost too.
                let mut gone = HashSet::from([None]);
                for node in nodes {
                    if !self.gate.ledger.is_serving(node).await? {
                        gone.insert(Some(node));
                    }
                }
                let lost =
                    Vec::from_iter(running.into_iter().filter(|(_, node)| gone.contains(node)));

                if !lost.is_empty() {
                    self.gate
                        .ledger
                        .write(&workspace, move |tx| abandon(tx, &lost))
                        .await?;
                }
            }
        }
        Ok(())
    }
}

/// Records that no result will come for these calls, each given by its action's key and its node.
fn abandon(tx: &mut Transaction<'_>, lost: &[(String, Option<u64>)]) -> Result<()> {
    for (key, _) in lost {
        record_dispatch_lost(tx, key, "the server stopped during the call".to_owned())?;
    }
    Ok(())
}

/// A page of the calls that the server is running, each with its node.
fn running(view: &View<'_>, before: &str) -> Result<Vec<(String, Option<u64>)>> {
    let keys = view.list(&[DISPATCHED], None, before, ABANDONED_PER_WRITE)?;
    view.prefetch(|| Wanted::records(keys.clone()))?;
    keys.into_iter()
        .map(|key| ActionRecord::load(view, &key).map(|record| (key, record.node())))
        .collect()
}
