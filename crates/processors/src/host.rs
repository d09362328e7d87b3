//! What a pipeline needs from the program that runs it.

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use wardkey_evidence::Hash;
use wardkey_policy::record::Trace;

/// Serves the processors of one request. An error is a sentence that the client may be shown.
#[async_trait]
pub trait Host: Send + Sync {
    /// Sends an event to the client.
    fn emit(&self, event: Event);

    /// Keeps what a processor did, for the evidence.
    fn trace(&self, trace: Trace);

    /// Keeps the reason for which a processor has blocked. It may quote a user's text.
    fn note_block(&self, _reason: &str) {}

    /// Returns a keyed hash of `value` that stays the same for this agent.
    fn pseudonym(&self, value: &str) -> Hash;

    /// Asks a model, and gives the text of its answer.
    async fn ask(&self, question: Question<'_>) -> Result<String, String>;

    /// Promises to deliver `body` to a processor's webhook, once for each `topic` of the session.
    async fn post(&self, processor: &str, topic: &str, body: String) -> Result<(), String>;

    /// Escalates the conversation to a person, and returns where they will find it.
    async fn escalate(&self, reason: &str, message: &str) -> Result<Value, String>;
}

/// What a judge is asked.
#[derive(Clone, Copy)]
pub struct Question<'a> {
    /// The model to ask. `None` means the model that is configured as the judge.
    pub model: Option<&'a str>,
    /// The judge's system prompt.
    pub instructions: &'a str,
    /// The message that the judge answers.
    pub text: &'a str,
    /// The JSON Schema of the answer.
    pub schema: &'a Value,
}

/// Data for the client's program, beside the reply.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    /// The type of the event.
    #[serde(rename = "type")]
    pub kind: String,
    /// The processor that emitted the event, if one did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub processor: Option<String>,
    /// The event's payload.
    #[serde(default)]
    pub data: Value,
}

/// The state of an agent's loop at one call of its model.
#[derive(Clone, Debug, Default)]
pub struct Step {
    /// The agent's name.
    pub agent: String,
    /// The agent's session.
    pub session: String,
    /// The number of this step within the turn, from 0.
    pub number: usize,
    /// What the run has cost before this step, in dollars.
    pub spent_usd: f64,
    /// The offered tools that the gate would deny, because other tools must return first.
    pub premature: Vec<String>,
}
