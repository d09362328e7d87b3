//! What an audit remembers of each action, key and session, in memory that does not grow with the
//! ledger.

use std::borrow::Cow;
use std::collections::HashMap;
use std::io;

use serde::Serialize;
use serde::de::DeserializeOwned;

/// Somewhere outside memory to keep texts under keys until an audit ends.
pub trait SpillStore {
    /// How many entries of one kind stay in memory before they are moved here.
    fn room(&self) -> usize {
        2_048
    }

    /// Keeps `value`, in place of any other under `key`.
    fn put(&self, key: &str, value: &str) -> io::Result<()>;

    /// What was last kept under `key`.
    fn get(&self, key: &str) -> io::Result<Option<String>>;
}

pub(crate) struct Table<'a, V> {
    name: char,
    recent: HashMap<String, V>,
    spill_store: Option<&'a dyn SpillStore>,
    has_shelved: bool,
}

impl<'a, V: Clone + Serialize + DeserializeOwned> Table<'a, V> {
    /// An empty table. Tables that share a shelf need different names.
    pub(crate) fn new(name: char, spill_store: Option<&'a dyn SpillStore>) -> Self {
        Self {
            name,
            recent: HashMap::new(),
            spill_store,
            has_shelved: false,
        }
    }

    pub(crate) fn get(&self, key: &str) -> io::Result<Option<Cow<'_, V>>> {
        match self.recent.get(key) {
            Some(value) => Ok(Some(Cow::Borrowed(value))),
            None => Ok(self.shelved(key)?.map(Cow::Owned)),
        }
    }

    /// Takes out a value to change. The caller must [`Self::put`] it back, because the shelf may
    /// hold an older copy.
    pub(crate) fn take_for_update(&mut self, key: &str) -> io::Result<Option<V>> {
        match self.recent.remove(key) {
            Some(value) => Ok(Some(value)),
            None => self.shelved(key),
        }
    }

    pub(crate) fn put(&mut self, key: String, value: V) -> io::Result<()> {
        if let Some(spill_store) = self
            .spill_store
            .filter(|spill_store| self.recent.len() >= spill_store.room())
        {
            let mut all = Vec::from_iter(self.recent.drain());
            all.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
            for (key, value) in all {
                spill_store.put(&self.shelf_key(&key), &serde_json::to_string(&value)?)?;
            }
            self.has_shelved = true;
        }
        self.recent.insert(key, value);
        Ok(())
    }

    fn shelved(&self, key: &str) -> io::Result<Option<V>> {
        let Some(spill_store) = self.spill_store.filter(|_| self.has_shelved) else {
            return Ok(None);
        };
        Ok(spill_store
            .get(&self.shelf_key(key))?
            .map(|text| serde_json::from_str(&text))
            .transpose()?)
    }

    fn shelf_key(&self, key: &str) -> String {
        format!("{}{key}", self.name)
    }
}
