//! People's accounts. An account is a key that no secret opens: an invitation makes it, and its
//! passkey signs in. So it has a name and a role, and is revoked, like any key.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use wardkey_evidence::passkey::{Assertion, PasskeyError};
use wardkey_evidence::{Hash, Timestamp, json};
use wardkey_ledger::{Transaction, View, Workspace};
use wardkey_policy::Permission;

use crate::sessions::values;
use crate::{Caller, GateError, Key, PeopleOperations, Result, Secret, record_keys};

const CHALLENGE_SECONDS: u32 = 5 * 60;
pub(super) const SIGN_IN_SECONDS: u32 = 12 * 60 * 60;
/// How many digits of the hash of a workspace's name start a handle. The name itself may be too
/// long for a passkey to hold.
const HANDLE_DIGITS: usize = 16;

/// A challenge that allows one sign-in. Nothing is stored until it is used, so a stranger can fill
/// no disk.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SignInChallenge {
    nonce: Hash,
    expires_at: Timestamp,
}

impl PeopleOperations<'_> {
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
        if key.identity.is_some() {
            return Err(GateError::Conflict(
                "this account is your company's; sign in there".to_owned(),
            ));
        }
        let write = self.gate.ledger.write(&workspace, move |tx| {
            if attempt.expires_at <= tx.now() {
                return Err(PasskeyError::WrongChallenge.into());
            }
            spend_challenge(tx, &attempt.nonce, CHALLENGE_SECONDS)?;
            sign_in(tx, &key, SIGN_IN_SECONDS)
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
        let key = read
            .await?
            .filter(|key| !key.is_suspended)
            .ok_or(GateError::Unauthenticated)?;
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

/// Refuses a sign-in whose `nonce` has been used within the last `seconds`.
pub(super) fn spend_challenge(tx: &mut Transaction<'_>, nonce: &Hash, seconds: u32) -> Result<()> {
    let marker = value_key("knock", nonce);
    if tx.has(&marker)? {
        return Err(PasskeyError::WrongChallenge.into());
    }
    store_value(tx, marker, seconds, &())
}

pub(super) fn sign_in(tx: &mut Transaction<'_>, key: &Key, seconds: u32) -> Result<Secret> {
    let token = Secret::generate(tx.workspace().clone())?;
    store_value(tx, value_key("sign-in", &token.hash()), seconds, &key.id)?;
    tx.put(record_keys::key_use(&key.id), &{ tx.now() })?;
    Ok(token)
}

/// The user handle of the account whose key has this `id`: the start of its workspace's hash, and
/// then the id.
pub(super) fn handle(workspace: &Workspace, id: &str) -> String {
    format!("{:.HANDLE_DIGITS$}{id}", Hash::of(workspace.as_str()))
}

/// The key of the record that holds an invitation, a sign-in or the mark of a used challenge.
pub(super) fn value_key(kind: &str, hash: &Hash) -> String {
    record_keys::session_value(&Hash::of(format!("{kind}/{hash}")))
}

pub(super) fn store_value(
    tx: &mut Transaction<'_>,
    record: String,
    seconds: u32,
    value: &impl Serialize,
) -> Result<()> {
    let until = tx.now().plus_seconds(seconds);
    let value = serde_json::to_string(value).map_err(GateError::damaged)?;
    values::put_until(tx, record, &Hash::ZERO, until, &value)
}

pub(super) fn load_value<T: DeserializeOwned>(view: &View<'_>, record: &str) -> Result<Option<T>> {
    Ok(values::get(view, record)?
        .map(|value| json::decode(&value))
        .transpose()?)
}
