//! Wakes the tasks that wait for a record to change.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use tokio::sync::watch;
use wardkey_shares::{Holder, Pool, Share};

use crate::{LedgerError, Workspace, lock};

/// The most watches of one key.
const MAX_WATCHES: usize = 10_000;

pub(crate) type RecordName = (Workspace, String);

pub(crate) struct Watchers {
    senders: Mutex<HashMap<RecordName, watch::Sender<()>>>,
    places: Pool,
}

/// Sees each change of one record that is committed after the watch was made.
pub struct Watch {
    watchers: Arc<Watchers>,
    name: RecordName,
    receiver: watch::Receiver<()>,
    _place: Share,
}

impl Watchers {
    pub(crate) fn new() -> Arc<Self> {
        Arc::new(Self {
            senders: Mutex::default(),
            places: Pool::new(MAX_WATCHES),
        })
    }

    pub(crate) fn watch(
        self: &Arc<Self>,
        holder: &Holder,
        name: RecordName,
    ) -> Result<Watch, LedgerError> {
        let place = self.places.take(holder, 1).ok_or(LedgerError::Overloaded)?;
        let receiver = self.senders().entry(name.clone()).or_default().subscribe();
        Ok(Watch {
            watchers: Arc::clone(self),
            name,
            receiver,
            _place: place,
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
