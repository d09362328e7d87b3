//! Reads a workspace from SQLite: the tables, with the journal's commits laid over them.

use std::collections::BTreeMap;
use std::ops::{Bound, Range};

use rusqlite::Connection;
use wardkey_evidence::Timestamp;

use super::journal::Journal;
use super::tables::Tables;
use crate::database::{
    Changes, Head, Link, Result, Source, StoredEvent, StoredPayload, StoredRecord, is_full,
    key_range,
};
use crate::{Clock, Index, keyring};

pub(super) struct SqliteSource<'a> {
    tables: Tables<'a>,
    journal: &'a Journal,
    /// The workspace's commits in the journal, the oldest first.
    commits: Vec<&'a Changes>,
    clock: &'a Clock,
}

/// The latest state of some records that the journal has changed. `None` is a removed record.
type ChangedRecords<'a> = BTreeMap<&'a str, Option<&'a StoredRecord>>;

impl<'a> SqliteSource<'a> {
    pub(super) fn new(
        connection: &'a Connection,
        journal: &'a Journal,
        workspace: &'a str,
        clock: &'a Clock,
    ) -> Self {
        Self {
            tables: Tables {
                connection,
                workspace,
            },
            journal,
            commits: journal.changes_of(workspace),
            clock,
        }
    }

    /// Whether the tables have the first of the new events' positions already, as they do if the head
    /// is damaged. The journal would take such a commit, and could then never be folded.
    pub(super) fn has_first_event_of(&self, changes: &Changes) -> Result<bool> {
        match changes.events.keys().next() {
            Some(seq) => Ok(self.tables.link(*seq)?.is_some()),
            None => Ok(false),
        }
    }

    /// What `find` finds in the newest commit in which it finds anything.
    fn latest<T>(&self, find: impl Fn(&'a Changes) -> Option<T>) -> Option<T> {
        self.commits.iter().rev().copied().find_map(find)
    }

    /// The changed records whose keys start with `prefix` and come after `after`.
    fn changed_records(&self, prefix: &str, after: &str) -> ChangedRecords<'a> {
        let [first, end] = key_range(prefix, after);
        let from_first = (Bound::Included(first.as_str()), Bound::Unbounded);
        let mut changed = BTreeMap::new();
        for commit in &self.commits {
            let records = commit.records.range::<str, _>(from_first);
            for (key, record) in records.take_while(|(key, _)| **key < end) {
                changed.insert(key.as_str(), record.as_ref());
            }
        }
        changed
    }

    /// The journal's payloads, in order. They all come after those in the tables.
    fn payloads(&self, erasable: bool) -> impl Iterator<Item = (u64, &'a StoredPayload)> {
        let all = self.commits.iter().flat_map(|commit| &commit.payloads);
        all.filter(move |(_, payload)| payload.erasable == erasable)
            .map(|(seq, payload)| (*seq, payload))
    }
}

/// Each changed record that listings can find, with what they find it by.
fn indexed<'a>(changed: &ChangedRecords<'a>) -> impl Iterator<Item = (&'a str, &'a Index)> {
    changed
        .iter()
        .filter_map(|(key, record)| Some((*key, (*record)?.index.as_ref()?)))
}

