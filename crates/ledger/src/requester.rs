//! On whose behalf the ledger reads or writes.

use wardkey_shares::Holder;

use crate::Workspace;

/// Who asks for a read or a write, and in which workspace. Each key has its own share of the queues,
/// and its own turn.
#[derive(Clone, Debug)]
pub struct Requester {
    pub(crate) workspace: Workspace,
    pub(crate) holder: Holder,
    pub(crate) priority: Priority,
}

/// Which of its key's queues a write waits in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Priority {
    /// The write starts new work.
    Ordinary,
    /// The write stops or finishes work, as a halt or a result does. It has places that no ordinary
    /// write can take, and does not wait behind its key's ordinary ones. Reads have such places too.
    Reserved,
    /// The write runs only after all that the workspace had queued before it.
    Last,
}

impl Requester {
    /// The holder of the key with this id.
    pub fn new(workspace: Workspace, key: &str) -> Self {
        Self {
            holder: Holder::new(workspace.as_str(), key),
            workspace,
            priority: Priority::Ordinary,
        }
    }

    /// The same requester, with another priority.
    #[must_use]
    pub fn with(self, priority: Priority) -> Self {
        Self { priority, ..self }
    }

    /// Whose share the requester's work counts toward.
    pub fn holder(&self) -> &Holder {
        &self.holder
    }
}

/// The server itself.
impl From<&Workspace> for Requester {
    fn from(workspace: &Workspace) -> Self {
        Self::new(workspace.clone(), "")
    }
}
