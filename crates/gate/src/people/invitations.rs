//! Invitations, each of which makes one account.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use wardkey_evidence::event::Actor;
use wardkey_evidence::{Hash, Timestamp};
use wardkey_ledger::{Transaction, View, Wanted, Workspace};
use wardkey_policy::record::{CompanyIdentity, Enrolment, Notice};
use wardkey_policy::{Permission, Role};

use super::accounts::{SIGN_IN_SECONDS, handle, load_value, sign_in, store_value, value_key};
use super::employees::{self, Employee};
use crate::identity::keys;
use crate::notices::announce;
use crate::sessions::values;
use crate::{
    Account, Caller, GateError, Key, PeopleOperations, Result, Rights, Secret, limits, record_keys,
};

const INVITATION_SECONDS: u32 = 7 * 24 * 60 * 60;
/// The provider's word is not relied on for longer than this.
const EMPLOYEE_INVITATION_SECONDS: u32 = 10 * 60;
/// How many invitations and sign-ins are looked through for a list.
const MAX_SEARCHED: usize = 100_000;

/// An invitation that has not been used.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Invitation {
    /// The account's name. Absent: the invitation's holder chooses one.
    pub name: Option<String>,
    /// The role that the account will have.
    pub role: Role,
    /// The only agents that the account will see. Absent: all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agents: Option<BTreeSet<String>>,
    /// The user handle by which the passkey will know the account.
    pub handle: String,
    /// A random value that the account's key has in place of the hash of a secret.
    seed: Hash,
    /// Who made the invitation.
    pub by: Actor,
    /// How many events the chain had then.
    #[serde(default)]
    made_after: u64,
    /// Present if the company's provider has vouched for the invitation's holder.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub identity: Option<CompanyIdentity>,
    /// How long the account's first sign-in lasts, if not as long as a passkey's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    sign_in_seconds: Option<u32>,
}

impl Invitation {
    /// The id by which an admin names the invitation. It opens nothing.
    pub fn id(&self) -> String {
        format!("inv_{:.20}", Hash::of(&self.handle))
    }

    /// An invitation ends when the key that made it no longer could, or any key of its name is revoked.
    fn stands(&self, view: &View<'_>) -> Result<bool> {
        if let Some(id) = &self.by.key
            && view.get::<Key>(&record_keys::key(id))?.is_none_or(|key| {
                key.has_expired(view) || key.is_suspended || !key.role.may(Permission::Administer)
            })
        {
            return Ok(false);
        }
        let Some(name) = &self.name else {
            return Ok(true);
        };
        let revoked = view.get::<u64>(&record_keys::revoked(name))?;
        Ok(revoked.is_none_or(|seq| seq <= self.made_after))
    }

    /// The challenge for which the account's passkey must be made.
    pub fn challenge(&self) -> Hash {
        Enrolment::challenge(&keys::id_of(&self.seed))
    }
}

impl PeopleOperations<'_> {
    /// Makes the token of an invitation to the caller's workspace, which can be used once within a
    /// week.
    pub async fn invite(
        self,
        caller: &Caller,
        name: String,
        rights: impl Into<Rights>,
    ) -> Result<Secret> {
        let rights = rights.into();
        limits::name("name", &name)?;
        rights.check()?;
        if !rights.role.is_for_people() || rights.expires_at.is_some() {
            return Err(GateError::Invalid("an agent or a deployer has a key, and only a key expires; use `wardkey key create`".to_owned()));
        }
        self.gate
            .write(caller, Permission::Administer, move |tx, caller| {
                invite(tx, Some(name), rights, caller.actor())
            })
            .await
    }

    /// Makes the token of an invitation for the first admin of the default workspace, who chooses
    /// their own name.
    pub async fn invite_operator(self) -> Result<Secret> {
        self.gate
            .ledger
            .write(&Workspace::default(), |tx| {
                invite(tx, None, Role::Admin.into(), Actor::server())
            })
            .await
    }

    /// Finds the unused invitation that `token` stands for.
    pub async fn invitation(self, token: &str) -> Result<Invitation> {
        let token = Secret::parse(token).ok_or_else(no_invitation)?;
        self.gate
            .ledger
            .read(&token.workspace().clone(), move |view| {
                invitation(view, &token)
            })
            .await
    }

    /// Uses an invitation up, and signs its holder in.
    pub async fn accept_invitation(
        self,
        token: &str,
        name: String,
        enrolment: Enrolment,
    ) -> Result<Secret> {
        let offered = self.invitation(token).await?;
        enrolment
            .passkey
            .check_creation(&enrolment.ceremony, &offered.challenge())?;
        let token = Secret::parse(token).ok_or_else(no_invitation)?;
        let name = offered.name.unwrap_or(name);
        limits::name("name", &name)?;
        let workspace = token.workspace().clone();
        let write = self.gate.ledger.write(&workspace, move |tx| {
            let Invitation {
                role,
                agents,
                seed,
                by,
                identity,
                sign_in_seconds,
                ..
            } = invitation(tx, &token)?;
            tx.remove(value_key("invitation", &token.hash()));
            let rights = Rights {
                agents,
                ..role.into()
            };
            let mut key = keys::enrol(tx, seed, name, rights, identity, by)?;
            if let Some(identity) = &key.identity {
                employees::bind(tx, &key, identity)?;
            }
            let passkey = enrolment.passkey.clone();
            let actor = Caller::new(tx.workspace().clone(), key.clone()).actor();
            let (_, seq) = announce(
                tx,
                Notice::PasskeyEnrolled(Box::new(enrolment)),
                actor,
                None,
            )?;
            key.account = Some(Account {
                passkey,
                enrolment: seq,
            });
            key.save(tx)?;
            sign_in(tx, &key, sign_in_seconds.unwrap_or(SIGN_IN_SECONDS))
        });
        write.await
    }

    /// The invitations that can still be used, each with its end, the oldest first.
    pub async fn invitations(self, caller: &Caller) -> Result<Vec<(Invitation, Timestamp)>> {
        let read = self
            .gate
            .read(caller, Permission::Audit, |view, _| open(view));
        let open = read.await?.into_iter();
        Ok(open.map(|(_, invitation, end)| (invitation, end)).collect())
    }

    /// Ends the invitation with this id, so that its link no longer works.
    pub async fn end_invitation(
        self,
        caller: &Caller,
        id: &str,
    ) -> Result<(Invitation, Timestamp)> {
        let unknown = || {
            GateError::NotFound(
                "there is no such open invitation; it may have been used, so see `wardkey key list`",
            )
        };
        let read = self
            .gate
            .read(caller, Permission::Administer, |view, _| open(view));
        let found = read
            .await?
            .into_iter()
            .find(|(_, invitation, _)| invitation.id() == id);
        let (record, invitation, end) = found.ok_or_else(unknown)?;
        let write = self
            .gate
            .write(caller, Permission::Administer, move |tx, _| {
                if !tx.has(&record)? {
                    return Err(unknown());
                }
                tx.remove(record);
                Ok((invitation, end))
            });
        write.await
    }
}

