//! The gate, the ways in which its operations reach the ledger, and what any caller may do.

pub(crate) mod actions;
pub(crate) mod authentication;
pub(crate) mod awaiting;
pub(crate) mod policy;

use std::sync::Arc;

use tokio::sync::watch;
use wardkey_evidence::PublicKey;
use wardkey_ledger::{Ledger, Prefetch, Snapshot, Tagger, Transaction, Wanted};
use wardkey_policy::Permission;

use crate::actions::record::ActionRecord;
use crate::actions::summary::Detail;
use crate::controls::policies::PolicyCache;
use crate::controls::rollback;
use crate::identity::keys::KnownCallers;
use crate::{ActionId, Caller, Pending, Result, Summary, record_keys};

/// The gate over one ledger.
pub struct Gate {
    pub ledger: Arc<Ledger>,
    pub policies: PolicyCache,
    pub(crate) callers: KnownCallers,
    is_stopping: watch::Sender<bool>,
}

impl Gate {
    /// Puts a gate over `ledger`. Keep calling [`Self::upkeep`] for as long as it serves.
    pub fn new(ledger: impl Into<Arc<Ledger>>) -> Self {
        let (ledger, (policies, callers, is_stopping)): (Arc<Ledger>, _) =
            (ledger.into(), Default::default());
        ledger.on_rollback(|tx, had| rollback::record(tx, Some(had)));
        Self {
            ledger,
            policies,
            callers,
            is_stopping,
        }
    }

    /// Ends every wait for a review or a result, now and from now on, since the server is about to stop.
    pub fn stop_waiting(&self) {
        self.is_stopping.send_replace(true);
    }

    /// Whether that has been called.
    pub fn is_stopping(&self) -> bool {
        *self.is_stopping.borrow()
    }

    /// Returns once it has.
    pub async fn stopping(&self) {
        let _ = self
            .is_stopping
            .subscribe()
            .wait_for(|is_stopping| *is_stopping)
            .await;
    }

    /// The key that checks this ledger's evidence.
    pub fn public_key(&self) -> PublicKey {
        self.ledger.public_key()
    }

    /// Refuses a caller whose key has been revoked since it was authenticated.
    pub async fn confirm(&self, caller: &Caller) -> Result<()> {
        self.read(caller, Permission::ReadOwn, |_, _| Ok(())).await
    }

    pub fn tagger(&self, caller: &Caller) -> Tagger {
        self.ledger.tagger(caller.workspace())
    }

    /// Every write on a caller's behalf goes through here.
    pub(crate) fn queue<T: Send + 'static>(
        &self,
        caller: &Caller,
        permission: Permission,
        prefetch: Prefetch,
        job: impl FnOnce(&mut Transaction<'_>, &Caller) -> Result<T> + Send + 'static,
    ) -> Result<Pending<T>> {
        caller.require(permission)?;
        let own = caller.clone();
        let prefetch = prefetch.with(
            self.ledger
                .is_shared()
                .then(|| record_keys::key(&caller.key().id)),
        );
        Ok(self.ledger.queue(caller.workspace(), prefetch, move |tx| {
            own.confirm(tx).and_then(|()| job(tx, &own))
        })?)
    }

    /// A forecast that a write will read these records and the policy. Only a database across a network needs one.
    pub(crate) fn prefetch<K: IntoIterator<Item = String>>(
        &self,
        keys: impl FnOnce() -> K,
    ) -> Prefetch {
        let keys = self
            .ledger
            .is_shared()
            .then(|| keys().into_iter().chain([record_keys::POLICY.to_owned()]));
        Prefetch::default().with(keys.into_iter().flatten())
    }

    pub(crate) async fn write<T: Send + 'static>(
        &self,
        caller: &Caller,
        permission: Permission,
        job: impl FnOnce(&mut Transaction<'_>, &Caller) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.queue(caller, permission, Prefetch::default(), job)?
            .committed()
            .await
    }

    /// Waits for the writes that are queued, so that a read will see them. Evidence must stay readable
    /// when the queue is full or the disk is, so a failure here is passed over.
    pub async fn catch_up(&self, caller: &Caller) {
        let _ = self.write(caller, Permission::ReadOwn, |_, _| Ok(())).await;
    }

    /// A read on a caller's behalf.
    pub async fn read<T: Send + 'static>(
        &self,
        caller: &Caller,
        permission: Permission,
        job: impl FnOnce(&Snapshot<'_>, &Caller) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.ledger
            .read(caller.workspace(), on_behalf(caller, permission, job)?)
            .await
    }

    /// A write to one action that the caller may see, with any passed deadline applied first.
    pub(crate) async fn update(
        &self,
        caller: &Caller,
        permission: Permission,
        id: ActionId,
        job: impl FnOnce(&mut Transaction<'_>, &Caller, &mut ActionRecord) -> Result<()>
        + Send
        + 'static,
    ) -> Result<Summary> {
        let write = self.queue(
            caller,
            permission,
            self.prefetch_for(&id),
            move |tx, caller| {
                let mut record = ActionRecord::load_for(tx, caller, &id)?;
                record.apply_deadline(tx)?;
                job(tx, caller, &mut record)?;
                Summary::new(tx, record, Detail::Result)
            },
        );
        write?.committed().await
    }

    /// For a write that reads an action, and tells its verdict's reason.
    pub(crate) fn prefetch_for(&self, id: &ActionId) -> Prefetch {
        let key = record_keys::action(id);
        self.prefetch(|| [key.clone()]).then(move |view| {
            let verdict = view.get::<ActionRecord>(&key).ok()??.events().verdict;
            Some(Wanted {
                entries: vec![verdict],
                ..Wanted::default()
            })
        })
    }
}

/// Every read on a caller's behalf goes through here.
pub(crate) fn on_behalf<T, J: FnOnce(&Snapshot<'_>, &Caller) -> Result<T>>(
    caller: &Caller,
    permission: Permission,
    job: J,
) -> Result<impl FnOnce(&Snapshot<'_>) -> Result<T> + use<T, J>> {
    caller.require(permission)?;
    let own = caller.clone();
    Ok(move |view: &Snapshot<'_>| {
        let halts = || [None, Some(own.name())].map(record_keys::halt).into_iter();
        view.prefetch(|| {
            Wanted::records(halts().chain([
                record_keys::POLICY.to_owned(),
                record_keys::key(&own.key().id),
            ]))
        })?;
        own.confirm(view).and_then(|()| job(view, &own))
    })
}