// A listing reads one more row from the tables for each changed record, which may hide that row.
impl Source for SqliteSource<'_> {
    fn now(&self) -> Result<Timestamp> {
        Ok(self.clock.now())
    }

    fn head(&self) -> Result<Head> {
        match self.latest(|commit| commit.head.as_ref()) {
            Some(head) => Ok(head.clone()),
            None => self.tables.head(),
        }
    }

    fn keyring(&self) -> Result<Option<String>> {
        SqliteSource::new(self.tables.connection, self.journal, "default", self.clock)
            .record(keyring::RECORD)
    }

    fn record(&self, key: &str) -> Result<Option<String>> {
        match self.latest(|commit| commit.records.get(key)) {
            Some(changed) => Ok(changed.as_ref().map(|record| record.value.clone())),
            None => self.tables.record(key),
        }
    }

    fn records_under(&self, prefix: &str, after: &str, limit: usize) -> Result<Vec<String>> {
        let changed = self.changed_records(prefix, after);
        let mut rows = self
            .tables
            .records_under(prefix, after, limit + changed.len())?;
        rows.retain(|(key, _)| !changed.contains_key(key.as_str()));
        for (key, record) in changed {
            rows.extend(record.map(|record| (key.to_owned(), record.value.clone())));
        }
        rows.sort();
        rows.truncate(limit);
        Ok(rows.into_iter().map(|(_, value)| value).collect())
    }

    fn keys_in(
        &self,
        status: &str,
        owner: Option<&str>,
        before: &str,
        limit: usize,
    ) -> Result<Vec<String>> {
        let changed = self.changed_records("", "");
        let mut keys = self
            .tables
            .keys_in(status, owner, before, limit + changed.len())?;
        keys.retain(|key| !changed.contains_key(key.as_str()));
        for (key, index) in indexed(&changed) {
            let is_owned = owner.is_none_or(|owner| index.owner == owner);
            if index.status == status && is_owned && key < before {
                keys.push(key.to_owned());
            }
        }
        keys.sort_by(|a, b| b.cmp(a));
        keys.truncate(limit);
        Ok(keys)
    }

    fn keys_due(&self, now: Timestamp, limit: usize) -> Result<Vec<String>> {
        let changed = self.changed_records("", "");
        let mut rows = self.tables.keys_due(now, limit + changed.len())?;
        rows.retain(|(_, key)| !changed.contains_key(key.as_str()));
        for (key, index) in indexed(&changed) {
            if let Some(due) = index.due.filter(|due| *due <= now) {
                rows.push((due, key.to_owned()));
            }
        }
        rows.sort_by_key(|(due, _)| *due);
        rows.truncate(limit);
        Ok(rows.into_iter().map(|(_, key)| key).collect())
    }

    fn events(&self, seqs: Range<u64>) -> Result<Vec<StoredEvent>> {
        let is_in_journal = |seq: u64| self.latest(|commit| commit.events.get(&seq)).is_some();
        let mut page = Vec::new();
        if !is_in_journal(seqs.start) {
            page = self.tables.events(seqs.clone())?;
        }
        // A page that ends before the tables do must not go on with the journal.
        let last = page.last().map(|last| last.event.seq);
        if last.is_none_or(|last| is_in_journal(last + 1)) {
            let all = self.commits.iter().flat_map(|commit| &commit.events);
            let wanted = all.filter(|(seq, _)| seqs.contains(seq));
            page.extend(wanted.map(|(_, stored)| stored.clone()));
        }
        Ok(page)
    }

    fn links(&self, seqs: &[u64]) -> Result<Vec<Link>> {
        let mut links = Vec::new();
        for &seq in seqs {
            match self.latest(|commit| commit.events.get(&seq)) {
                Some(StoredEvent { event, nodes }) => links.push(Link {
                    seq,
                    proof: event.proof.clone(),
                    nodes: nodes.clone(),
                }),
                None => links.extend(self.tables.link(seq)?),
            }
        }
        Ok(links)
    }

    fn sealed(&self, seq: u64) -> Result<Option<Vec<u8>>> {
        match self.latest(|commit| commit.payloads.get(&seq)) {
            Some(payload) => Ok(Some(payload.bytes.clone())),
            None => self.tables.sealed(seq),
        }
    }

    fn oldest_erasable(&self, limit: usize) -> Result<Vec<u64>> {
        let mut seqs = self.tables.oldest_erasable(limit)?;
        seqs.extend(self.payloads(true).map(|(seq, _)| seq));
        seqs.truncate(limit);
        Ok(seqs)
    }

    fn page_of_records(&self, prefix: &str, after: &str) -> Result<Vec<(String, StoredRecord)>> {
        let mut page = Vec::new();
        let mut after = after.to_owned();
        while !is_full(&page) {
            let stored = self.tables.page_of_records(prefix, &after)?;
            let last = stored.last().filter(|_| is_full(&stored));
            let last = last.map(|(key, _)| key.clone());
            let mut merged = BTreeMap::from_iter(stored);
            for (key, record) in self.changed_records(prefix, &after) {
                if last.as_deref().is_some_and(|last| key > last) {
                    break;
                }
                match record {
                    Some(record) => merged.insert(key.to_owned(), record.clone()),
                    None => merged.remove(key),
                };
            }
            page.extend(merged);
            match last {
                Some(last) => after = last,
                None => break,
            }
        }
        Ok(page)
    }

    fn page_of_payloads(&self, erasable: bool, after: u64) -> Result<Vec<(u64, StoredPayload)>> {
        let mut page = self.tables.page_of_payloads(erasable, after)?;
        if page.is_empty() {
            let later = self.payloads(erasable).filter(|(seq, _)| *seq > after);
            page.extend(later.map(|(seq, payload)| (seq, payload.clone())));
        }
        Ok(page)
    }
}