/// Each invitation that can still be used, with its record's key and its end, the oldest first.
fn open(view: &View<'_>) -> Result<Vec<(String, Invitation, Timestamp)>> {
    let records = values::list(view, &Hash::ZERO, MAX_SEARCHED)?;
    view.prefetch(|| Wanted::records(records.clone()))?;
    let mut open = Vec::new();
    for record in records {
        // Sign-ins are stored alike, and do not read as invitations.
        let value = values::get(view, &record)?.unwrap_or_default();
        if let Ok(invitation) = serde_json::from_str::<Invitation>(&value)
            && invitation.stands(view)?
            && let Some(stored) = view.get::<values::Stored>(&record)?
        {
            open.push((record, invitation, stored.expires_at));
        }
    }
    open.sort_by_key(|(.., end)| *end);
    Ok(open)
}

/// The record of an open invitation that an admin has made for `name`.
pub(super) fn record_for(view: &View<'_>, name: &str) -> Result<Option<String>> {
    let is_it = |invitation: &Invitation| {
        invitation.identity.is_none() && invitation.name.as_deref() == Some(name)
    };
    Ok(open(view)?
        .into_iter()
        .find(|(_, invitation, _)| is_it(invitation))
        .map(|(record, ..)| record))
}

pub(super) fn invite_employee(tx: &mut Transaction<'_>, employee: Employee) -> Result<Secret> {
    let invitation = Invitation {
        identity: Some(employee.identity),
        sign_in_seconds: Some(employee.sign_in_seconds),
        ..new_invitation(tx, Some(employee.name), employee.rights, Actor::server())?
    };
    store(
        tx,
        &invitation,
        EMPLOYEE_INVITATION_SECONDS.min(employee.sign_in_seconds),
    )
}

fn invite(
    tx: &mut Transaction<'_>,
    name: Option<String>,
    rights: Rights,
    by: Actor,
) -> Result<Secret> {
    let invitation = new_invitation(tx, name, rights, by)?;
    store(tx, &invitation, INVITATION_SECONDS)
}

fn new_invitation(
    view: &View<'_>,
    name: Option<String>,
    rights: Rights,
    by: Actor,
) -> Result<Invitation> {
    let seed = wardkey_ledger::random()?;
    Ok(Invitation {
        name,
        role: rights.role,
        agents: rights.agents,
        handle: handle(view.workspace(), &keys::id_of(&seed)),
        seed,
        by,
        made_after: view.size(),
        identity: None,
        sign_in_seconds: None,
    })
}

/// Stores an invitation for so many seconds, and gives its token.
fn store(tx: &mut Transaction<'_>, invitation: &Invitation, seconds: u32) -> Result<Secret> {
    let token = Secret::generate(tx.workspace().clone())?;
    store_value(
        tx,
        value_key("invitation", &token.hash()),
        seconds,
        invitation,
    )?;
    Ok(token)
}

/// Loads the invitation that `token` stands for.
fn invitation(view: &View<'_>, token: &Secret) -> Result<Invitation> {
    match load_value::<Invitation>(view, &value_key("invitation", &token.hash()))? {
        Some(invitation) if invitation.stands(view)? => Ok(invitation),
        _ => Err(no_invitation()),
    }
}

fn no_invitation() -> GateError {
    GateError::NotFound(
        "this invitation has been used, has expired or was ended, or its link is cut short; ask an admin for another",
    )
}
