//! Messages that must reach somebody outside, at least once, through restarts.

use serde::{Deserialize, Serialize};
use wardkey_evidence::Timestamp;
use wardkey_ledger::{Sealed, Transaction, Workspace};
use wardkey_policy::Permission;

use crate::{Caller, Gate, GateError, Result, Turn, limits, memory, names, tags};

const MAX_MESSAGES: usize = 100_000;
const MAX_ATTEMPTS: u32 = 12;
const MESSAGES_PER_ROUND: usize = 32;
/// The wait after the first attempt. Each later one is three times as long, up to a day.
const FIRST_WAIT_SECONDS: u32 = 5;
const MAX_WAIT_SECONDS: u32 = 24 * 60 * 60;
/// For how long the same letter is not taken again.
const DAYS_REMEMBERED: u32 = 30;

/// A message to send now.
#[derive(Debug)]
pub struct OutboxMessage {
    /// The same in every attempt.
    pub id: String,
    /// Whoever posted it knows the address by this name.
    pub to: String,
    /// What it says.
    pub body: String,
    /// Where its next attempt waits. Absent: this is the last.
    next: Option<String>,
}

impl OutboxMessage {
    /// Whether it is lost if this attempt fails.
    pub fn is_last_attempt(&self) -> bool {
        self.next.is_none()
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Stored {
    pub(crate) id: String,
    to: String,
    pub(crate) body: Sealed,
    attempts: u32,
    due: Timestamp,
}

impl Stored {
    fn name(&self) -> String {
        names::outbox_message(self.due, &self.id)
    }
}

impl Gate {
    /// Puts a letter in the outbox, unless the session has sent one to `to` about `topic` before.
    pub async fn post(
        &self,
        caller: &Caller,
        turn: &Turn,
        to: String,
        topic: &str,
        body: String,
    ) -> Result<()> {
        let tagger = self.tagger(caller);
        let session = tags::session(&tagger, caller, turn.session());
        let tag = tagger.tag(
            "letter",
            &[session.as_bytes(), to.as_bytes(), topic.as_bytes()],
        );
        self.write(caller, Permission::Act, move |tx, _| {
            if tx.has(&names::memo(&tag))? {
                return Ok(());
            }
            memory::put(tx, names::memo(&tag), &session, DAYS_REMEMBERED, "")?;
            enqueue(tx, format!("msg_{tag:.32}"), to, &body)
        })
        .await
    }

    /// Takes some of the letters that are due. Each will be due again, unless it is [`Self::delivered`]. One node
    /// takes them all, so that no other sends a letter again while its receiver is slow to answer.
    pub async fn due_messages(&self, workspace: &Workspace) -> Result<Vec<OutboxMessage>> {
        if !self.ledger.is_leader() {
            return Ok(Vec::new());
        }
        let read = self.ledger.read(workspace, |view| {
            let first = view.under::<Stored>(names::OUTBOX, MESSAGES_PER_ROUND)?;
            Ok::<_, GateError>(Vec::from_iter(
                first
                    .iter()
                    .filter(|it| it.due <= view.now())
                    .map(Stored::name),
            ))
        });
        let due = read.await?;
        if due.is_empty() {
            return Ok(Vec::new());
        }
        self.ledger
            .write(workspace, move |tx| {
                due.into_iter()
                    .filter_map(|name| take(tx, name).transpose())
                    .collect()
            })
            .await
    }

    /// Ends a letter's attempts.
    pub async fn delivered(
        &self,
        workspace: &Workspace,
        outbox_message: OutboxMessage,
    ) -> Result<()> {
        let Some(name) = outbox_message.next else {
            return Ok(());
        };
        self.ledger
            .write(workspace, move |tx| {
                if tx.has(&name)? {
                    tx.remove(name);
                    limits::count_down(tx, names::OUTBOX_COUNT)?;
                }
                Ok(())
            })
            .await
    }
}

pub(crate) fn enqueue(tx: &mut Transaction<'_>, id: String, to: String, body: &str) -> Result<()> {
    limits::count_up(
        tx,
        names::OUTBOX_COUNT,
        MAX_MESSAGES,
        "webhooks waiting to be delivered",
    )?;
    let outbox_message = Stored {
        body: tx.seal(&id, body)?,
        id,
        to,
        attempts: 0,
        due: tx.now(),
    };
    Ok(tx.put(outbox_message.name(), &outbox_message)?)
}

fn take(tx: &mut Transaction<'_>, name: String) -> Result<Option<OutboxMessage>> {
    let Some(mut stored) = tx.get::<Stored>(&name)? else {
        return Ok(None);
    };
    tx.remove(name);
    let wait = FIRST_WAIT_SECONDS
        .saturating_mul(3u32.saturating_pow(stored.attempts))
        .min(MAX_WAIT_SECONDS);
    (stored.attempts, stored.due) = (stored.attempts + 1, tx.now().plus_seconds(wait));
    let next = (stored.attempts < MAX_ATTEMPTS).then(|| stored.name());
    match &next {
        Some(next) => tx.put(next.clone(), &stored)?,
        None => limits::count_down(tx, names::OUTBOX_COUNT)?,
    }
    Ok(Some(OutboxMessage {
        body: tx.unseal(&stored.id, &stored.body)?,
        id: stored.id,
        to: stored.to,
        next,
    }))
}
