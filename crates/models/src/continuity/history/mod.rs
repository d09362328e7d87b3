//! Stores and expands the history behind the Responses API's references.
//!
//! The provider has what the model said, not what the client got: it still has the text that was
//! redacted and the calls that were denied, and lacks the text that the gateway wrote. So a
//! reference is always replaced by what was delivered under its id.

mod ids;
mod nodes;

use serde::{Deserialize, Serialize};
use wardkey_evidence::Hash;
use wardkey_fields::{Fields, fields};
use wardkey_gate::{AgentView, Caller, Gate, GateError, SessionValue};
use wardkey_processors::Role;
use wardkey_protocols::{GATEWAY_MESSAGE_PREFIX, Input, Protocol};
use wardkey_runtime::{Failure, MAX_BODY_BYTES};

use super::marks::keep_if_same_session;
use crate::Result;
use crate::request::{Reading, Request};

pub(crate) use ids::Ids;

/// The shortest id by which an item that is sent whole proves its session. The client may have made
/// up a shorter id.
const LEAST_PROVING_ID_BYTES: usize = 20;
/// How many of the ids of the items that are sent whole are looked up, the latest first.
const INLINE_IDS_TRIED: usize = 4;
const MAX_CHAIN: usize = 2_000;

/// What is stored under an id: a delivered item, a node of items, or a response. A response holds
/// its input and then its output.
#[derive(Serialize, Deserialize)]
struct StoredItems {
    session: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    previous: Option<String>,
    items: Vec<Fields>,
}

/// What a request referred to.
#[derive(Default)]
pub(crate) struct History {
    /// The session in which the latest referenced response or item was delivered.
    referred_session: Option<String>,
    /// The ids of the latest assistant items that the request sent whole.
    inline_ids: Vec<String>,
    /// Whether the request refers to something that the gateway does not have.
    pub(crate) has_unseen: bool,
    /// The request's input, to be stored with its response. Absent if the client wants nothing
    /// stored.
    input: Option<RequestInput>,
}

/// A request's `previous_response_id` and `input`.
type RequestInput = (Option<String>, Vec<Fields>);

