//! The values behind placeholders: which of them a user may read again, and those that are kept
//! with a session.

use wardkey_processors::{Conversation, Vault};

use crate::Runtime;
use wardkey_gate::{Caller, GateError, SessionValue, Turn};

/// For how long a session keeps the value behind a placeholder.
const KEPT_DAYS: u32 = 30;

/// The placeholders of `conversation` for the values in `typed`, which are the user's messages as
/// they were written. A value that JSON would escape is left out, since the reply may be JSON.
pub fn typed_by_user<'a>(
    conversation: &Conversation,
    typed: impl IntoIterator<Item = &'a String>,
) -> Vault {
    let users_values = conversation
        .vault
        .typed_in(typed.into_iter().map(String::as_str));
    let plain = users_values
        .entries()
        .filter(|(_, value)| !value.contains(|c: char| c == '"' || c == '\\' || c.is_control()));
    plain
        .map(|(placeholder, value)| (placeholder.to_owned(), value.to_owned()))
        .collect()
}

impl Runtime {
    /// Keeps the values of `vault` with the session of `turn`, for a client that sends no history.
    pub async fn keep_placeholders(
        &self,
        caller: &Caller,
        turn: &Turn,
        vault: &Vault,
    ) -> Result<(), GateError> {
        let mut values = Vec::new();
        for (placeholder, value) in vault.entries() {
            values.push(SessionValue::new(
                key(turn.session(), placeholder),
                value.to_owned(),
            ));
        }
        self.gate
            .for_agents()
            .remember(caller, turn, KEPT_DAYS, values)?
            .committed()
            .await
    }

    /// The values that any of `sessions` has kept for `placeholders`. A later session's value wins.
    pub async fn kept_placeholders(
        &self,
        caller: &Caller,
        sessions: Vec<String>,
        placeholders: Vec<String>,
    ) -> Result<Vault, GateError> {
        let read = self.gate.for_agents().read_memory(caller, move |memory| {
            let mut entries = Vec::new();
            for session in &sessions {
                for placeholder in &placeholders {
                    if let Some(value) = memory.get(&key(session, placeholder))? {
                        entries.push((placeholder.clone(), value));
                    }
                }
            }
            Ok(Vault::from_iter(entries))
        });
        read.await
    }
}

fn key(session: &str, placeholder: &str) -> String {
    format!("placeholder/{placeholder}/{session}")
}
