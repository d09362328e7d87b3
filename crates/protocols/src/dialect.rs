//! The `Dialect` trait that each protocol implements, and helpers that the implementations share.

use std::collections::HashSet;

use serde_json::Value;
use wardkey_fields::{Fields, Parsed};
use wardkey_processors::Role;

use crate::error::Scanned;
use crate::kinds::Tool;
use crate::offer;
use crate::walk::Visit;
use crate::{
    Closing, End, Offer, Outside, Reply, SideTextScanner, ToolCall, UndeliveredCall, Unservable,
};

/// One protocol's wire format: where the texts and the tool calls are in its requests and replies,
/// and how to write them.
pub trait Dialect: Sync {
    /// Refuses a request that uses a feature whose content the gateway could not see or check.
    fn refuse_unseeable(&self, _request: &Fields) -> Result<(), Unservable> {
        Ok(())
    }

    /// Readies a request for the provider. Where `is_guarded`, that includes removing whatever
    /// would give the reply's text a second way out.
    fn prepare(&self, _request: &mut Fields, _is_guarded: bool) -> Parsed<()> {
        Ok(())
    }

    /// Shows `visit` each part of the conversation in order, and makes the edit that it returns.
    fn walk(&self, request: &mut Fields, visit: Visit<'_>) -> Parsed<()>;

    /// Adds a message at the end of the request's history, or of its system prompt where the
    /// protocol keeps that apart and `role` is the system's.
    fn append(&self, request: &mut Fields, role: Role, text: &str) -> Parsed<()>;

    /// Builds the history entries that hold the results of `calls`. If the protocol wants all of a
    /// turn's results in one entry, and `next` has the turn's other results, adds them to `next`
    /// instead.
    fn results(
        &self,
        calls: &[UndeliveredCall<'_>],
        next: Option<&mut Fields>,
    ) -> Parsed<Vec<Fields>>;

    /// Makes a reply's entries fit to be sent back with `request`.
    fn as_history(&self, turn: Vec<Fields>, _request: &Fields) -> Parsed<Vec<Fields>> {
        Ok(turn)
    }

    /// Returns `call` in a form whose result can be plain text.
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

    /// Whether `request` asks for a reply in JSON.
    fn wants_json(&self, request: &Fields) -> Parsed<bool>;

    /// A reply with nothing in it.
    fn blank(&self, model: &str) -> Fields;

    /// Passes to `sides` each text in a provider's frame that is neither the reply's own text nor a
    /// call for the client.
    fn scan_sides(
        &self,
        frame: &mut Fields,
        offer: &Offer,
        sides: &mut SideTextScanner<'_>,
    ) -> Scanned<()>;

    /// Reads the texts and the end of a reply that is not streamed, and notes in `outside` what its
    /// model read or did beyond the request.
    fn read_whole(
        &self,
        body: &Fields,
        offer: &Offer,
        outside: &mut Outside,
    ) -> Parsed<(Vec<String>, End)>;

    /// Writes `texts` and `closing` into a reply that is not streamed, in place of the texts and
    /// the calls that [`Self::read_whole`] found.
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

/// The arguments at `key`, as JSON text. Most providers send a string of JSON, and some send the
/// JSON itself.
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

/// The current time, in seconds since the Unix epoch.
pub fn unix_seconds() -> u64 {
    std::time::SystemTime::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .as_secs()
}

/// Takes the `hidden` tools out of a request's own `tools`. Removes the list if it ends up empty,
/// since providers refuse an empty one.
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
