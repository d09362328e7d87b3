//! Tells which of a streamed response's items an event is about.
//!
//! An item has an index and up to two ids. Providers leave out, repeat or change each of them, so the item
//! that agrees in the most is taken.

use wardkey_fields::{Fields, Malformed, Parsed};

use super::item;

const MAX_ITEMS: usize = 1_024;

#[derive(Default)]
pub(super) struct Roster(Vec<Entry>);

struct Entry {
    marks: Marks,
    slot: Slot,
    stage: Stage,
}

#[derive(Clone, Copy)]
pub(super) enum Slot {
    /// By its position among the calls.
    Call(usize),
    /// By the client's index.
    Item(usize),
}

/// How far an item has come.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Stage {
    Added,
    Done,
    /// The response's last event has listed it.
    Listed,
}

/// What an event says of its item's identity.
pub(super) struct Marks {
    kind: String,
    index: Option<i64>,
    id: String,
    call_id: String,
}

impl Marks {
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

    /// The strongest sign first.
    fn agreement(&self, other: &Self) -> [bool; 3] {
        let agree = |own: &str, other: &str| !own.is_empty() && own == other;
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

impl Roster {
    pub(super) fn add(&mut self, marks: Marks, slot: Slot) -> Parsed<()> {
        self.0.push(Entry {
            marks,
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
        let (index, id) = (frame.get("output_index")?, frame.text("item_id")?);
        let is_unmarked = index.is_none() && id.is_empty();
        let marks = Marks {
            kind: String::new(),
            index,
            id,
            call_id: frame.text("call_id")?,
        };
        let entries = self
            .0
            .iter()
            .map(|entry| (entry.marks.agreement(&marks), entry.slot));
        let best = entries
            .filter(|(signs, _)| is_unmarked || signs.contains(&true))
            .max_by_key(|(signs, _)| *signs);
        Ok(best.map(|(_, slot)| slot))
    }

    /// The item that an `output_item.done` ends.
    pub(super) fn done(&mut self, marks: &Marks) -> Option<Slot> {
        self.advance(marks, Stage::Done, |entry| match entry.stage {
            Stage::Added => {
                entry.marks.agreement(marks).contains(&true)
                    || marks.index.is_none() && marks.id.is_empty()
            }
            // The same event twice.
            _ => {
                entry.marks.index == marks.index
                    && entry.marks.id == marks.id
                    && entry.marks.call_id == marks.call_id
            }
        })
    }

    /// The item that is `marks` in the response's last event, which lists `all`. No item is two of those.
    pub(super) fn listed(&mut self, marks: &Marks, all: &[Marks]) -> Option<Slot> {
        self.advance(marks, Stage::Listed, |entry| {
            entry.stage < Stage::Listed && entry.marks.shares_an_id(marks)
        })
        .or_else(|| {
            self.advance(marks, Stage::Listed, |entry| {
                entry.stage < Stage::Listed
                    && !all.iter().any(|other| entry.marks.shares_an_id(other))
            })
        })
    }

    fn advance(
        &mut self,
        marks: &Marks,
        stage: Stage,
        fits: impl Fn(&Entry) -> bool,
    ) -> Option<Slot> {
        let entries = self
            .0
            .iter_mut()
            .rev()
            .filter(|entry| entry.marks.kind == marks.kind && fits(entry));
        let entry = entries.max_by_key(|entry| entry.marks.agreement(marks))?;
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
