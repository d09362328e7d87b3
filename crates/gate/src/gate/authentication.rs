//! Finds the holder of a key or a token, notes its use, and forgets one whose key is revoked.

use std::collections::HashMap;
use std::time::Instant;

use wardkey_evidence::event::Actor;
use wardkey_evidence::{Hash, Timestamp};
use wardkey_ledger::{Priority, Requester, Wanted, Workspace};
use wardkey_policy::Role;
use wardkey_policy::record::CompanyIdentity;

use crate::identity::caller::VerifiedUser;
use crate::identity::keys::{MAX_KEYS, enrol, id_of};
use crate::sessions::tags;
use crate::{Caller, Gate, GateError, Key, Result, Secret, limits, record_keys};

/// What a token of the company's provider stands for.
pub struct Token {
    /// The agent's name.
    pub agent: String,
    /// The client that the provider gave the token to.
    pub client: CompanyIdentity,
    /// A client has another key in each generation.
    pub generation: u32,
    /// The end user that the token names.
    pub end_user: Option<String>,
    /// Whether the token stays with a host, and out of its user's hands.
    pub is_with_host: bool,
}

impl Gate {
    /// Finds the holder of a key.
    pub async fn authenticate(&self, secret: &str) -> Result<Caller> {
        let secret = Secret::parse(secret).ok_or(GateError::Unauthenticated)?;
        let hash = secret.hash();
        let caller = self.find_caller(secret.workspace, hash).await?;
        caller.ok_or(GateError::Unauthenticated)
    }

    /// The caller for a token that has been checked. The agent gets a key for the token's client the first
    /// time, and revoking that keeps the client out.
    pub async fn authenticate_token(&self, token: Token) -> Result<Caller> {
        let Token {
            agent,
            client,
            generation,
            end_user,
            is_with_host,
        } = token;
        limits::label("end_user", &end_user)?;
        let workspace = Workspace::default();
        let tagger = self.ledger.tagger(&workspace);
        let hash = tagger.tag(
            "token key",
            &[
                &agent,
                &client.issuer,
                &client.subject,
                &generation.to_string(),
            ]
            .map(String::as_bytes),
        );
        let user = end_user.map(|name| VerifiedUser {
            tag: tags::user(&tagger, &name),
            name,
            issuer: client.issuer.clone(),
            is_with_host,
        });
        if let Some(caller) = self.find_caller(workspace.clone(), hash).await? {
            return Ok(caller.for_user(user));
        }
        limits::name("agent", &agent)?;
        let write = self
            .ledger
            .write(Requester::new(workspace.clone(), "unknown"), move |tx| {
                let marker = record_keys::operator(&id_of(&hash));
                if !tx.has(&marker)? {
                    tx.put(marker, &true)?;
                    enrol(tx, hash, agent, Role::Agent, Some(client), Actor::server())?;
                }
                Ok::<_, GateError>(())
            });
        write.await?;
        let caller = self.find_caller(workspace, hash).await?;
        let revoked = || {
            GateError::BadToken(
                "an admin has revoked its client; to admit it again, raise its agent's `generation` under [identity.agents]".to_owned(),
            )
        };
        Ok(caller.ok_or_else(revoked)?.for_user(user))
    }

    /// The holder of the key with this hash. This counts as a use of the key.
    async fn find_caller(&self, workspace: Workspace, hash: Hash) -> Result<Option<Caller>> {
        let cached = self.callers.lock().get(&hash).cloned();
        let caller = match cached {
            Some(caller) => caller,
            None => {
                // Whoever sends made-up keys uses up only this share.
                let stranger =
                    Requester::new(workspace.clone(), "unknown").with(Priority::Reserved);
                let read = self.ledger.read(stranger, move |view| {
                    let key = view.get::<Key>(&record_keys::key(&id_of(&hash)))?;
                    Ok::<_, GateError>(key.filter(|key| key.hash == hash && !key.has_expired(view)))
                });
                let Some(key) = read.await? else {
                    return Ok(None);
                };
                let mut known = self.callers.lock();
                if known.len() >= MAX_KEYS {
                    known.retain(|_, caller| caller.is_active());
                }
                known
                    .entry(hash)
                    .or_insert(Caller::new(workspace, key))
                    .clone()
            }
        };
        caller.replace_use(Some(Instant::now()));
        Ok(Some(caller))
    }

    /// Records when this process last saw each key in use. Call it from time to time.
    pub async fn record_uses(&self) -> Result<()> {
        let mut uses = HashMap::<_, Vec<_>>::new();
        for caller in self.callers.lock().values() {
            if let Some(at) = caller.replace_use(None) {
                uses.entry(caller.workspace().clone())
                    .or_default()
                    .push((caller.key().id.clone(), at));
            }
        }
        for (workspace, uses) in uses {
            let write = self.ledger.write(&workspace, move |tx| {
                tx.prefetch(|| {
                    Wanted::records(
                        uses.iter()
                            .flat_map(|(id, _)| [record_keys::key(id), record_keys::key_use(id)]),
                    )
                })?;
                for (id, at) in uses {
                    let ago = at.elapsed().as_micros().try_into().unwrap_or(i64::MAX);
                    let at = Timestamp::from_micros(tx.now().as_micros().saturating_sub(ago));
                    let key = tx.get::<Key>(&record_keys::key(&id))?;
                    let was_live = key.is_some_and(|key| key.expires_at.is_none_or(|end| at < end));
                    if was_live && tx.get(&record_keys::key_use(&id))? < Some(at) {
                        tx.put(record_keys::key_use(&id), &at)?;
                    }
                }
                Ok::<_, GateError>(())
            });
            write.await?;
        }
        Ok(())
    }

    /// Ends the requests of keys that have expired, or that another node has revoked. Call it from time to time.
    pub async fn notice_revocations(&self) -> Result<()> {
        let mut active = HashMap::<_, Vec<_>>::new();
        for caller in self
            .callers
            .lock()
            .values()
            .filter(|caller| caller.is_active())
            .filter(|caller| self.ledger.is_shared() || caller.key().expires_at.is_some())
        {
            active
                .entry(caller.workspace().clone())
                .or_default()
                .push(caller.clone());
        }
        for (workspace, callers) in active {
            let read = self.ledger.read(&workspace, move |view| {
                let records = callers
                    .iter()
                    .map(|caller| record_keys::key(&caller.key().id));
                view.prefetch(|| Wanted::records(records))?;
                let is_revoked = |caller: &Caller| {
                    matches!(caller.confirm(view), Err(GateError::Unauthenticated))
                };
                Ok::<_, GateError>(Vec::from_iter(callers.into_iter().filter(is_revoked)))
            });
            for caller in read.await? {
                self.forget_revoked(caller.key());
            }
        }
        Ok(())
    }

    /// Ends the requests of a key that is revoked, and forgets its holder.
    pub(crate) fn forget_revoked(&self, key: &Key) {
        if let Some(caller) = self.callers.lock().remove(&key.hash) {
            caller.mark_revoked();
        }
    }
}
