//! The accounts that the company's identity provider opens. A person has one, which gets its passkey by
//! an invitation at the first sign-in. Its rights follow the person's groups from sign-in to sign-in.

use serde::{Deserialize, Serialize};
use wardkey_evidence::Hash;
use wardkey_evidence::event::Actor;
use wardkey_ledger::{Transaction, View, Workspace};
use wardkey_policy::record::{CompanyIdentity, Notice};

use super::accounts::{sign_in, spend_challenge};
use super::invitations;
use crate::notices::announce;
use crate::{GateError, Key, PeopleOperations, Result, Rights, Secret, limits, record_keys};

const MAX_GROUPS: usize = 1_000;
/// For how long the use of a sign-in is remembered. Its code lapses sooner.
const SPENT_SECONDS: u32 = 15 * 60;

/// Somebody whom the provider has just vouched for.
pub struct Employee {
    /// The name for a new account. An account keeps its first name, so nobody counts as two reviewers.
    pub name: String,
    /// Who the person is to the provider.
    pub identity: CompanyIdentity,
    /// What the person's groups give them.
    pub rights: Rights,
    /// How long the sign-in lasts.
    pub sign_in_seconds: u32,
}

/// What came of a sign-in at the provider.
pub enum Arrival {
    /// The token of a sign-in.
    SignedIn(Secret),
    /// The token of an invitation, since the person has no account yet.
    Invited(Secret),
}

/// What is kept of a person for good.
#[derive(Serialize, Deserialize)]
struct Known {
    name: String,
    /// The id of the person's account, which may be revoked. Absent once an admin has let them back.
    key: Option<String>,
}

impl PeopleOperations<'_> {
    /// Signs an employee in to the default workspace, once for each `attempt`. Somebody whose account was
    /// revoked gets another only if an admin has invited their name since.
    pub async fn sign_in_employee(self, attempt: Hash, employee: Employee) -> Result<Arrival> {
        limits::name("name", &employee.name)?;
        limits::label("sub", &employee.identity.subject)?;
        limits::count("groups", employee.identity.groups.len(), MAX_GROUPS)?;
        let (ledger, workspace) = (&self.gate.ledger, Workspace::default());
        let record = record_of(&employee.identity);
        let read_record = record.clone();
        let read = ledger.read(&workspace, move |view| {
            match view.get::<Known>(&read_record)? {
                Some(Known {
                    name,
                    key: Some(id),
                }) if !view.has(&record_keys::key(&id))? => invitations::record_for(view, &name),
                _ => Ok(None),
            }
        });
        let readmission = read.await?;
        let write = ledger.write(&workspace, move |tx| {
            spend_challenge(tx, &attempt, SPENT_SECONDS)?;
            let Some(Known { name, key }) = tx.get(&record)? else {
                return invite(tx, employee);
            };
            if let Some(id) = key {
                if let Some(key) = tx.get(&record_keys::key(&id))? {
                    return renew(tx, key, employee);
                }
                match readmission {
                    Some(invitation) if tx.has(&invitation)? => tx.remove(invitation),
                    _ => return Err(GateError::Conflict(format!("the account of {name} was revoked; an admin lets it back by inviting that name"))),
                }
                tx.put(record, &Known { name: name.clone(), key: None })?;
            }
            invite(tx, Employee { name, ..employee })
        });
        write.await
    }

    /// Ends the sign-ins of an employee to whom the provider no longer gives a role.
    pub async fn suspend_employee(self, identity: &CompanyIdentity) -> Result<()> {
        let (record, workspace) = (record_of(identity), Workspace::default());
        let write = self.gate.ledger.write(&workspace, move |tx| {
            let Some(Known { key: Some(id), .. }) = tx.get(&record)? else {
                return Ok(());
            };
            match tx.get(&record_keys::key(&id))? {
                Some(key) => Key {
                    is_suspended: true,
                    ..key
                }
                .save(tx),
                None => Ok(()),
            }
        });
        write.await
    }
}

fn record_of(identity: &CompanyIdentity) -> String {
    record_keys::employee(&Hash::of_parts(&[
        Hash::of(&identity.issuer).as_bytes(),
        identity.subject.as_bytes(),
    ]))
}

fn invite(tx: &mut Transaction<'_>, employee: Employee) -> Result<Arrival> {
    require_free(tx, &employee.name)?;
    invitations::invite_employee(tx, employee).map(Arrival::Invited)
}

/// Gives an account the rights and the groups of this sign-in.
fn renew(tx: &mut Transaction<'_>, mut key: Key, employee: Employee) -> Result<Arrival> {
    let Rights { role, agents, .. } = employee.rights;
    if (role, &agents) != (key.role, &key.agents) {
        let change = Notice::KeyChanged {
            id: key.id.clone(),
            role,
            agents: agents.clone(),
        };
        announce(tx, change, Actor::server(), None)?;
    }
    (key.role, key.agents, key.identity) = (role, agents, Some(employee.identity));
    key.is_suspended = false;
    key.save(tx)?;
    sign_in(tx, &key, employee.sign_in_seconds).map(Arrival::SignedIn)
}

/// Makes a new account its person's only one. Of two invitations, the second is refused.
pub(super) fn bind(tx: &mut Transaction<'_>, key: &Key, identity: &CompanyIdentity) -> Result<()> {
    let record = record_of(identity);
    if tx
        .get::<Known>(&record)?
        .is_some_and(|known| known.key.is_some())
    {
        return Err(GateError::Conflict(
            "you have made an account already; sign in again".to_owned(),
        ));
    }
    require_free(tx, &key.name)?;
    tx.put(record_keys::employee_named(&key.name), &key.id)?;
    Ok(tx.put(
        record,
        &Known {
            name: key.name.clone(),
            key: Some(key.id.clone()),
        },
    )?)
}

fn require_free(view: &View<'_>, name: &str) -> Result<()> {
    match view.get::<String>(&record_keys::employee_named(name))? {
        Some(id) if view.has(&record_keys::key(&id))? => Err(GateError::Conflict(format!(
            "somebody else at the provider has the account {name}; an admin must revoke that first"
        ))),
        _ => Ok(()),
    }
}
