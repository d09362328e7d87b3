//! Stores a history that its client sends whole with every request, so that each part of it is
//! stored once.
//!
//! The items form a tree of nodes, each named by a hash of its content. The content also decides
//! where a node ends, so adding, changing or dropping an item makes only the few nodes above that
//! item new.

use wardkey_evidence::Hash;
use wardkey_fields::{Fields, fields};
use wardkey_gate::{AgentView, GateError, SessionValue};

use super::{StoredItems, key};

const PREFIX: &str = "wardkey_node_";
/// The smallest item that gets a node of its own. A smaller item stays in its parent, since a
/// reference to it would be no shorter.
const LEAST_OWN_BYTES: usize = 512;
/// A node ends after one item in this many, on average, and has at least two.
const FAN_OUT: u8 = 8;
const MAX_FAN_OUT: usize = 64;

/// An item, or a reference to a node.
struct Branch {
    json: Fields,
    hash: Hash,
    /// For a reference, the node's id and its children.
    node: Option<(String, Vec<Branch>)>,
}

impl Branch {
    fn item(json: Fields) -> Self {
        Self {
            hash: Hash::of(json.to_json()),
            json,
            node: None,
        }
    }

    fn node(owner: Hash, children: Vec<Self>) -> Self {
        let hash = children.iter().fold(owner, |all, child| {
            Hash::of_parts(&[all.as_bytes(), child.hash.as_bytes()])
        });
        let id = format!("{PREFIX}{hash:.32}");
        Self {
            json: fields! { "id": &id },
            hash,
            node: Some((id, children)),
        }
    }
}

/// Whether `id` is the id of a node.
pub(super) fn is_node(id: &str) -> bool {
    id.starts_with(PREFIX)
}

/// Returns a short list that stands for `items`, and the session values for the nodes that `owner`
/// has not stored yet.
pub(super) fn share(
    memory: &AgentView<'_>,
    owner: Hash,
    session: &str,
    items: Vec<Fields>,
) -> Result<(Vec<Fields>, Vec<SessionValue>), GateError> {
    let leaf = |json: Fields| match (json.size(), Branch::item(json)) {
        (..LEAST_OWN_BYTES, item) => item,
        (_, item) => Branch::node(owner, vec![item]),
    };
    let mut level = Vec::from_iter(items.into_iter().map(leaf));
    while level.len() > usize::from(FAN_OUT) {
        level = group(owner, level);
    }
    let top = level.iter().map(|branch| branch.json.clone()).collect();
    let mut to_store = Vec::new();
    while let Some(branch) = level.pop() {
        let Some((id, children)) = branch.node else {
            continue;
        };
        if !memory.has(&key(&id))? {
            let items = children.iter().map(|child| child.json.clone()).collect();
            let kept = StoredItems {
                session: session.to_owned(),
                previous: None,
                items,
            };
            to_store.push(SessionValue::new(
                key(&id),
                serde_json::to_string(&kept).unwrap_or_default(),
            ));
            level.extend(children);
        }
    }
    Ok((top, to_store))
}

fn group(owner: Hash, level: Vec<Branch>) -> Vec<Branch> {
    let mut nodes = Vec::new();
    let mut children = Vec::new();
    for branch in level {
        let [first_byte, ..] = *branch.hash.as_bytes();
        children.push(branch);
        if children.len() == MAX_FAN_OUT || children.len() > 1 && first_byte.is_multiple_of(FAN_OUT)
        {
            nodes.push(Branch::node(owner, std::mem::take(&mut children)));
        }
    }
    if !children.is_empty() {
        nodes.push(Branch::node(owner, children));
    }
    nodes
}
