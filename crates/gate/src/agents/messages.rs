//! Puts a message in the outbox for a processor.

use wardkey_policy::Permission;

use crate::controls::outbox::enqueue;
use crate::sessions::{tags, values};
use crate::{AgentOperations, Caller, Result, Turn, record_keys};

/// For how many days a repeat of a message is ignored.
const DAYS_REMEMBERED: u32 = 30;

impl AgentOperations<'_> {
    /// Puts a message in the outbox, unless the session has sent one to `to` about `topic` before.
    pub async fn post(
        self,
        caller: &Caller,
        turn: &Turn,
        to: String,
        topic: &str,
        body: String,
    ) -> Result<()> {
        let tagger = self.gate.tagger(caller);
        let session = tags::session(&tagger, caller, turn.session());
        let tag = tagger.tag(
            "letter",
            &[session.as_bytes(), to.as_bytes(), topic.as_bytes()],
        );
        self.gate
            .write(caller, Permission::Act, move |tx, _| {
                if tx.has(&record_keys::session_value(&tag))? {
                    return Ok(());
                }
                values::put(
                    tx,
                    record_keys::session_value(&tag),
                    &session,
                    DAYS_REMEMBERED,
                    "",
                )?;
                enqueue(tx, format!("msg_{tag:.32}"), to, &body, Some(session))
            })
            .await
    }
}
