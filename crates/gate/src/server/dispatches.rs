//! Finds the tool calls and model calls that were running in a process that has stopped.

use std::collections::HashSet;

use wardkey_ledger::{Transaction, View, Wanted, Workspace};

use crate::actions::record::ActionRecord;
use crate::actions::record::{DISPATCHED, record_dispatch_lost};
use crate::sessions::begun_calls::{self, BegunCall};
use crate::{Result, ServerOperations};

const ABANDONED_PER_WRITE: usize = 256;

/// One kind of call that the server makes.
#[derive(Clone, Copy)]
struct Kind {
    /// The status under which the running calls are listed.
    status: &'static str,
    /// The process that runs the call with this key.
    node_of: fn(&View<'_>, &str) -> Result<Option<u64>>,
    /// Records that no answer will come for the call with this key.
    record_lost: fn(&mut Transaction<'_>, &str) -> Result<()>,
}

const TOOL_CALLS: Kind = Kind {
    status: DISPATCHED,
    node_of: |view, key| Ok(ActionRecord::load(view, key)?.node()),
    record_lost: |tx, key| {
        record_dispatch_lost(tx, key, "the server stopped during the call".to_owned())
    },
};

const MODEL_CALLS: Kind = Kind {
    status: begun_calls::STATUS,
    node_of: |view, key| Ok(view.get::<BegunCall>(key)?.map(|call| call.node)),
    record_lost: BegunCall::record_lost,
};

impl ServerOperations<'_> {
    /// Records the calls that were running in a process that has stopped: a tool's as unknown, and a
    /// model's as failed. Call it before serving, and from time to time if there are other nodes.
    pub async fn abandon_dispatches(self) -> Result<()> {
        for workspace in self.gate.ledger.workspaces().await? {
            self.abandon(&workspace, TOOL_CALLS).await?;
            self.abandon(&workspace, MODEL_CALLS).await?;
        }
        Ok(())
    }

    async fn abandon(self, workspace: &Workspace, kind: Kind) -> Result<()> {
        let mut before = Some(char::MAX.to_string());
        while let Some(end) = before {
            let running = self
                .gate
                .ledger
                .read(workspace, move |view| running(view, kind, &end))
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
            let lost = Vec::from_iter(running.into_iter().filter(|(_, node)| gone.contains(node)));
            if !lost.is_empty() {
                let write = self.gate.ledger.write(workspace, move |tx| {
                    lost.iter()
                        .try_for_each(|(key, _)| (kind.record_lost)(tx, key))
                });
                write.await?;
            }
        }
        Ok(())
    }
}

/// A page of the calls that the server is running, each with its node.
fn running(view: &View<'_>, kind: Kind, before: &str) -> Result<Vec<(String, Option<u64>)>> {
    let keys = view.list(&[kind.status], None, before, ABANDONED_PER_WRITE)?;
    view.prefetch(|| Wanted::records(keys.clone()))?;
    keys.into_iter()
        .map(|key| (kind.node_of)(view, &key).map(|node| (key, node)))
        .collect()
}
