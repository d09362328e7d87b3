//! The history behind the Responses API's references.
//!
//! The provider has what the model said, not what the client got: it still has the text that was
//! redacted and the calls that were denied, and lacks the text that we wrote. So a reference is always
//! replaced by what was delivered under it.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use wardkey_gate::{Caller, Gate, Memo, Memory};
use wardkey_wire::{Fields, fields};

use crate::protocol::{INVENTED_PREFIX, Input};
use crate::{Failure, MAX_BODY_BYTES, Result};

const MAX_CHAIN: usize = 2_000;

/// An item that was delivered, or a response. A response has what it was asked and what it gave.
#[derive(Serialize, Deserialize)]
struct Kept {
    session: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    previous: Option<String>,
    items: Vec<Fields>,
}

/// What a request referred to.
#[derive(Default)]
pub(crate) struct History {
    /// The session in which the latest of that was delivered.
    pub(crate) session: Option<String>,
    /// What to keep of the request, unless its client wants nothing stored.
    own: Option<Asked>,
    /// The ids that it referred to, and the request with those replaced.
    expanded: Option<(HashSet<String>, Asked)>,
}

/// A request's `previous_response_id` and `input`.
type Asked = (Option<String>, Vec<Fields>);

impl History {
    /// Replaces the references in `body`.
    pub(crate) async fn expand(
        gate: &Gate,
        caller: &Caller,
        body: &mut Fields,
        allows_unseen: bool,
    ) -> Result<Self> {
        let previous = body.get::<String>("previous_response_id")?;
        let items = match body.get::<String>("input") {
            Ok(plain) => Vec::from_iter(plain.map(|text| fields! { "role": "user", "content": text })),
            Err(_) => body.or_empty("input")?,
        };
        let is_stored = body.get("store")?.unwrap_or(true);
        let mut history =
            Self { own: is_stored.then(|| (previous.clone(), items.clone())), ..Self::default() };
        if previous.is_none() && !items.iter().any(|item| reference(item).is_some() || is_invented(item)) {
            return Ok(history);
        }
        let read = gate.recall(caller, move |memory| {
            let mut expansion =
                Expansion { memory, allows_unseen, session: None, ids: HashSet::new(), bytes: 0 };
            Ok(expansion.run(previous, items).map(|asked| (asked, expansion.session, expansion.ids)))
        });
        let ((unseen, items), session, ids) = read.await??;
        history.session = session;
        body.remove("previous_response_id");
        body.overlay(fields! { "previous_response_id": &unseen, "input": &items });
        history.expanded = Some((ids, (unseen, items)));
        Ok(history)
    }

    /// What lets a later request refer to `response`.
    pub(crate) fn memos(&self, session: &str, response: &Fields) -> Vec<Memo> {
        let Some(own) = &self.own else { return Vec::new() };
        let (output, id) = (response.or_empty::<Vec<Fields>>("output").unwrap_or_default(), |of: &Fields| {
            of.get::<String>("id").ok().flatten()
        });
        // Where a provider uses an id again, a reference to its earlier use would lead to this one.
        let is_reused = |ids: &HashSet<String>| {
            output.iter().chain([response]).filter_map(id).any(|id| ids.contains(&id))
        };
        let (previous, mut items) =
            self.expanded.as_ref().filter(|(ids, _)| is_reused(ids)).map_or(own, |(_, asked)| asked).clone();
        let memo = |id: &str, previous, items| {
            let kept = Kept { session: session.to_owned(), previous, items };
            Memo { key: key(id), value: serde_json::to_string(&kept).ok() }
        };
        let mut memos =
            Vec::from_iter(output.iter().filter_map(|item| Some(memo(&id(item)?, None, vec![item.clone()]))));
        items.extend(output);
        memos.extend(id(response).map(|id| memo(&id, previous, items)));
        memos
    }
}

struct Expansion<'a> {
    memory: &'a Memory<'a>,
    allows_unseen: bool,
    session: Option<String>,
    ids: HashSet<String>,
    bytes: usize,
}

impl Expansion<'_> {
    /// The oldest response that is not known, if that is allowed, and every item since.
    fn run(&mut self, mut previous: Option<String>, own: Vec<Fields>) -> Result<Asked> {
        let mut turns = vec![own];
        while let Some(kept) = previous.as_deref().map(|id| self.recall(id)).transpose()?.flatten() {
            if turns.len() > MAX_CHAIN {
                return Err(Failure::invalid(format_args!(
                    "a chain has at most {MAX_CHAIN} responses; start a new one"
                )));
            }
            previous = kept.previous;
            turns.push(kept.items);
        }
        let mut input = Input::default();
        for item in turns.into_iter().rev().flatten() {
            let kept = reference(&item).map(|id| self.recall(&id)).transpose()?.flatten();
            let item = kept.and_then(|mut kept| kept.items.pop()).unwrap_or(item);
            if is_invented(&item) {
                // It may stand where a call was.
                input.skip();
                input.push(fields! { "role": "assistant", "content": spoken(&item)? });
            } else {
                input.push(item);
            }
        }
        Ok((previous, input.items))
    }

    fn recall(&mut self, id: &str) -> Result<Option<Kept>> {
        let json = self.memory.get(&key(id))?.unwrap_or_default();
        self.ids.insert(id.to_owned());
        self.bytes += json.len();
        if self.bytes > MAX_BODY_BYTES {
            return Err(Failure::invalid("the history is over 32 MiB; start a new conversation"));
        }
        let kept = serde_json::from_str::<Kept>(&json).ok();
        if kept.is_none() && !self.allows_unseen {
            return Err(Failure::refused(
                "unseen_history",
                format_args!(
                    "the gateway does not have `{id:.100}`, so it cannot check what the model would read; start a new \
                     conversation, or send the history itself with `store: false`"
                ),
            ));
        }
        self.session = kept.as_ref().map(|kept| kept.session.clone()).or(self.session.take());
        Ok(kept)
    }
}

fn key(id: &str) -> String {
    format!("history/{id}")
}

/// A reference may leave its type out.
fn reference(item: &Fields) -> Option<String> {
    let is_reference = item.text("type").is_ok_and(|kind| {
        kind == "item_reference" || kind.is_empty() && !item.has("role") && !item.has("content")
    });
    item.get("id").ok().flatten().filter(|_| is_reference)
}

fn is_invented(item: &Fields) -> bool {
    item.has("content") && item.text("id").is_ok_and(|id| id.starts_with(INVENTED_PREFIX))
}

fn spoken(message: &Fields) -> Result<String> {
    let parts = || message.or_empty::<Vec<Fields>>("content")?.iter().map(|part| part.text("text")).collect();
    Ok(message.text("content").or_else(|_| parts())?)
}
