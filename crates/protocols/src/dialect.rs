//! What each protocol must tell: where the texts and the calls are in its requests and replies.

use std::collections::HashSet;

use serde_json::Value;
use wardkey_fields::{Fields, Parsed};
use wardkey_processors::Role;

use crate::error::Scanned;
use crate::kinds::Tool;
use crate::offer;
use crate::walk::Visit;
use crate::{Closing, End, Offer, Outside, Reply, Sides, ToolCall, Unmade, Unservable};

pub trait Dialect: Sync {
    /// Refuses a request for what the gateway could not see.
    fn refuse_unseeable(&self, _request: &Fields) -> Result<(), Unservable> {
        Ok(())
    }

    /// Readies a request for the provider. Where `is_guarded`, that includes removing whatever would give
    /// the reply's text a second way out.
    fn prepare(&self, _request: &mut Fields, _is_guarded: bool) -> Parsed<()> {
        Ok(())
    }

    /// Shows `visit` each part of the conversation in order, and makes the edit that it returns.
    fn walk(&self, request: &mut Fields, visit: Visit<'_>) -> Parsed<()>;

    /// Adds a message at the end.
    fn append(&self, request: &mut Fields, role: Role, text: &str) -> Parsed<()>;

    /// The entries of a history that hold the results of `calls`. Where the protocol wants a turn's results in one
    /// entry and `next` has its others, they are put into that.
    fn results(&self, calls: &[Unmade<'_>], next: Option<&mut Fields>) -> Parsed<Vec<Fields>>;

    /// Makes a reply's entries fit to be sent back with `request`.
    fn as_history(&self, turn: Vec<Fields>, _request: &Fields) -> Parsed<Vec<Fields>> {
        Ok(turn)
    }

    /// `call`, in a form whose result can be plain text.
    fn answerable(&self, call: ToolCall) -> ToolCall {
        call
    }

    /// The definition of a function, for a request's `tools`.
    fn function(&self, name: &str, description: &str, schema: Value) -> Fields;

    /// The `tool_choice` that asks for text alone.
    fn no_tool(&self) -> Value {
        "none".into()
    }

    /// The tools that a request offers, anywhere in it.
    fn offer(&self, request: &Fields) -> Parsed<Offer>;

    /// Takes the `hidden` tools out of each list of a request that allows it.
    fn hide(&self, request: &mut Fields, hidden: &HashSet<&str>) -> Parsed<()>;

    /// Whether it asks for a reply in JSON.
    fn wants_json(&self, request: &Fields) -> Parsed<bool>;

    /// A reply with nothing in it.
    fn blank(&self, model: &str) -> Fields;

    /// Shows `sides` the texts in a frame of the provider's that are neither the reply's own nor a client's call.
    fn scan_sides(&self, frame: &mut Fields, offer: &Offer, sides: &mut Sides<'_>) -> Scanned<()>;

    /// The texts of a reply that is not streamed, and its end.
    fn read_whole(
        &self,
        body: &Fields,
        offer: &Offer,
        outside: &mut Outside,
    ) -> Parsed<(Vec<String>, End)>;

    /// Puts other texts and calls in the places of those.
    fn write_whole(
        &self,
        body: &mut Fields,
        offer: &Offer,
        texts: Vec<String>,
        closing: Closing,
    ) -> Parsed<()>;

    /// What a reply that is not streamed adds to a history.
    fn entries(&self, body: &Fields) -> Parsed<Vec<Fields>>;

    /// A streamed reply, which starts from `blank` if the provider's never does.
    fn stream(&self, request: &Fields, offer: Offer, blank: Fields) -> Box<dyn Reply>;
}

/// Providers send arguments as a string of JSON, and some as the JSON itself.
pub(crate) fn arguments(holder: &Fields, key: &str) -> Parsed<String> {
    match holder.raw(key) {
        Some(json) if !json.starts_with('"') => Ok(json.to_owned()),
        _ => holder.text(key),
    }
}

/// Whether the format at `key` is anything but plain text.
pub(crate) fn is_json_format(holder: &Fields, key: &str) -> Parsed<bool> {
    Ok(!matches!(
        holder.or_empty::<Fields>(key)?.text("type")?.as_str(),
        "" | "text"
    ))
}

pub fn unix_seconds() -> u64 {
    std::time::SystemTime::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .as_secs()
}

/// Takes the `hidden` tools out of a request's own `tools`. Providers refuse an empty list.
pub(crate) fn hide_listed(
    request: &mut Fields,
    hidden: &HashSet<&str>,
    classify: impl Fn(&Fields) -> Parsed<(Tool, String)>,
) -> Parsed<()> {
    let tools = offer::without_hidden(request.or_empty("tools")?, hidden, classify)?;
    if tools.is_empty() {
        request.remove("tools")
    } else {
        request.set("tools", tools)
    }
    Ok(())
}
