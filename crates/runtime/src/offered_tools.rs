//! The definitions of the tools that agents have offered, from which a policy can be drafted. They
//! are kept in memory only, and no verdict depends on them.

use std::collections::{BTreeMap, HashMap};
use std::sync::{PoisonError, RwLock};

use wardkey_ledger::Workspace;

const MAX_TOOLS_IN_A_WORKSPACE: usize = 2_000;
const MAX_BYTES_IN_A_WORKSPACE: usize = 4 << 20;
const MAX_BYTES: usize = 64 << 20;

/// Each workspace's definitions, as JSON.
#[derive(Default)]
pub struct OfferedTools(RwLock<HashMap<Workspace, Kept>>);

#[derive(Default)]
struct Kept {
    definitions: BTreeMap<String, String>,
    bytes: usize,
}

impl OfferedTools {
    /// Keeps what `definition` gives for the tool `name`, unless that tool has one already.
    pub fn note(&self, workspace: &Workspace, name: String, definition: impl FnOnce() -> String) {
        let is_known = self
            .0
            .read()
            .unwrap_or_else(PoisonError::into_inner)
            .get(workspace)
            .is_some_and(|kept| kept.is_full() || kept.definitions.contains_key(&name));
        if !is_known {
            self.replace(workspace, name, definition());
        }
    }

    /// Keeps `definition` for the tool `name`, if there is room.
    pub fn replace(&self, workspace: &Workspace, name: String, definition: String) {
        let mut all = self.0.write().unwrap_or_else(PoisonError::into_inner);
        let total: usize = all.values().map(|kept| kept.bytes).sum();
        let kept = all.entry(workspace.clone()).or_default();
        if let Some(old) = kept.definitions.remove(&name) {
            kept.bytes -= name.len() + old.len();
        }
        if !kept.is_full() && total < MAX_BYTES {
            kept.bytes += name.len() + definition.len();
            kept.definitions.insert(name, definition);
        }
    }

    /// The definitions of `workspace`, by name.
    pub fn of(&self, workspace: &Workspace) -> BTreeMap<String, String> {
        let all = self.0.read().unwrap_or_else(PoisonError::into_inner);
        all.get(workspace)
            .map(|kept| kept.definitions.clone())
            .unwrap_or_default()
    }
}

impl Kept {
    fn is_full(&self) -> bool {
        self.definitions.len() >= MAX_TOOLS_IN_A_WORKSPACE || self.bytes >= MAX_BYTES_IN_A_WORKSPACE
    }
}
