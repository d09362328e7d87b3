//! Works out which of a streamed response's items an event is about.
//!
//! An item has an index and up to two ids. Providers leave out, repeat or change each of them, so
//! the item that agrees in the most is taken.

use wardkey_fields::{Fields, Malformed, Parsed};

use super::item;

const MAX_ITEMS: usize = 1_024;

/// The items that a stream has announced, against which later events are matched.
#[derive(Default)]
pub(super) struct ItemMatcher(Vec<TrackedItem>);

struct TrackedItem {
    identity: ItemIdentity,
    slot: Slot,
    stage: Stage,
}

/// Where the reader keeps an item.
#[derive(Clone, Copy)]
pub(super) enum Slot {
    /// A call, by its position among the calls.
    Call(usize),
    /// An item that is not a call, by the client's index.
    Item(usize),
}

/// How far an item has come.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Stage {
    Added,
    Done,
    /// The response's last event has listed the item.
    Listed,
}

/// What an event says of its item's identity.
pub(super) struct ItemIdentity {
    kind: String,
    index: Option<i64>,
    id: String,
    call_id: String,
}

impl ItemIdentity {
    pub(super) fn of(item: &Fields, index: Option<i64>) -> Parsed<Self> {
        let kind = if item::is_message(item)? {
            "message".to_owned()
        } else {
            item.text("type")?
        };
        Ok(Self {
            kind,
            index,
            id: item.text("id")?,
            call_id: item.text("call_id")?,
        })
    }

    /// Whether the two identities agree in `call_id`, in `id` and in index. The strongest sign
    /// comes first, so the results can be compared.
    fn agreement(&self, other: &Self) -> [bool; 3] {
        let agree = |this: &str, other: &str| !this.is_empty() && this == other;
        [
            agree(&self.call_id, &other.call_id),
            agree(&self.id, &other.id),
            self.index.is_some() && self.index == other.index,
        ]
    }

    fn shares_an_id(&self, other: &Self) -> bool {
        matches!(self.agreement(other), [true, ..] | [_, true, _])
    }
}

impl ItemMatcher {
    pub(super) fn add(&mut self, identity: ItemIdentity, slot: Slot) -> Parsed<()> {
        self.0.push(TrackedItem {
            identity,
            slot,
            stage: Stage::Added,
        });
        check_count(self.0.len())
    }

    /// Forgets an item that was taken for a client's call.
    pub(super) fn forget_call(&mut self, position: usize) {
        self.0
            .retain(|entry| !matches!(entry.slot, Slot::Call(at) if at == position));
    }

    /// The item that a delta or the like continues.
    pub(super) fn continued(&self, frame: &Fields) -> Parsed<Option<Slot>> {
        let index = frame.get::<i64>("output_index")?;
        let id = frame.text("item_id")?;
        let is_unidentified = index.is_none() && id.is_empty();
        let identity = ItemIdentity {
            kind: String::new(),
            index,
            id,
            call_id: frame.text("call_id")?,
        };
        let entries = self
            .0
            .iter()
            .map(|entry| (entry.identity.agreement(&identity), entry.slot));
        let best = entries
            .filter(|(signs, _)| is_unidentified || signs.contains(&true))
            .max_by_key(|(signs, _)| *signs);
        Ok(best.map(|(_, slot)| slot))
    }

    /// The item that an `output_item.done` ends.
    pub(super) fn done(&mut self, identity: &ItemIdentity) -> Option<Slot> {
        self.advance(identity, Stage::Done, |entry| match entry.stage {
            Stage::Added => {
                entry.identity.agreement(identity).contains(&true)
                    || identity.index.is_none() && identity.id.is_empty()
            }
            // An item that has already ended matches only a repeat of the same event.
            _ => {
                entry.identity.index == identity.index
                    && entry.identity.id == identity.id
                    && entry.identity.call_id == identity.call_id
            }
        })
    }

    /// The item that the response's last event lists as `identity`, where `all` is that event's
    /// whole list. No item matches two entries of the list.
    pub(super) fn listed(&mut self, identity: &ItemIdentity, all: &[ItemIdentity]) -> Option<Slot> {
        self.advance(identity, Stage::Listed, |entry| {
            entry.stage < Stage::Listed && entry.identity.shares_an_id(identity)
        })
        .or_else(|| {
            self.advance(identity, Stage::Listed, |entry| {
                entry.stage < Stage::Listed
                    && !all.iter().any(|other| entry.identity.shares_an_id(other))
            })
        })
    }

    /// Moves to `stage` the item that `fits` and agrees most with `identity`, and returns its slot.
    fn advance(
        &mut self,
        identity: &ItemIdentity,
        stage: Stage,
        fits: impl Fn(&TrackedItem) -> bool,
    ) -> Option<Slot> {
        let entries = self
            .0
            .iter_mut()
            .rev()
            .filter(|entry| entry.identity.kind == identity.kind && fits(entry));
        let entry = entries.max_by_key(|entry| entry.identity.agreement(identity))?;
        entry.stage = stage;
        Some(entry.slot)
    }
}

pub(super) fn check_count(items: usize) -> Parsed<()> {
    if items > MAX_ITEMS {
        Err(Malformed(format!("it has more than {MAX_ITEMS} items")))
    } else {
        Ok(())
    }
}
