//! What a write expects to read.
//!
//! With a database across a network, each read under a chain's lock holds up every node. So a batch fetches what all
//! its writes expect at once. A forecast that is wrong costs time, and changes no result.

use crate::{LedgerError, View};

/// Things to fetch together.
#[derive(Debug, Default)]
pub struct Wanted {
    /// The keys of records.
    pub records: Vec<String>,
    /// The positions of events, with their payloads.
    pub entries: Vec<u64>,
}

impl Wanted {
    /// These records, and no event.
    pub fn records(keys: impl IntoIterator<Item = String>) -> Self {
        Self {
            records: Vec::from_iter(keys),
            entries: Vec::new(),
        }
    }

    fn extend(&mut self, other: Self) {
        self.records.extend(other.records);
        self.entries.extend(other.entries);
    }
}

type Sequel = Box<dyn FnOnce(&View<'_>) -> Option<Wanted> + Send>;

/// What one write expects to read, and whether its caller will wait for the disk.
#[derive(Default)]
pub struct Prefetch {
    records: Vec<String>,
    sequel: Option<Sequel>,
    pub(crate) has_deferred_commit: bool,
}

impl Prefetch {
    /// Adds the records with these keys.
    #[must_use]
    pub fn with(mut self, keys: impl IntoIterator<Item = String>) -> Self {
        self.records.extend(keys);
        self
    }

    /// Says that nobody will wait for its commit, which may then be put off for a moment and shared with later writes.
    #[must_use]
    pub fn deferred_commit(self) -> Self {
        Self {
            has_deferred_commit: true,
            ..self
        }
    }

    /// Adds what those records will lead to.
    #[must_use]
    pub fn then(self, sequel: impl FnOnce(&View<'_>) -> Option<Wanted> + Send + 'static) -> Self {
        Self {
            sequel: Some(Box::new(sequel)),
            ..self
        }
    }
}

/// Fetches all of them, in two round trips at most.
pub(crate) fn fulfil(
    view: &View<'_>,
    prefetch_plans: impl Iterator<Item = Prefetch>,
) -> Result<(), LedgerError> {
    let (mut first, mut second, mut sequels) = (Wanted::default(), Wanted::default(), Vec::new());
    for Prefetch {
        records, sequel, ..
    } in prefetch_plans
    {
        first.records.extend(records);
        sequels.extend(sequel);
    }
    view.source.prefetch(first)?;
    sequels
        .into_iter()
        .filter_map(|sequel| sequel(view))
        .for_each(|wanted| second.extend(wanted));
    view.source.prefetch(second)
}
