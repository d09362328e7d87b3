//! Hands out the outbox's messages that are due, and removes those that were delivered.

use wardkey_ledger::Workspace;

use crate::controls::outbox::{Stored, take};
use crate::{GateError, OutboxMessage, Result, ServerOperations, limits, record_keys};

const MESSAGES_PER_ROUND: usize = 32;

impl ServerOperations<'_> {
    /// Takes some of the messages that are due. Each will be due again while it has attempts left,
    /// unless it is passed to [`Self::delivered`]. Only the leader takes any, so that no other node
    /// sends a message again while its receiver is slow to answer.
    pub async fn due_messages(self, workspace: &Workspace) -> Result<Vec<OutboxMessage>> {
        if !self.gate.ledger.is_leader() {
            return Ok(Vec::new());
        }
        let read = self.gate.ledger.read(workspace, |view| {
            let first = view.under::<Stored>(record_keys::OUTBOX, MESSAGES_PER_ROUND)?;
            Ok::<_, GateError>(Vec::from_iter(
                first
                    .iter()
                    .filter(|message| message.due <= view.now())
                    .map(Stored::name),
            ))
        });
        let due = read.await?;
        if due.is_empty() {
            return Ok(Vec::new());
        }
        self.gate
            .ledger
            .write(workspace, move |tx| {
                let mut messages = Vec::new();
                for name in due {
                    if let Some(message) = take(tx, name)? {
                        messages.push(message);
                    }
                }
                Ok(messages)
            })
            .await
    }

    /// Removes a message that was delivered from the outbox, so that it is not sent again.
    pub async fn delivered(
        self,
        workspace: &Workspace,
        outbox_message: OutboxMessage,
    ) -> Result<()> {
        let Some(name) = outbox_message.next else {
            return Ok(());
        };
        self.gate
            .ledger
            .write(workspace, move |tx| {
                if tx.has(&name)? {
                    tx.remove(name);
                    limits::count_down(tx, record_keys::OUTBOX_COUNT)?;
                }
                Ok(())
            })
            .await
    }
}
