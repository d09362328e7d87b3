//! Messages that must reach somebody outside, at least once, through restarts.

use serde::{Deserialize, Serialize};
use wardkey_evidence::{Hash, Timestamp};
use wardkey_ledger::{Index, Sealed, Transaction};

use crate::{Result, limits, record_keys};

/// The status under which a session's messages are listed.
const STATUS: &str = "letter";
const MAX_MESSAGES: usize = 100_000;
const MAX_ATTEMPTS: u32 = 12;
/// The wait after the first attempt. Each later one is three times as long, up to a day.
const FIRST_WAIT_SECONDS: u32 = 5;
const MAX_WAIT_SECONDS: u32 = 24 * 60 * 60;

/// A message to send now.
#[derive(Debug)]
pub struct OutboxMessage {
    /// The message's id, which is the same in every attempt.
    pub id: String,
    /// The name by which whoever enqueued the message knows its destination.
    pub to: String,
    /// The text to send.
    pub body: String,
    /// The key of the record that waits for the next attempt. Absent: this attempt is the last.
    pub(crate) next: Option<String>,
}

impl OutboxMessage {
    /// Whether the message is lost if this attempt fails.
    pub fn is_last_attempt(&self) -> bool {
        self.next.is_none()
    }
}

/// A message as it waits in the outbox, with its body encrypted.
#[derive(Serialize, Deserialize)]
pub(crate) struct Stored {
    pub(crate) id: String,
    to: String,
    pub(crate) body: Sealed,
    attempts: u32,
    pub(crate) due: Timestamp,
    /// The session whose data the message holds, if it holds any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    session: Option<Hash>,
}

impl Stored {
    /// The key of the message's record.
    pub(crate) fn name(&self) -> String {
        record_keys::outbox_message(self.due, &self.id)
    }

    fn save(&self, tx: &mut Transaction<'_>) -> Result<()> {
        let Some(session) = self.session else {
            return Ok(tx.put(self.name(), self)?);
        };
        let index = Index {
            status: STATUS.into(),
            owner: format!("{session:.32}"),
            due: None,
        };
        Ok(tx.put_indexed(self.name(), self, index)?)
    }
}

/// Adds a message that is due at once, or refuses if the outbox is full. A message that holds a
/// `session`'s data is erased with that session.
pub fn enqueue(
    tx: &mut Transaction<'_>,
    id: String,
    to: String,
    body: &str,
    session: Option<Hash>,
) -> Result<()> {
    limits::count_up(
        tx,
        record_keys::OUTBOX_COUNT,
        MAX_MESSAGES,
        "webhooks waiting to be delivered",
    )?;
    let outbox_message = Stored {
        body: tx.seal(&id, body)?,
        id,
        to,
        attempts: 0,
        due: tx.now(),
        session,
    };
    outbox_message.save(tx)
}

/// Removes up to `limit` of a session's messages, and gives how many.
pub(crate) fn erase(tx: &mut Transaction<'_>, session: &Hash, limit: usize) -> Result<usize> {
    let end = format!("{}{}", record_keys::OUTBOX, char::MAX);
    let names = tx.list(&[STATUS], Some(&format!("{session:.32}")), &end, limit)?;
    for name in &names {
        if tx.has(name)? {
            tx.erase_record(name.clone());
            limits::count_down(tx, record_keys::OUTBOX_COUNT)?;
        }
    }
    Ok(names.len())
}

/// Takes the message under the key `name` for one attempt. Unless that attempt is the last, the
/// message is stored again for the next, so a crash while sending does not lose it.
pub(crate) fn take(tx: &mut Transaction<'_>, name: String) -> Result<Option<OutboxMessage>> {
    let Some(mut stored) = tx.get::<Stored>(&name)? else {
        return Ok(None);
    };
    tx.remove(name);
    let wait = FIRST_WAIT_SECONDS
        .saturating_mul(3u32.saturating_pow(stored.attempts))
        .min(MAX_WAIT_SECONDS);
    stored.attempts += 1;
    stored.due = tx.now().plus_seconds(wait);
    let next = (stored.attempts < MAX_ATTEMPTS).then(|| stored.name());
    match &next {
        Some(_) => stored.save(tx)?,
        None => limits::count_down(tx, record_keys::OUTBOX_COUNT)?,
    }
    Ok(Some(OutboxMessage {
        body: tx.unseal(&stored.id, &stored.body)?,
        id: stored.id,
        to: stored.to,
        next,
    }))
}
