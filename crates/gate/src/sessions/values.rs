//! Values that are kept for a session. They are encrypted, expire, and are erased with any action
//! of their session.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use wardkey_evidence::{Hash, Timestamp};
use wardkey_ledger::{Index, Sealed, Transaction, View};

use crate::{GateError, Result, record_keys};

/// The status under which a session's values are listed.
const STATUS: &str = "memo";

const MAX_VALUES_IN_A_SESSION: usize = 1_000_000;

/// A value's record.
#[derive(Serialize, Deserialize)]
pub(crate) struct Stored {
    pub(crate) expires_at: Timestamp,
    pub(crate) value: Sealed,
}

/// Decrypts the value under `name`, unless it is missing or has expired.
pub(crate) fn get(view: &View<'_>, name: &str) -> Result<Option<String>> {
    let stored = view
        .get::<Stored>(name)?
        .filter(|stored| view.now() < stored.expires_at);
    Ok(stored
        .map(|stored| view.unseal(name, &stored.value))
        .transpose()?)
}

/// Decrypts the value under `name` and parses it as JSON, unless it is missing or has expired.
pub(crate) fn get_json<T: DeserializeOwned>(view: &View<'_>, name: &str) -> Result<Option<T>> {
    get(view, name)?
        .map(|text| serde_json::from_str(&text).map_err(GateError::damaged))
        .transpose()
}

/// Stores a value for `session`, to expire after `days`.
pub(crate) fn put(
    tx: &mut Transaction<'_>,
    name: String,
    session: &Hash,
    days: u32,
    value: &str,
) -> Result<()> {
    put_until(tx, name, session, tx.now().plus_days(days), value)
}

/// Stores a value for `session`, to expire at `expires_at`.
pub(crate) fn put_until(
    tx: &mut Transaction<'_>,
    name: String,
    session: &Hash,
    expires_at: Timestamp,
    value: &str,
) -> Result<()> {
    let stored = Stored {
        expires_at,
        value: tx.seal(&name, value)?,
    };
    let index = Index {
        status: STATUS.into(),
        owner: format!("{session:.32}"),
        due: Some(stored.expires_at),
    };
    Ok(tx.put_indexed(name, &stored, index)?)
}

/// Removes a value that was found due, unless it has been renewed since.
pub(crate) fn expire(tx: &mut Transaction<'_>, name: &str) -> Result<()> {
    if tx
        .get::<Stored>(name)?
        .is_some_and(|stored| stored.expires_at <= tx.now())
    {
        tx.remove(name.to_owned());
    }
    Ok(())
}

/// Removes all of a session's values.
pub(crate) fn erase(tx: &mut Transaction<'_>, session: &Hash) -> Result<()> {
    let owner = format!("{session:.32}");
    let end = format!("{}{}", record_keys::VALUES, char::MAX);
    for name in tx.list(&[STATUS], Some(&owner), &end, MAX_VALUES_IN_A_SESSION)? {
        tx.remove(name);
    }
    Ok(())
}
