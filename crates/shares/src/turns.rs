//! A few places, for which callers wait in line.
//!
//! A caller waits first behind its own key's requests, then behind its workspace's, and only then
//! behind everybody's. So the last line never has more than a few of any one caller's.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex, Weak};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::{Holder, lock};

/// Places that are used briefly.
pub struct Turns {
    by_key: Lines<Holder>,
    by_workspace: Lines<Arc<str>>,
    all: Arc<Semaphore>,
}

/// One place, which is given up when this is dropped.
pub struct Turn {
    _permits: [Option<OwnedSemaphorePermit>; 3],
}

/// A line for each name that is using or waiting for a place.
struct Lines<K> {
    places: usize,
    lines: Mutex<HashMap<K, Weak<Semaphore>>>,
}

impl Turns {
    /// Makes `in_all` places, of which one key and one workspace may have so many at once.
    pub fn new(for_one_key: usize, for_one_workspace: usize, in_all: usize) -> Self {
        Self {
            by_key: Lines::new(for_one_key),
            by_workspace: Lines::new(for_one_workspace),
            all: Arc::new(Semaphore::new(in_all)),
        }
    }

    /// Waits for a place.
    pub async fn take(&self, holder: &Holder) -> Turn {
        // No semaphore here is ever closed, so each gives its permit.
        Turn {
            _permits: [
                self.by_key.of(holder).acquire_owned().await.ok(),
                self.by_workspace
                    .of(&holder.workspace)
                    .acquire_owned()
                    .await
                    .ok(),
                Arc::clone(&self.all).acquire_owned().await.ok(),
            ],
        }
    }

    /// Takes a place if that needs no wait.
    pub fn try_take(&self, holder: &Holder) -> Option<Turn> {
        let permits = [
            self.by_key.of(holder).try_acquire_owned().ok()?,
            self.by_workspace
                .of(&holder.workspace)
                .try_acquire_owned()
                .ok()?,
            Arc::clone(&self.all).try_acquire_owned().ok()?,
        ];
        Some(Turn {
            _permits: permits.map(Some),
        })
    }
}

impl<K: Clone + Hash + Eq> Lines<K> {
    fn new(places: usize) -> Self {
        Self {
            places,
            lines: Mutex::default(),
        }
    }

    fn of(&self, name: &K) -> Arc<Semaphore> {
        let mut lines = lock(&self.lines);
        if let Some(line) = lines.get(name).and_then(Weak::upgrade) {
            return line;
        }
        // Lines that nobody stands in are forgotten before the map would grow.
        if lines.len() == lines.capacity() {
            lines.retain(|_, line| line.strong_count() > 0);
        }
        let line = Arc::new(Semaphore::new(self.places));
        lines.insert(name.clone(), Arc::downgrade(&line));
        line
    }
}
