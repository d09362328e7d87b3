//! Values that are kept for a session. They are encrypted, expire, and are erased with any action
//! of their session.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use wardkey_evidence::{Hash, Timestamp};
use wardkey_ledger::{Index, Sealed, Transaction, View};

use crate::controls::ages::Ages;
use crate::{GateError, Result, record_keys};

/// The status under which a session's values are listed.
const STATUS: &str = "memo";

/// How long after a value was due, and not surely old, it is looked at again.
const RECHECK_DAYS: u32 = 1;

/// A value's record.
#[derive(Serialize, Deserialize)]
pub(crate) struct Stored {
    pub(crate) expires_at: Timestamp,
    pub(crate) value: Sealed,
    /// Present if the value is data, which no jump of the clock may cut short.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    kept: Option<Kept>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Kept {
    days: u32,
    session: Hash,
}

impl Stored {
    fn has_expired(&self, view: &View<'_>) -> Result<bool> {
        if view.now() < self.expires_at {
            return Ok(false);
        }
        let Some(Kept { days, .. }) = self.kept else {
            return Ok(true);
        };
        Ok(Ages::load(view)?.is_as_old_as(view, self.expires_at.minus_days(days), days))
    }

    fn save(
        &self,
        tx: &mut Transaction<'_>,
        name: String,
        session: &Hash,
        due: Timestamp,
    ) -> Result<()> {
        let index = Index {
            status: STATUS.into(),
            owner: format!("{session:.32}"),
            due: Some(due),
        };
        Ok(tx.put_indexed(name, self, index)?)
    }
}

/// Whether there is a value under `name` that has not expired.
pub(crate) fn has(view: &View<'_>, name: &str) -> Result<bool> {
    let stored = view.get::<Stored>(name)?;
    stored.map_or(Ok(false), |stored| Ok(!stored.has_expired(view)?))
}

/// Decrypts the value under `name`, unless it is missing or has expired.
pub(crate) fn get(view: &View<'_>, name: &str) -> Result<Option<String>> {
    match view.get::<Stored>(name)? {
        Some(stored) if !stored.has_expired(view)? => Ok(Some(view.unseal(name, &stored.value)?)),
        _ => Ok(None),
    }
}

/// Decrypts the value under `name` and parses it as JSON, unless it is missing or has expired.
pub(crate) fn get_json<T: DeserializeOwned>(view: &View<'_>, name: &str) -> Result<Option<T>> {
    get(view, name)?
        .map(|text| serde_json::from_str(&text).map_err(GateError::damaged))
        .transpose()
}

/// Stores a value for `session`, until it is surely `days` old.
pub(crate) fn put(
    tx: &mut Transaction<'_>,
    name: String,
    session: &Hash,
    days: u32,
    value: &str,
) -> Result<()> {
    let stored = Stored {
        expires_at: tx.now().plus_days(days),
        value: tx.seal(&name, value)?,
        kept: Some(Kept {
            days,
            session: *session,
        }),
    };
    stored.save(tx, name, session, stored.expires_at)
}

/// Stores a value for `session`, to expire at `expires_at` whatever the clock does.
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
        kept: None,
    };
    stored.save(tx, name, session, expires_at)
}

/// Removes a value that was found due, unless it has been renewed since or is not surely old.
pub(crate) fn expire(tx: &mut Transaction<'_>, name: &str) -> Result<()> {
    let Some(stored) = tx.get::<Stored>(name)? else {
        return Ok(());
    };
    if stored.has_expired(tx)? {
        tx.remove(name.to_owned());
    } else if let Some(Kept { session, .. }) = stored.kept {
        let due = stored.expires_at.max(tx.now().plus_days(RECHECK_DAYS));
        stored.save(tx, name.to_owned(), &session, due)?;
    }
    Ok(())
}

/// The keys of up to `limit` of a session's values.
pub(crate) fn list(view: &View<'_>, session: &Hash, limit: usize) -> Result<Vec<String>> {
    let end = format!("{}{}", record_keys::VALUES, char::MAX);
    Ok(view.list(&[STATUS], Some(&format!("{session:.32}")), &end, limit)?)
}

/// Removes up to `limit` of a session's values, and gives how many.
pub(crate) fn erase(tx: &mut Transaction<'_>, session: &Hash, limit: usize) -> Result<usize> {
    let names = list(tx, session, limit)?;
    let count = names.len();
    names.into_iter().for_each(|name| tx.erase_record(name));
    Ok(count)
}
