//! The door's own keys, which open nothing of the gate's.

use wardkey_evidence::json::Object;
use wardkey_evidence::{Hash, Json, Timestamp, object};
use wardkey_ledger::{Ledger, Prefetch, Transaction, View, Workspace};

use super::journal;
use crate::key::{ID_DIGITS, Key, PREFIX, live};
use crate::scope::Scope;
use crate::tally::Tally;
use crate::write_context::WriteContext;
use crate::{Error, Result, record_keys};

const MAX_LIVE_KEYS: usize = 10_000;
const MAX_LISTED_REVOKED: usize = 1_000;
/// A key's last use is noted at most this often, so that it costs a request no write.
const LAST_USE_SECONDS: u32 = 60;

/// What a request gives to create a key.
pub(crate) struct NewKey {
    pub(crate) name: String,
    pub(crate) description: String,
    pub(crate) scopes: Vec<Scope>,
    pub(crate) days: Option<u32>,
}

/// Finds the live key that has this secret, with its workspace, and notes the key's use.
pub(crate) async fn find(ledger: &Ledger, secret: &str) -> Result<Option<(Workspace, Key)>> {
    let parts = || {
        let (workspace, digits) = secret.strip_prefix(PREFIX)?.rsplit_once('_')?;
        Some((
            workspace.parse::<Workspace>().ok()?,
            format!("key_{}", digits.get(..ID_DIGITS)?),
        ))
    };
    let Some((workspace, id)) = parts() else {
        return Ok(None);
    };
    let (key, now) = ledger
        .read(&workspace, move |view| {
            live(view, &id).map(|key| (key, view.now()))
        })
        .await?;
    let Some(key) = key.filter(|key| key.hash == Hash::of(secret)) else {
        return Ok(None);
    };
    if key
        .last_used_at
        .is_none_or(|last| last.plus_seconds(LAST_USE_SECONDS) <= now)
    {
        let id = key.id.clone();
        let note_use = move |tx: &mut Transaction<'_>| match live(tx, &id)? {
            Some(key) => Key {
                last_used_at: Some(now),
                ..key
            }
            .save(tx),
            None => Ok(()),
        };
        let _ = ledger.queue(&workspace, Prefetch::default(), note_use);
    }
    Ok(Some((workspace, key)))
}

/// Creates a key. Returns it with its secret, which is not stored.
pub(crate) fn create(
    tx: &mut Transaction<'_>,
    context: &WriteContext,
    new_key: NewKey,
) -> Result<(Key, String)> {
    let NewKey {
        name,
        description,
        scopes,
        days,
    } = new_key;
    let expires_at = days.map(|days| tx.now().plus_days(days));
    issue(tx, context, (name, description, scopes), expires_at, None)
}

/// Revokes a key, and makes a new one with the same name, description, scopes and expiry.
pub(crate) fn rotate(
    tx: &mut Transaction<'_>,
    context: &WriteContext,
    id: &str,
) -> Result<(Key, String)> {
    let old = load(tx, id)?;
    if old.is_revoked || old.is_expired(tx.now()) {
        return Err(Error::conflict(
            "that key is revoked or expired; make a new one",
        ));
    }
    revoke(tx, context, id)?;
    issue(
        tx,
        context,
        (old.name, old.description, old.scopes),
        old.expires_at,
        Some(old.id),
    )
}

pub(crate) fn revoke(tx: &mut Transaction<'_>, context: &WriteContext, id: &str) -> Result<()> {
    let key = load(tx, id)?;
    if !key.is_revoked {
        Tally::update(tx, |tally| {
            tally.live_keys = tally.live_keys.saturating_sub(1)
        })?;
        journal::note(
            tx,
            context,
            "api_key.revoke",
            ("api_key", id),
            Object::default(),
        )?;
        Key {
            is_revoked: true,
            ..key
        }
        .save(tx)?;
    }
    Ok(())
}

/// Lists every key that is not revoked and the newest revoked keys, the newest first.
pub(crate) fn list(view: &View<'_>) -> Result<Json> {
    let mut records = view.list(
        &[record_keys::LIVE_KEY],
        None,
        record_keys::END,
        MAX_LIVE_KEYS,
    )?;
    records.extend(view.list(
        &[record_keys::REVOKED_KEY],
        None,
        record_keys::END,
        MAX_LISTED_REVOKED,
    )?);
    records.sort_by(|a, b| b.cmp(a));
    records
        .iter()
        .map(|record| Ok(view.get::<Key>(record)?.map(|key| key.to_json(view))))
        .collect()
}

fn load(view: &View<'_>, id: &str) -> Result<Key> {
    view.get(&record_keys::key(id))?.ok_or_else(|| {
        Error::not_found("this workspace has no such key; list them to see their ids")
    })
}

fn issue(
    tx: &mut Transaction<'_>,
    context: &WriteContext,
    (name, description, scopes): (String, String, Vec<Scope>),
    expires_at: Option<Timestamp>,
    rotated_from: Option<String>,
) -> Result<(Key, String)> {
    let tally = Tally::update(tx, |tally| tally.live_keys += 1)?;
    if tally.live_keys > MAX_LIVE_KEYS as u64 {
        return Err(Error::conflict(format_args!(
            "a workspace has at most {MAX_LIVE_KEYS} keys; revoke some"
        )));
    }
    let digits = format!(
        "{:013x}{:03x}",
        tx.now().as_micros() % (1 << 52),
        tally.journal_entries % (1 << 12)
    );
    let secret = format!(
        "{PREFIX}{}_{digits}{}",
        tx.workspace(),
        wardkey_ledger::random()?
    );
    let key = Key {
        id: format!("key_{digits}"),
        name,
        scopes,
        expires_at,
        description,
        hash: Hash::of(&secret),
        created_at: tx.now(),
        created_by: context.access.name().to_owned(),
        last_used_at: None,
        is_revoked: false,
        rotated_from,
    };
    key.save(tx)?;
    journal::note(
        tx,
        context,
        "api_key.create",
        ("api_key", &key.id),
        object! { "scopes": key.scopes() },
    )?;
    Ok((key, secret))
}
