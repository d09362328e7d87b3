//! People's accounts. An account is a key that no secret opens: an invitation makes it, and its
//! passkey signs in. So it has a name and a role, and is revoked, like any key.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use wardkey_evidence::event::Actor;
use wardkey_evidence::passkey::{Assertion, PasskeyError};
use wardkey_evidence::{Hash, Timestamp, json};
use wardkey_ledger::{Transaction, View, Workspace};
use wardkey_policy::record::{Enrolment, Notice};
use wardkey_policy::{Permission, Role};

use crate::identity::keys;
use crate::notices::announce;
use crate::sessions::values;
use crate::{
    Account, Caller, GateError, Key, PeopleOperations, Result, Secret, limits, record_keys,
};

const INVITATION_SECONDS: u32 = 7 * 24 * 60 * 60;
const CHALLENGE_SECONDS: u32 = 5 * 60;
const SIGN_IN_SECONDS: u32 = 12 * 60 * 60;
/// How many digits of the hash of a workspace's name start a handle. The name itself may be too
/// long for a passkey to hold.
const HANDLE_DIGITS: usize = 16;

/// An invitation that has not been used.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Invitation {
    /// The account's name. Absent: the invitation's holder chooses one.
    pub name: Option<String>,
    /// The role that the account will have.
    pub role: Role,
    /// The user handle by which the passkey will know the account.
    pub handle: String,
    /// A random value that the account's key has in place of the hash of a secret.
    seed: Hash,
    by: Actor,
}

impl Invitation {
    /// The challenge for which the account's passkey must be made.
    pub fn challenge(&self) -> Hash {
        Enrolment::challenge(&keys::id_of(&self.seed))
    }
}

/// A challenge that allows one sign-in. Nothing is stored until it is used, so a stranger can fill
/// no disk.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SignInChallenge {
    nonce: Hash,
    expires_at: Timestamp,
}

impl PeopleOperations<'_> {
    /// Makes the token of an invitation to the caller's workspace, which can be used once within a
    /// week.
    pub async fn invite(self, caller: &Caller, name: String, role: Role) -> Result<Secret> {
        limits::name("name", &name)?;
        if role == Role::Agent {
            return Err(GateError::Invalid(
                "an agent has a key, and no account; use `wardkey key create`".to_owned(),
            ));
        }
        self.gate
            .write(caller, Permission::Administer, move |tx, caller| {
                invite(tx, Some(name), role, caller.actor())
            })
            .await
    }

    /// Makes the token of an invitation for the first admin of the default workspace, who chooses
    /// their own name.
    pub async fn invite_operator(self) -> Result<Secret> {
        self.gate
            .ledger
            .write(&Workspace::default(), |tx| {
                invite(tx, None, Role::Admin, Actor::server())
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
            let Invitation { role, seed, by, .. } = invitation(tx, &token)?;
            tx.remove(value_key("invitation", &token.hash()));
            let mut key = keys::enrol(tx, seed, name, role, by)?;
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
            tx.put(record_keys::key(&key.id), &key)?;
            sign_in(tx, &key)
        });
        write.await
    }

    /// Starts a sign-in. Gives the value to hand back to [`Self::sign_in`], and the hash that a
    /// passkey must sign.
    pub async fn begin_sign_in(self) -> Result<(SignInChallenge, Hash)> {
        let now = self
            .gate
            .ledger
            .read(&Workspace::default(), |view| Ok::<_, GateError>(view.now()))
            .await?;
        let attempt = SignInChallenge {
            nonce: wardkey_ledger::random()?,
            expires_at: now.plus_seconds(CHALLENGE_SECONDS),
        };
        let challenge = self.challenge(&attempt);
        Ok((attempt, challenge))
    }

    /// Checks a passkey's assertion, and gives a token that stands for the account with this handle
    /// for twelve hours.
    pub async fn sign_in(
        self,
        handle: &str,
        attempt: SignInChallenge,
        assertion: &Assertion,
    ) -> Result<Secret> {
        let unknown = || {
            GateError::NotFound(
                "that passkey has no account here, or it was revoked; ask an admin for an invitation",
            )
        };
        let (digits, id) = handle.split_at_checked(HANDLE_DIGITS).ok_or_else(unknown)?;
        let workspace = self
            .gate
            .ledger
            .workspaces()
            .await?
            .into_iter()
            .find(|workspace| self::handle(workspace, "") == digits);
        let workspace = workspace.ok_or_else(unknown)?;
        let record = record_keys::key(id);
        let key = self
            .gate
            .ledger
            .read(&workspace, move |view| view.get::<Key>(&record))
            .await?
            .ok_or_else(unknown)?;
        key.account
            .as_ref()
            .ok_or_else(unknown)?
            .passkey
            .check(assertion, &self.challenge(&attempt))?;
        let write = self.gate.ledger.write(&workspace, move |tx| {
            let used_marker = value_key("knock", &attempt.nonce);
            if attempt.expires_at <= tx.now() || tx.has(&used_marker)? {
                return Err(PasskeyError::WrongChallenge.into());
            }
            store_value(tx, used_marker, CHALLENGE_SECONDS, &())?;
            sign_in(tx, &key)
        });
        write.await
    }

    /// The person for whom a token stands.
    pub async fn signed_in(self, token: &str) -> Result<Caller> {
        let token = Secret::parse(token).ok_or(GateError::Unauthenticated)?;
        let workspace = token.workspace().clone();
        let record = value_key("sign-in", &token.hash());
        let read = self.gate.ledger.read(&workspace, move |view| {
            match load_value::<String>(view, &record)? {
                Some(id) => Ok(view.get::<Key>(&record_keys::key(&id))?),
                None => Ok::<_, GateError>(None),
            }
        });
        let key = read.await?.ok_or(GateError::Unauthenticated)?;
        Ok(Caller::new(workspace, key))
    }

    /// Ends the sign-in that a token of the caller's stands for.
    pub async fn sign_out(self, caller: &Caller, token: &str) -> Result<()> {
        let record = value_key("sign-in", &Hash::of(token));
        self.gate
            .write(caller, Permission::ReadOwn, move |tx, _| {
                tx.remove(record);
                Ok(())
            })
            .await
    }

    /// The hash that a passkey signs to sign in. It is keyed, so that the server cannot be made to
    /// ask a passkey for an approval in its place.
    fn challenge(self, SignInChallenge { nonce, expires_at }: &SignInChallenge) -> Hash {
        self.gate.ledger.tagger(&Workspace::default()).tag(
            "knock",
            &[nonce.as_bytes(), &expires_at.as_micros().to_be_bytes()],
        )
    }
}

