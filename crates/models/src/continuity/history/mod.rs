//! The history behind the Responses API's references.
//!
//! The provider has what the model said, not what the client got: it still has the text that was
//! redacted and the calls that were denied, and lacks the text that we wrote. So a reference is always
//! replaced by what was delivered under it.

mod ids;
mod nodes;

use serde::{Deserialize, Serialize};
use wardkey_evidence::Hash;
use wardkey_fields::{Fields, fields};
use wardkey_gate::{Caller, Gate, GateError, Memory, SessionValue};
use wardkey_processors::Role;
use wardkey_protocols::{INVENTED_PREFIX, Input, Protocol};
use wardkey_runtime::{Failure, MAX_BODY_BYTES};

use super::marks::unless_shared;
use crate::Result;
use crate::request::{Reading, Request};

pub(crate) use ids::Ids;

/// A shorter id may be one that the client made up, so an item that is sent whole proves nothing by it.
const LEAST_PROVING_ID_BYTES: usize = 20;
/// How many of the ids of the items that are sent whole are looked up, the latest first.
const INLINE_IDS_TRIED: usize = 4;
const MAX_CHAIN: usize = 2_000;

/// An item that was delivered, a node of items, or a response. A response has what it was asked and what it gave.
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
    referred_session: Option<String>,
    /// The ids of the assistant's latest items among those that it sent whole.
    inline_ids: Vec<String>,
    /// Whether it refers to something that the gateway does not have.
    pub(crate) has_unseen: bool,
    /// What to keep of the request, unless its client wants nothing stored.
    own: Option<Asked>,
}

/// A request's `previous_response_id` and `input`.
type Asked = (Option<String>, Vec<Fields>);

impl History {
    /// Replaces the references in `request`.
    pub(crate) async fn expand(
        gate: &Gate,
        caller: &Caller,
        request: &mut Request,
        allows_unseen: bool,
    ) -> Result<Self> {
        if request.protocol != Protocol::Responses {
            return Ok(Self::default());
        }
        let (previous, items) = (
            request.body.get::<String>("previous_response_id")?,
            request.history()?,
        );
        let replies = items
            .iter()
            .rev()
            .filter(|item| item.raw("role") == Some("\"assistant\""));
        let ids = replies
            .filter_map(id)
            .filter(|id| id.len() >= LEAST_PROVING_ID_BYTES);
        // Only a stored reply's ids are made unique, so only those prove anything.
        let is_stored = request.body.get("store")?.unwrap_or(true);
        let mut history = Self {
            inline_ids: ids.filter(|_| is_stored).take(INLINE_IDS_TRIED).collect(),
            own: is_stored.then(|| (previous.clone(), items.clone())),
            ..Self::default()
        };
        if previous.is_none()
            && !items
                .iter()
                .any(|item| reference(item).is_some() || is_invented(item))
        {
            return Ok(history);
        }
        let read = gate.for_agents().recall(caller, move |memory| {
            let mut expansion = Expansion {
                memory,
                allows_unseen,
                has_unseen: false,
                session: None,
                bytes: 0,
            };
            Ok(expansion
                .run(previous, items)
                .map(|asked| (asked, expansion.session, expansion.has_unseen)))
        });
        let (unseen, items);
        (
            (unseen, items),
            history.referred_session,
            history.has_unseen,
        ) = read.await??;
        request.body.remove("previous_response_id");
        request
            .body
            .overlay(fields! { "previous_response_id": unseen, "input": items });
        Ok(history)
    }

    pub(crate) fn is_stored(&self) -> bool {
        self.own.is_some()
    }

    pub(crate) fn referred_session(&self) -> Option<&str> {
        self.referred_session.as_deref()
    }

    /// The session that the request's references or its items' ids prove.
    pub(crate) fn session(
        &self,
        memory: &Memory<'_>,
    ) -> std::result::Result<Option<String>, GateError> {
        if self.referred_session.is_some() {
            return Ok(self.referred_session.clone());
        }
        let kept =
            memory.get_all::<Kept>(&Vec::from_iter(self.inline_ids.iter().map(|id| key(id))))?;
        Ok(kept.into_iter().flatten().next().map(|kept| kept.session))
    }

