//! Wakes the tasks that wait for a record to change.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

use crate::{LedgerError, Workspace, lock};

const MAX_WATCHES: usize = 10_000;

pub(crate) type RecordName = (Workspace, String);

pub(crate) struct Watchers {
    senders: Mutex<HashMap<RecordName, watch::Sender<()>>>,
    permits: Arc<Semaphore>,
}

/// Sees each change of one record that is committed after the watch was made.
pub struct Watch {
    watchers: Arc<Watchers>,
    name: RecordName,
    receiver: watch::Receiver<()>,
    _permit: OwnedSemaphorePermit,
}

impl Watchers {
    pub(crate) fn new() -> Arc<Self> {
        Arc::new(Self {
            senders: Mutex::default(),
            permits: Arc::new(Semaphore::new(MAX_WATCHES)),
        })
    }

    pub(crate) fn watch(self: &Arc<Self>, name: RecordName) -> Result<Watch, LedgerError> {
        let permit = Arc::clone(&self.permits)
            .try_acquire_owned()
            .map_err(|_| LedgerError::Overloaded)?;
        let receiver = self.senders().entry(name.clone()).or_default().subscribe();
        Ok(Watch {
            watchers: Arc::clone(self),
            name,
            receiver,
            _permit: permit,
        })
    }

    pub(crate) fn wake(&self, workspace: &Workspace, keys: Vec<String>) {
        let senders = self.senders();
        for sender in keys
            .into_iter()
            .filter_map(|key| senders.get(&(workspace.clone(), key)))
        {
            sender.send_replace(());
        }
    }

    /// The records that are being watched.
    pub(crate) fn names(&self) -> Vec<RecordName> {
        self.senders().keys().cloned().collect()
    }

    fn senders(&self) -> MutexGuard<'_, HashMap<RecordName, watch::Sender<()>>> {
        lock(&self.senders)
    }
}

impl Watch {
    /// Waits for the next change.
    pub async fn changed(&mut self) {
        // The sender lives as long as any watch of its record.
        let _ = self.receiver.changed().await;
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let mut senders = self.watchers.senders();
        // Let go of the receiver under the lock, so that the last of two racing drops sees zero.
        self.receiver = watch::channel(()).1;
        if senders
            .get(&self.name)
            .is_some_and(watch::Sender::is_closed)
        {
            senders.remove(&self.name);
        }
    }
}
