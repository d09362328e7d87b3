//! Keeps a model's thinking valid where the provider binds it to all that came before it.
//!
//! Anthropic refuses a thinking block whose system prompt, tools or earlier messages have changed.
//! So in such a conversation the gateway leaves the system prompt and the tools alone, and adds its
//! own messages at the end of the history. The client never gets those messages, so they are
//! stored, and put back before the reply that followed them. Some changes cannot be made that way,
//! such as dropping old turns. The thinking that such a change invalidates is given up, so that the
//! request still succeeds.

use std::borrow::Cow;
use std::collections::HashMap;

use axum::http::{HeaderMap, HeaderName, StatusCode};
use serde::{Deserialize, Serialize};
use wardkey_evidence::Hash;
use wardkey_fields::{Fields, fields};
use wardkey_gate::{AgentView, SessionValue};
use wardkey_protocols::Protocol;
use wardkey_runtime::{Refusal, add_beta};

use super::Request;
use crate::Result;

const BINDING_BETA: &[u8] = b"thinking-binding-controls-2026-08-01";
/// An error about unbound thinking has one of these words.
const MISMATCH_WORDS: [&str; 5] = ["prefix", "signature", "bound", "binding", "modified"];

/// What becomes of the thinking in a history.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Thinking {
    #[default]
    Kept,
    /// The provider is asked to drop the blocks that are unbound.
    DroppedIfUnbound,
    /// The gateway removes all thinking, for a provider that cannot be asked to drop blocks.
    Removed,
}

/// What one session's requests need so that the provider accepts their thinking.
#[derive(Default)]
pub(crate) struct Bindings {
    session: String,
    /// The messages that the gateway put before a reply, by that reply's [`reply_name`].
    additions: HashMap<Hash, Vec<Fields>>,
    thinking: Thinking,
    /// The session values that are yet to be stored.
    to_store: Vec<SessionValue>,
}

/// Whether `request` is a Messages request that enables or contains thinking, which the provider
/// may bind to the history.
pub(crate) fn is_bound(request: &Request) -> bool {
    let mode = || {
        request
            .body
            .or_empty::<Fields>("thinking")
            .unwrap_or_default()
            .text("type")
            .unwrap_or_default()
    };
    request.protocol == Protocol::Messages
        && (!matches!(mode().as_str(), "" | "disabled") || has_thinking(&request.body))
}

impl Bindings {
    /// Loads what `session` has stored for the thinking in `request`.
    pub(crate) fn recall(memory: &AgentView<'_>, session: &str, request: &Request) -> Result<Self> {
        let mut bindings = Self {
            session: session.to_owned(),
            ..Self::default()
        };
        if request.protocol == Protocol::Messages && has_thinking(&request.body) {
            let names = Vec::from_iter(request.history()?.iter().filter_map(reply_name));
            let kept = memory.get_all(&Vec::from_iter(
                names.iter().map(|name| bindings.key(*name)),
            ))?;
            bindings.additions = names
                .into_iter()
                .zip(kept)
                .filter_map(|(name, kept)| Some((name, kept?)))
                .collect();
            bindings.thinking = memory
                .get_json(&bindings.thinking_key())?
                .unwrap_or_default();
        }
        Ok(bindings)
    }

