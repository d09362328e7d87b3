//! Reads an export's lines, and checks their signatures on every core.

use std::collections::VecDeque;
use std::io::{BufRead, Read};
use std::num::NonZero;
use std::sync::{Mutex, PoisonError};
use std::thread;

use wardkey_evidence::event::VerifiedEvent;
use wardkey_evidence::event::entry::Entry;
use wardkey_evidence::export::MAX_LINE_BYTES;
use wardkey_evidence::{PublicKey, Succession};

const LINES_PER_BATCH: usize = 512;
/// A batch takes no further line once it has this many bytes. This is also each thread's share of
/// the text that is in memory.
const BYTES_PER_BATCH: usize = 1 << 20;
const MAX_THREADS: usize = 8;

/// The lines of an export, each within its limit.
pub(crate) struct Lines<R>(pub(crate) R);

/// Some lines, and why no more could be read.
#[derive(Default)]
struct Batch {
    lines: Vec<String>,
    bytes: usize,
    failure: Option<String>,
}

/// The key that was last prepared for many signatures. A ledger's keys follow one another, so one will do.
#[derive(Default)]
struct PreparedKey(Mutex<Option<PublicKey>>);

impl PreparedKey {
    fn for_key(&self, key: &PublicKey) -> PublicKey {
        let mut prepared = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        prepared.take_if(|prepared| prepared != key);
        prepared
            .get_or_insert_with(|| key.for_many_signatures())
            .clone()
    }
}

impl<R: BufRead> Lines<R> {
    pub(crate) fn next(&mut self) -> Result<Option<String>, String> {
        let mut line = String::new();
        while line.trim().is_empty() {
            line.clear();
            let read = self.0.by_ref().take(MAX_LINE_BYTES).read_line(&mut line);
            match read
                .map_err(|error| format!("the export could not be read to its end: {error}"))?
                as u64
            {
                0 => return Ok(None),
                MAX_LINE_BYTES => {
                    return Err("the export has a line that is longer than any event".to_owned());
                }
                _ => {}
            }
        }
        Ok(Some(line))
    }

    /// Hands `take` each of the remaining events in order, up to the first failure.
    pub(crate) fn for_each_event(
        mut self,
        keys: &Succession,
        mut take: impl FnMut(VerifiedEvent) -> Result<(), String>,
    ) -> Result<(), String> {
        let threads = thread::available_parallelism()
            .map_or(1, NonZero::get)
            .min(MAX_THREADS)
            + 1;
        let prepared = &PreparedKey::default();
        thread::scope(|scope| {
            let mut running = VecDeque::new();
            let mut bytes = 0;
            let mut seq = 1;
            let mut is_open = true;
            loop {
                while is_open && running.len() < threads && bytes < threads * BYTES_PER_BATCH {
                    let batch = self.batch();
                    let first = seq;
                    let size = batch.bytes;
                    seq += batch.lines.len();
                    bytes += size;
                    is_open = size > 0 && batch.failure.is_none();
                    let check = thread::Builder::new()
                        .spawn_scoped(scope, move || batch.check(first, keys, prepared));
                    running.push_back((
                        size,
                        check.map_err(|error| format!("cannot start a thread: {error}"))?,
                    ));
                }
                let Some((size, check)) = running.pop_front() else {
                    return Ok(());
                };
                let events = check
                    .join()
                    .map_err(|_| "a check of signatures broke off")?;
                for event in events {
                    take(event?)?;
                }
                bytes -= size;
            }
        })
    }

    fn batch(&mut self) -> Batch {
        let mut batch = Batch::default();
        while batch.lines.len() < LINES_PER_BATCH && batch.bytes < BYTES_PER_BATCH {
            match self.next() {
                Ok(Some(line)) => {
                    batch.bytes += line.len();
                    batch.lines.push(line);
                }
                end => {
                    return Batch {
                        failure: end.err(),
                        ..batch
                    };
                }
            }
        }
        batch
    }
}

impl Batch {
    fn check(
        self,
        first: usize,
        keys: &Succession,
        prepared: &PreparedKey,
    ) -> Vec<Result<VerifiedEvent, String>> {
        let mut entries = Vec::with_capacity(self.lines.len());
        let mut failure = self.failure;
        for (seq, line) in (first..).zip(self.lines) {
            match Entry::from_line(&line) {
                Ok(entry) => entries.push(entry),
                Err(error) => {
                    failure = Some(format!("event {seq} is malformed: {error}"));
                    break;
                }
            }
        }
        let Some(signer) = entries
            .first()
            .map(|entry| keys.signer_of(&entry.event.proof))
        else {
            return Vec::from_iter(failure.map(Err));
        };
        let prepared = prepared.for_key(signer);
        let events = (first..)
            .zip(entries)
            .map(|(seq, Entry { event, payload })| {
                let signer = keys.signer_of(&event.proof);
                event
                    .verify(
                        if *signer == prepared {
                            &prepared
                        } else {
                            signer
                        },
                        payload,
                    )
                    .map_err(|error| format!("event {seq}: {error}"))
            });
        events.chain(failure.map(Err)).collect()
    }
}
