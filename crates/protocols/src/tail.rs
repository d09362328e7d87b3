//! The blocks or items of a stream that follow its first call.
//!
//! A call waits for the gate until the reply has ended. What the model wrote after it waits too, so
//! that the client gets all in the model's order: a provider refuses a history in which a call is
//! apart from the reasoning that led to it.

use std::collections::BTreeMap;

use wardkey_fields::Fields;

/// The frames that are held back until the calls before them are released.
#[derive(Default)]
pub(crate) struct Tail {
    /// The index of the first block that waits. Calls have no index yet, and are not counted.
    start: Option<usize>,
    /// The frames of each block that waits.
    blocks: BTreeMap<usize, Vec<Fields>>,
}

/// The frames of a block that the gateway writes itself, and the index of the block that is to
/// follow it.
pub(crate) type Insertion = (usize, Vec<Fields>);

impl Tail {
    /// Notes that a call has begun before the block `index`.
    pub(crate) fn begin(&mut self, index: usize) {
        self.start.get_or_insert(index);
    }

    /// Lets later blocks flow again, unless some are waiting.
    pub(crate) fn reopen(&mut self) {
        if self.blocks.is_empty() {
            self.start = None;
        }
    }

    /// Keeps a frame of the block `index` if that block waits, and otherwise gives it back.
    pub(crate) fn keep(&mut self, index: usize, is_first: bool, frame: Fields) -> Option<Fields> {
        if is_first && self.start.is_some_and(|start| start <= index) {
            self.blocks.insert(index, Vec::new());
        }
        let Some(frames) = self.blocks.get_mut(&index) else {
            return Some(frame);
        };
        frames.push(frame);
        None
    }

    /// Forgets a block that the model has abandoned.
    pub(crate) fn discard(&mut self, index: usize) {
        self.blocks.remove(&index);
    }

    /// Takes all the waiting frames, with `insertions` in their places, and numbers their blocks
    /// under `key`. `count` is how many blocks have been written, including those that wait.
    pub(crate) fn release(
        &mut self,
        insertions: Vec<Insertion>,
        count: usize,
        key: &str,
    ) -> Vec<Fields> {
        let blocks = std::mem::take(self).blocks;
        let first = blocks.keys().next().copied().unwrap_or(count);
        // The sort is stable, so an insertion stays before the block with its index.
        let mut all = Vec::from_iter(insertions.into_iter().chain(blocks));
        all.sort_by_key(|(index, _)| *index);
        let numbered = all
            .into_iter()
            .zip(first..)
            .flat_map(|((_, frames), index)| {
                frames.into_iter().map(move |frame| frame.with(key, index))
            });
        numbered.collect()
    }
}
