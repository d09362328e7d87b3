//! The gate, the ways in which its operations reach the ledger, and what any caller may do.

pub(crate) mod actions;
pub(crate) mod authentication;
pub(crate) mod awaiting;
pub(crate) mod policy;

use std::sync::Arc;

use tokio::sync::watch;
use wardkey_evidence::PublicKey;
use wardkey_ledger::{
    Ledger, Prefetch, Priority, Requester, Snapshot, Tagger, Transaction, Wanted,
};
use wardkey_policy::Permission;

use crate::actions::call_readings::CallReadings;
use crate::actions::record::ActionRecord;
use crate::actions::summary::UnreadSummary;
use crate::controls::policies::PolicyCache;
use crate::controls::rollback;
use crate::identity::keys::KnownCallers;
use crate::{ActionId, Caller, GateError, Pending, Result, Summary, record_keys};

/// The gate over one ledger.
pub struct Gate {
    /// The ledger that holds all of the gate's state.
    pub ledger: Arc<Ledger>,
    /// The compiled policy of each workspace.
    pub policies: PolicyCache,
    pub(crate) callers: KnownCallers,
    pub(crate) readings: CallReadings,
    is_stopping: watch::Sender<bool>,
}

impl Gate {
    /// Puts a gate over `ledger`. Keep calling [`crate::ServerOperations::upkeep`] for as long as
    /// the gate serves.
    pub fn new(ledger: impl Into<Arc<Ledger>>) -> Self {
        let ledger: Arc<Ledger> = ledger.into();
        ledger.on_rollback(|tx, had| rollback::record(tx, Some(had)));
        Self {
            ledger,
            policies: PolicyCache::default(),
            callers: KnownCallers::default(),
            readings: CallReadings::default(),
            is_stopping: watch::Sender::default(),
        }
    }

    /// Ends every wait for a review or a result, now and from now on, since the server is about to
    /// stop.
    pub fn stop_waiting(&self) {
        self.is_stopping.send_replace(true);
    }

    /// Whether [`Self::stop_waiting`] has been called.
    pub fn is_stopping(&self) -> bool {
        *self.is_stopping.borrow()
    }

    /// Waits until [`Self::stop_waiting`] is called.
    pub async fn stopping(&self) {
        let _ = self
            .is_stopping
            .subscribe()
            .wait_for(|is_stopping| *is_stopping)
            .await;
    }

    /// Drops from memory the calls that no write has been traced through since this last ran. Call it
    /// every minute, on every node.
    pub fn forget_readings(&self) {
        self.readings.age();
    }

    /// The key that checks this ledger's evidence.
    pub fn public_key(&self) -> PublicKey {
        self.ledger.public_key()
    }

    /// Refuses a caller whose key has been revoked since it was authenticated.
    pub async fn confirm(&self, caller: &Caller) -> Result<()> {
        self.read(caller, Permission::ReadOwn, |_, _| Ok(())).await
    }

    /// The maker of keyed hashes for the caller's workspace.
    pub fn tagger(&self, caller: &Caller) -> Tagger {
        self.ledger.tagger(caller.workspace())
    }

    /// Queues a write on a caller's behalf. Every such write goes through here, which checks the
    /// caller's permission first, and checks inside the write that its key has not been revoked.
    pub(crate) fn queue<T: Send + 'static>(
        &self,
        caller: &Caller,
        permission: Permission,
        prefetch: Prefetch,
        job: impl FnOnce(&mut Transaction<'_>, &Caller) -> Result<T> + Send + 'static,
    ) -> Result<Pending<T>> {
        self.queue_as(caller.into(), caller, permission, prefetch, job)
    }

    /// Like [`Self::queue`], for a write that does not have its caller's usual priority.
    pub(crate) fn queue_as<T: Send + 'static>(
        &self,
        requester: Requester,
        caller: &Caller,
        permission: Permission,
        mut prefetch: Prefetch,
        job: impl FnOnce(&mut Transaction<'_>, &Caller) -> Result<T> + Send + 'static,
    ) -> Result<Pending<T>> {
        caller.require(permission)?;
        let job_caller = caller.clone();
        if self.ledger.is_shared() {
            prefetch = prefetch.with([record_keys::key(&caller.key().id)]);
        }
        Ok(self.ledger.queue(requester, prefetch, move |tx| {
            job_caller.confirm(tx)?;
            job(tx, &job_caller)
        })?)
    }

    /// Plans to fetch these records and the policy ahead of a write. Only a database across a
    /// network needs that, so the plan is empty for any other.
    pub(crate) fn prefetch<K: IntoIterator<Item = String>>(
        &self,
        keys: impl FnOnce() -> K,
    ) -> Prefetch {
        if !self.ledger.is_shared() {
            return Prefetch::default();
        }
        Prefetch::default().with(keys().into_iter().chain([record_keys::POLICY.to_owned()]))
    }

    /// Runs a write on a caller's behalf, and waits until it is committed.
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

    /// Waits for the writes that are queued, so that a read will see them. Evidence must stay
    /// readable when the queue is full or the disk is, so a failure here is passed over.
    pub async fn catch_up(&self, caller: &Caller) {
        let last = caller.requester(Priority::Last);
        let _ = self.ledger.write(last, |_| Ok::<_, GateError>(())).await;
    }

    /// Has the caller's queued writes committed now, and not put off to share a later commit.
    pub fn hasten(&self, caller: &Caller) {
        let _ = self
            .ledger
            .queue(caller, Prefetch::default(), |_| Ok::<_, GateError>(()));
    }

    /// Runs a read on a caller's behalf.
    pub async fn read<T: Send + 'static>(
        &self,
        caller: &Caller,
        permission: Permission,
        job: impl FnOnce(&Snapshot<'_>, &Caller) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.ledger
            .read(caller, on_behalf(caller, permission, job)?)
            .await
    }

    /// Runs a write to one action that the caller may see, after applying any deadline that has
    /// passed. Such a write finishes work that has begun, so it has the ledger's reserve.
    pub(crate) async fn update(
        &self,
        caller: &Caller,
        permission: Permission,
        id: ActionId,
        job: impl FnOnce(&mut Transaction<'_>, &Caller, &mut ActionRecord) -> Result<()>
        + Send
        + 'static,
    ) -> Result<Summary> {
        let write = self.queue_as(
            caller.requester(Priority::Reserved),
            caller,
            permission,
            self.prefetch_for(&id),
            move |tx, caller| {
                let mut record = ActionRecord::load_for(tx, caller, &id)?;
                record.apply_deadline(tx)?;
                job(tx, caller, &mut record)?;
                UnreadSummary::new(tx, record)
            },
        );
        write?.committed().await?.read()
    }

    /// The prefetch for a write that reads an action and reports its verdict's reason.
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

/// Wraps a read in the checks of the caller's permission and key. Every read on a caller's behalf
/// goes through here.
pub(crate) fn on_behalf<T, J: FnOnce(&Snapshot<'_>, &Caller) -> Result<T>>(
    caller: &Caller,
    permission: Permission,
    job: J,
) -> Result<impl FnOnce(&Snapshot<'_>) -> Result<T> + use<T, J>> {
    caller.require(permission)?;
    let job_caller = caller.clone();
    Ok(move |view: &Snapshot<'_>| {
        let halts = || {
            [None, Some(job_caller.name())]
                .map(record_keys::halt)
                .into_iter()
        };
        view.prefetch(|| {
            Wanted::records(halts().chain([
                record_keys::POLICY.to_owned(),
                record_keys::key(&job_caller.key().id),
            ]))
        })?;
        job_caller.confirm(view)?;
        job(view, &job_caller)
    })
}