    /// Has the request's input share its storage with the earlier requests of its conversation. Gives the memos for
    /// the parts that are new.
    pub(crate) fn share(
        &mut self,
        memory: &Memory<'_>,
        is_proven: bool,
        session: &str,
        reading: &Reading,
    ) -> Result<Vec<SessionValue>> {
        let Some((_, items)) = &mut self.own else {
            return Ok(Vec::new());
        };
        // A client that drops the ids of replies has a new session with each request, but the same first reply.
        let first_reply = reading
            .conversation
            .messages()
            .iter()
            .find(|message| message.role == Role::Assistant);
        let owner = Hash::of(
            first_reply
                .filter(|_| !is_proven)
                .map_or(session, |reply| &reply.text),
        );
        let memos;
        (*items, memos) = nodes::share(memory, owner, session, std::mem::take(items))?;
        Ok(memos)
    }

    /// What lets a later request refer to `response`.
    pub(crate) fn memos(&mut self, session: &str, response: &Fields) -> Vec<SessionValue> {
        let Some((previous, mut items)) = self.own.take() else {
            return Vec::new();
        };
        let output = response
            .or_empty::<Vec<Fields>>("output")
            .unwrap_or_default();
        // Two replies that were given one id at the same moment both lose it.
        let memo = |id: &str, previous, items| {
            let kept = Kept {
                session: session.to_owned(),
                previous,
                items,
            };
            SessionValue::merged(
                key(id),
                serde_json::to_string(&kept).unwrap_or_default(),
                unless_shared,
            )
        };
        let mut memos = Vec::from_iter(
            output
                .iter()
                .filter_map(|item| Some(memo(&id(item)?, None, vec![item.clone()]))),
        );
        items.extend(output);
        memos.extend(id(response).map(|id| memo(&id, previous, items)));
        memos
    }
}

struct Expansion<'a> {
    memory: &'a Memory<'a>,
    allows_unseen: bool,
    has_unseen: bool,
    session: Option<String>,
    bytes: usize,
}

impl Expansion<'_> {
    /// The oldest response that is not known, if that is allowed, and every item since.
    fn run(&mut self, mut previous: Option<String>, own: Vec<Fields>) -> Result<Asked> {
        let mut turns = vec![own];
        while let Some(kept) = previous
            .as_deref()
            .map(|id| self.recall(id))
            .transpose()?
            .flatten()
        {
            if turns.len() > MAX_CHAIN {
                return Err(Failure::invalid(format_args!(
                    "a chain has at most {MAX_CHAIN} responses; start a new one"
                )));
            }
            previous = kept.previous;
            self.session.get_or_insert(kept.session);
            turns.push(kept.items);
        }
        let mut input = Input::default();
        let is_chained = self.session.is_some();
        // The items that are yet to be expanded, the next one last.
        let mut ahead = Vec::from_iter(turns.into_iter().flat_map(|items| items.into_iter().rev()));
        while let Some(mut item) = ahead.pop() {
            if let Some(id) = reference(&item)
                && let Some(mut kept) = self.recall(&id)?
            {
                if nodes::is_node(&id) {
                    ahead.extend(kept.items.into_iter().rev());
                    continue;
                }
                item = kept.items.pop().unwrap_or(item);
                if !is_chained {
                    self.session = Some(kept.session);
                }
            }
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
        self.bytes += json.len();
        if self.bytes > MAX_BODY_BYTES {
            return Err(Failure::invalid(
                "the history is over 32 MiB; start a new conversation",
            ));
        }
        let kept = serde_json::from_str::<Kept>(&json).ok();
        if kept.is_none() && (!self.allows_unseen || nodes::is_node(id)) {
            return Err(Failure::refused(
                "unseen_history",
                format_args!(
                    "the gateway does not have `{id:.100}`, so it cannot check what the model would read; start a new \
                     conversation, or send the history itself with `store: false`"
                ),
            ));
        }
        self.has_unseen |= kept.is_none();
        Ok(kept)
    }
}

fn key(id: &str) -> String {
    format!("history/{id}")
}

fn id(item: &Fields) -> Option<String> {
    item.get("id").ok().flatten()
}

/// A reference may leave its type out.
fn reference(item: &Fields) -> Option<String> {
    let is_reference = item.text("type").is_ok_and(|kind| {
        kind == "item_reference" || kind.is_empty() && !item.has("role") && !item.has("content")
    });
    item.get("id").ok().flatten().filter(|_| is_reference)
}

fn is_invented(item: &Fields) -> bool {
    item.has("content")
        && item
            .text("id")
            .is_ok_and(|id| id.starts_with(INVENTED_PREFIX))
}

fn spoken(message: &Fields) -> Result<String> {
    let parts = || {
        message
            .or_empty::<Vec<Fields>>("content")?
            .iter()
            .map(|part| part.text("text"))
            .collect()
    };
    Ok(message.text("content").or_else(|_| parts())?)
}
