use std::sync::Arc;

use wardkey_evidence::PublicKey;
use wardkey_ledger::{Ledger, Snapshot, Tagger, Transaction};
use wardkey_policy::Permission;

use crate::dossier::Dossier;
use crate::keys::KnownCallers;
use crate::policies::PolicyCache;
use crate::summary::Detail;
use crate::{ActionId, Caller, Pending, Result, Summary};

/// The gate over one ledger.
pub struct Gate {
    pub(crate) ledger: Arc<Ledger>,
    pub(crate) policies: PolicyCache,
    pub(crate) callers: KnownCallers,
}

impl Gate {
    /// Puts a gate over `ledger`. Keep calling [`Self::upkeep`] for as long as it serves.
    pub fn new(ledger: impl Into<Arc<Ledger>>) -> Self {
        Self { ledger: ledger.into(), policies: PolicyCache::default(), callers: KnownCallers::default() }
    }

    /// The key that checks this ledger's evidence.
    pub fn public_key(&self) -> &PublicKey {
        self.ledger.public_key()
    }

    /// Refuses a caller whose key has been revoked since it was authenticated.
    pub async fn confirm(&self, caller: &Caller) -> Result<()> {
        self.read(caller, Permission::ReadOwn, |_, _| Ok(())).await
    }

    pub(crate) fn tagger(&self, caller: &Caller) -> Tagger {
        self.ledger.tagger(caller.workspace())
    }

    /// Every write on a caller's behalf goes through here.
    pub(crate) fn queue<T: Send + 'static>(
        &self,
        caller: &Caller,
        permission: Permission,
        job: impl FnOnce(&mut Transaction<'_>, &Caller) -> Result<T> + Send + 'static,
    ) -> Result<Pending<T>> {
        caller.require(permission)?;
        let own = caller.clone();
        Ok(self.ledger.queue(caller.workspace(), move |tx| own.confirm(tx).and_then(|()| job(tx, &own)))?)
    }

    pub(crate) async fn write<T: Send + 'static>(
        &self,
        caller: &Caller,
        permission: Permission,
        job: impl FnOnce(&mut Transaction<'_>, &Caller) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.queue(caller, permission, job)?.committed().await
    }

    /// Waits for the writes that are queued, so that a read will see them. Evidence must stay readable
    /// when the queue is full or the disk is, so a failure here is passed over.
    pub async fn catch_up(&self, caller: &Caller) {
        let _ = self.write(caller, Permission::ReadOwn, |_, _| Ok(())).await;
    }

    /// Every read on a caller's behalf goes through here.
    pub(crate) async fn read<T: Send + 'static>(
        &self,
        caller: &Caller,
        permission: Permission,
        job: impl FnOnce(&Snapshot<'_>, &Caller) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        caller.require(permission)?;
        let own = caller.clone();
        self.ledger
            .read(caller.workspace(), move |view| own.confirm(view).and_then(|()| job(view, &own)))
            .await
    }

    /// A write to one action that the caller may see, with any passed deadline applied first.
    pub(crate) async fn update(
        &self,
        caller: &Caller,
        permission: Permission,
        id: ActionId,
        job: impl FnOnce(&mut Transaction<'_>, &Caller, &mut Dossier) -> Result<()> + Send + 'static,
    ) -> Result<Summary> {
        self.write(caller, permission, move |tx, caller| {
            let mut dossier = Dossier::load_for(tx, caller, &id)?;
            dossier.lapse(tx)?;
            job(tx, caller, &mut dossier)?;
            Summary::new(tx, dossier, Detail::Result)
        })
        .await
    }
}