    /// Returns `body` and `headers` as the provider is to get them: with the gateway's earlier
    /// additions put back, and with thinking dropped if the session needs that.
    pub(crate) fn apply<'a>(
        &self,
        body: &'a Fields,
        headers: &'a HeaderMap,
    ) -> Result<(Cow<'a, Fields>, Cow<'a, HeaderMap>)> {
        let mut body = Cow::Borrowed(body);
        let mut headers = Cow::Borrowed(headers);
        if !self.additions.is_empty() || self.thinking == Thinking::Removed {
            let mut messages = Vec::new();
            for message in body.or_empty::<Vec<Fields>>("messages")? {
                if let Some(name) = reply_name(&message)
                    && let Some(additions) = self.additions.get(&name)
                {
                    messages.extend(additions.iter().cloned());
                }
                if self.thinking == Thinking::Removed {
                    messages.extend(without_thinking(message));
                } else {
                    messages.push(message);
                }
            }
            body.to_mut().set("messages", messages);
        }
        if self.thinking == Thinking::DroppedIfUnbound
            && let Some(thinking) = body
                .get::<Fields>("thinking")?
                .filter(|thinking| thinking.raw("type") != Some("\"disabled\""))
        {
            body.to_mut().set(
                "thinking",
                thinking.with(
                    "block_binding",
                    fields! { "prefix_mismatch_behavior": "drop_block" },
                ),
            );
            add_beta(
                headers.to_mut(),
                HeaderName::from_static("anthropic-beta"),
                BINDING_BETA,
            );
        }
        Ok((body, headers))
    }

    /// Gives up some thinking if that may resolve the provider's `refusal` of `body`. Returns
    /// whether to send the request again.
    pub(crate) fn loosen(&mut self, refusal: &Refusal, body: &Fields) -> bool {
        let thinking = body.or_empty::<Fields>("thinking").unwrap_or_default();
        let error = refusal.body.to_lowercase();
        let is_about_binding = error.contains("binding")
            || error.contains("thinking") && MISMATCH_WORDS.iter().any(|word| error.contains(word));
        // A client that sets `block_binding` itself gets the provider's refusal unchanged.
        if refusal.status != StatusCode::BAD_REQUEST
            || !is_about_binding
            || !has_thinking(body)
            || thinking.has("block_binding")
        {
            return false;
        }
        self.thinking = match self.thinking {
            Thinking::Kept if !thinking.is_blank() => Thinking::DroppedIfUnbound,
            Thinking::Kept | Thinking::DroppedIfUnbound => Thinking::Removed,
            Thinking::Removed => return false,
        };
        true
    }

    /// Notes that the provider accepted a request that ended in `additions`, and replied with
    /// `entries`.
    pub(crate) fn note(&mut self, additions: Vec<Fields>, entries: &[Fields]) {
        if self.thinking != Thinking::Kept {
            self.to_store.push(SessionValue::new(
                self.thinking_key(),
                serde_json::json!(self.thinking).to_string(),
            ));
        }
        if !additions.is_empty()
            && let Some(name) = entries.first().and_then(reply_name)
        {
            self.to_store.push(SessionValue::new(
                self.key(name),
                serde_json::to_string(&additions).unwrap_or_default(),
            ));
            self.additions.insert(name, additions);
        }
    }

    /// Takes the session values that are yet to be stored.
    pub(crate) fn take_values_to_store(&mut self) -> Vec<SessionValue> {
        std::mem::take(&mut self.to_store)
    }

    fn key(&self, reply: Hash) -> String {
        format!("added/{reply}/{}", self.session)
    }

    fn thinking_key(&self) -> String {
        format!("thinking/{}", self.session)
    }
}

fn has_thinking(body: &Fields) -> bool {
    body.raw("messages").is_some_and(|json| {
        json.contains("\"signature\"") || json.contains("\"redacted_thinking\"")
    })
}

fn is_thinking(block: &Fields) -> bool {
    matches!(
        block.raw("type"),
        Some("\"thinking\"" | "\"redacted_thinking\"")
    )
}

/// A hash that identifies a reply by the signature of its first thinking block.
fn reply_name(message: &Fields) -> Option<Hash> {
    message
        .raw("role")
        .filter(|role| *role == "\"assistant\"")?;
    let block = message
        .get::<Vec<Fields>>("content")
        .ok()??
        .into_iter()
        .find(is_thinking)?;
    let seal = block.text("signature").ok()? + &block.text("data").ok()?;
    (!seal.is_empty()).then(|| Hash::of(seal))
}

/// Removes the thinking from `message`. Returns `None` if no block is left, since the provider
/// refuses an empty message.
fn without_thinking(message: Fields) -> Option<Fields> {
    let Ok(Some(mut blocks)) = message.get::<Vec<Fields>>("content") else {
        return Some(message);
    };
    blocks.retain(|block| !is_thinking(block));
    (!blocks.is_empty()).then(|| message.with("content", blocks))
}
