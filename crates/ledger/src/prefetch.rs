//! What a write expects to read.
//!
//! With a database across a network, each read under a chain's lock holds up every node. So a batch
//! fetches what all its writes expect at once. A wrong prefetch costs time, and changes no result.

use crate::{LedgerError, View};

/// Records and events to fetch together.
#[derive(Debug, Default)]
pub struct Wanted {
    /// The keys of records.
    pub records: Vec<String>,
    /// The positions of events, with their payloads.
    pub entries: Vec<u64>,
}

impl Wanted {
    /// Asks for the records under `keys`, and for no event.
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

type FollowUp = Box<dyn FnOnce(&View<'_>) -> Option<Wanted> + Send>;

/// What one write expects to read, and whether its caller will wait for the disk.
#[derive(Default)]
pub struct Prefetch {
    records: Vec<String>,
    follow_up: Option<FollowUp>,
    pub(crate) has_deferred_commit: bool,
}

impl Prefetch {
    /// Adds the records with these keys.
    #[must_use]
    pub fn with(mut self, keys: impl IntoIterator<Item = String>) -> Self {
        self.records.extend(keys);
        self
    }

    /// Says that nobody will wait for the write's commit, which may then be put off for a moment
    /// and shared with later writes.
    #[must_use]
    pub fn deferred_commit(self) -> Self {
        Self {
            has_deferred_commit: true,
            ..self
        }
    }

    /// Sets a second step. Once the records given to [`Self::with`] are fetched, `follow_up` reads
    /// them and says what else to fetch.
    #[must_use]
    pub fn then(
        self,
        follow_up: impl FnOnce(&View<'_>) -> Option<Wanted> + Send + 'static,
    ) -> Self {
        Self {
            follow_up: Some(Box::new(follow_up)),
            ..self
        }
    }
}

/// Fetches what all of a batch's writes expect to read, in two round trips at most.
pub(crate) fn fetch_all(
    view: &View<'_>,
    prefetch_plans: impl Iterator<Item = Prefetch>,
) -> Result<(), LedgerError> {
    let mut first = Wanted::default();
    let mut second = Wanted::default();
    let mut follow_ups = Vec::new();
    for Prefetch {
        records, follow_up, ..
    } in prefetch_plans
    {
        first.records.extend(records);
        if let Some(follow_up) = follow_up {
            follow_ups.push(follow_up);
        }
    }
    view.source.prefetch(first)?;
    for follow_up in follow_ups {
        if let Some(wanted) = follow_up(view) {
            second.extend(wanted);
        }
    }
    view.source.prefetch(second)
}