fn invite(tx: &mut Transaction<'_>, name: Option<String>, role: Role, by: Actor) -> Result<Secret> {
    let token = Secret::generate(tx.workspace().clone())?;
    let seed = wardkey_ledger::random()?;
    let invitation = Invitation {
        name,
        role,
        handle: handle(tx.workspace(), &keys::id_of(&seed)),
        seed,
        by,
    };
    store_value(
        tx,
        value_key("invitation", &token.hash()),
        INVITATION_SECONDS,
        &invitation,
    )?;
    Ok(token)
}

/// Loads the invitation that `token` stands for. An invitation ends when the key that made it is
/// revoked.
fn invitation(view: &View<'_>, token: &Secret) -> Result<Invitation> {
    let invitation: Invitation =
        load_value(view, &value_key("invitation", &token.hash()))?.ok_or_else(no_invitation)?;
    if let Some(id) = &invitation.by.key
        && !view.has(&record_keys::key(id))?
    {
        return Err(no_invitation());
    }
    Ok(invitation)
}

fn no_invitation() -> GateError {
    GateError::NotFound(
        "this invitation has been used or has expired, or its link is cut short; ask an admin for another",
    )
}

fn sign_in(tx: &mut Transaction<'_>, key: &Key) -> Result<Secret> {
    let token = Secret::generate(tx.workspace().clone())?;
    store_value(
        tx,
        value_key("sign-in", &token.hash()),
        SIGN_IN_SECONDS,
        &key.id,
    )?;
    Ok(token)
}

/// The user handle of the account whose key has this `id`: the start of its workspace's hash, and
/// then the id.
fn handle(workspace: &Workspace, id: &str) -> String {
    format!("{:.HANDLE_DIGITS$}{id}", Hash::of(workspace.as_str()))
}

/// The key of the record that holds an invitation, a sign-in or the mark of a used challenge.
fn value_key(kind: &str, hash: &Hash) -> String {
    record_keys::session_value(&Hash::of(format!("{kind}/{hash}")))
}

fn store_value(
    tx: &mut Transaction<'_>,
    record: String,
    seconds: u32,
    value: &impl Serialize,
) -> Result<()> {
    let until = tx.now().plus_seconds(seconds);
    let value = serde_json::to_string(value).map_err(GateError::damaged)?;
    values::put_until(tx, record, &Hash::ZERO, until, &value)
}

fn load_value<T: DeserializeOwned>(view: &View<'_>, record: &str) -> Result<Option<T>> {
    Ok(values::get(view, record)?
        .map(|value| json::decode(&value))
        .transpose()?)
}