impl History {
    /// Replaces each reference in `request` with the items that were delivered under its id.
    pub(crate) async fn expand(
        gate: &Gate,
        caller: &Caller,
        request: &mut Request,
        allows_unseen: bool,
    ) -> Result<Self> {
        if request.protocol != Protocol::Responses {
            return Ok(Self::default());
        }
        let previous = request.body.get::<String>("previous_response_id")?;
        let items = request.history()?;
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
            input: is_stored.then(|| (previous.clone(), items.clone())),
            ..Self::default()
        };
        if previous.is_none()
            && !items
                .iter()
                .any(|item| reference(item).is_some() || is_invented(item))
        {
            return Ok(history);
        }
        let read = gate.for_agents().read_memory(caller, move |memory| {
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
        let ((unseen, items), referred_session, has_unseen) = read.await??;
        history.referred_session = referred_session;
        history.has_unseen = has_unseen;
        request.body.remove("previous_response_id");
        request
            .body
            .overlay(fields! { "previous_response_id": unseen, "input": items });
        Ok(history)
    }

    /// Whether the response is stored, so that a later request can refer to it.
    pub(crate) fn is_stored(&self) -> bool {
        self.input.is_some()
    }

    /// The session in which the latest referenced response or item was delivered.
    pub(crate) fn referred_session(&self) -> Option<&str> {
        self.referred_session.as_deref()
    }

    /// The session that the request's references or its items' ids prove.
    pub(crate) fn session(
        &self,
        memory: &AgentView<'_>,
    ) -> std::result::Result<Option<String>, GateError> {
        if self.referred_session.is_some() {
            return Ok(self.referred_session.clone());
        }
        let kept = memory
            .get_all::<StoredItems>(&Vec::from_iter(self.inline_ids.iter().map(|id| key(id))))?;
        Ok(kept.into_iter().flatten().next().map(|kept| kept.session))
    }

    /// Replaces the input that is to be stored with nodes that it shares with the conversation's
    /// earlier requests. Returns the session values for the new nodes.
    pub(crate) fn share(
        &mut self,
        memory: &AgentView<'_>,
        is_proven: bool,
        session: &str,
        reading: &Reading,
    ) -> Result<Vec<SessionValue>> {
        let Some((_, items)) = &mut self.input else {
            return Ok(Vec::new());
        };
        // A client that drops the ids of replies has a new session with each request, but the same
        // first reply.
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
        let (top, to_store) = nodes::share(memory, owner, session, std::mem::take(items))?;
        *items = top;
        Ok(to_store)
    }

    /// The session values that let a later request refer to `response` or to its items.
    pub(crate) fn values_to_store(
        &mut self,
        session: &str,
        response: &Fields,
    ) -> Vec<SessionValue> {
        let Some((previous, mut items)) = self.input.take() else {
            return Vec::new();
        };
        let output = response
            .or_empty::<Vec<Fields>>("output")
            .unwrap_or_default();
        // Two replies that were given one id at the same moment both lose it.
        let session_value = |id: &str, previous, items| {
            let kept = StoredItems {
                session: session.to_owned(),
                previous,
                items,
            };
            SessionValue::merged(
                key(id),
                serde_json::to_string(&kept).unwrap_or_default(),
                keep_if_same_session,
            )
        };
        let mut to_store = Vec::from_iter(
            output
                .iter()
                .filter_map(|item| Some(session_value(&id(item)?, None, vec![item.clone()]))),
        );
        items.extend(output);
        if let Some(id) = id(response) {
            to_store.push(session_value(&id, previous, items));
        }
        to_store
    }
}

/// The state of expanding one request's references.
struct Expansion<'a> {
    memory: &'a AgentView<'a>,
    allows_unseen: bool,
    has_unseen: bool,
    session: Option<String>,
    bytes: usize,
}

impl Expansion<'_> {
    /// Expands the chain of responses that ends at `previous`, and then `request_items`. Returns
    /// the id of the unknown response at which the chain stops, if that is allowed, and every item
    /// after it.
    fn run(
        &mut self,
        mut previous: Option<String>,
        request_items: Vec<Fields>,
    ) -> Result<RequestInput> {
        let mut turns = vec![request_items];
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
                // A message that the gateway made up may stand where a call was.
                input.skip();
                input.push(fields! { "role": "assistant", "content": message_text(&item)? });
            } else {
                input.push(item);
            }
        }
        Ok((previous, input.items))
    }

    fn recall(&mut self, id: &str) -> Result<Option<StoredItems>> {
        let json = self.memory.get(&key(id))?.unwrap_or_default();
        self.bytes += json.len();
        if self.bytes > MAX_BODY_BYTES {
            return Err(Failure::invalid(
                "the history is over 32 MiB; start a new conversation",
            ));
        }
        let kept = serde_json::from_str::<StoredItems>(&json).ok();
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

/// The id that `item` refers to, if it is a reference. A reference may leave its type out.
fn reference(item: &Fields) -> Option<String> {
    let is_reference = item.text("type").is_ok_and(|kind| {
        kind == "item_reference" || kind.is_empty() && !item.has("role") && !item.has("content")
    });
    item.get("id").ok().flatten().filter(|_| is_reference)
}

/// Whether `item` is a message that the gateway made up, whose id the provider does not know.
fn is_invented(item: &Fields) -> bool {
    item.has("content")
        && item
            .text("id")
            .is_ok_and(|id| id.starts_with(GATEWAY_MESSAGE_PREFIX))
}

fn message_text(message: &Fields) -> Result<String> {
    let parts = || {
        message
            .or_empty::<Vec<Fields>>("content")?
            .iter()
            .map(|part| part.text("text"))
            .collect()
    };
    Ok(message.text("content").or_else(|_| parts())?)
}
