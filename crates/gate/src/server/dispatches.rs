//! Finds the calls that were running in a process that has stopped.

use std::collections::HashSet;

use wardkey_ledger::{Transaction, View, Wanted};

use crate::actions::record::ActionRecord;
use crate::actions::record::{DISPATCHED, lose};
use crate::{Result, ServerOperations, record_keys};

const ABANDONED_PER_WRITE: usize = 256;

impl ServerOperations<'_> {
    /// Marks as unknown the calls that were running in a process that has stopped. Call it before serving, and from
    /// time to time if there are other nodes.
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
                let mut gone = HashSet::from([None]);
                for node in HashSet::<u64>::from_iter(running.iter().filter_map(|(_, node)| *node))
                {
                    gone.extend((!self.gate.ledger.is_serving(node).await?).then_some(Some(node)));
                }
                let lost =
                    Vec::from_iter(running.into_iter().filter(|(_, node)| gone.contains(node)));
                let abandon = |tx: &mut Transaction<'_>, key: &str| {
                    lose(tx, key, "the server stopped during the call".to_owned())
                };
                if !lost.is_empty() {
                    self.gate
                        .ledger
                        .write(&workspace, move |tx| {
                            lost.iter().try_for_each(|(key, _)| abandon(tx, key))
                        })
                        .await?;
                }
            }
        }
        Ok(())
    }
}

/// A page of the calls that the server is running, each with its node.
fn running(view: &View<'_>, before: &str) -> Result<Vec<(String, Option<u64>)>> {
    let keys = view.list(&[DISPATCHED], None, before, ABANDONED_PER_WRITE)?;
    view.prefetch(|| Wanted::records(keys.clone()))?;
    keys.into_iter()
        .map(|key| ActionRecord::load(view, &key).map(|record| (key, record.node())))
        .collect()
}
