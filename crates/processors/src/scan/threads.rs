//! Runs a pattern from every start at once.
//!
//! Each start that can still match is a thread, so the oldest thread says exactly how much text
//! must be held. Threads in the same state behave alike from then on, so only the oldest is kept.
//! Their number is thus bounded by the pattern, no byte is read twice, and the time is linear in
//! the text.

use std::collections::HashSet;
use std::ops::Range;

use regex_automata::dfa::Automaton;
use regex_automata::util::primitives::StateID;

use super::{Candidate, Finder, Pattern, Span, Window};

/// The kind of a match whose pattern has no check.
pub(crate) const MATCH: &str = "match";
/// Duplicate threads are dropped when there are this many threads, and after that whenever their
/// number has doubled.
const MIN_THREADS_TO_DEDUP: usize = 4;
/// Matches are checked once this many wait, so that a long part does not keep them all until its
/// end.
const MAX_UNCHECKED: usize = 1024;

pub(crate) struct Threads<'a> {
    pattern: &'a Pattern,
    /// The live threads, oldest first.
    threads: Vec<Thread>,
    dedup_at: usize,
    /// Matches that wait for the text after them.
    unchecked: Vec<Range<usize>>,
    read: usize,
}

struct Thread {
    state: StateID,
    start: usize,
    /// Where the thread's best match so far ends.
    end: Option<usize>,
}

impl<'a> Threads<'a> {
    pub(crate) fn boxed(pattern: &'a Pattern) -> Box<dyn Finder + 'a> {
        Box::new(Self::new(pattern))
    }

    pub(super) fn new(pattern: &'a Pattern) -> Self {
        Self {
            pattern,
            threads: Vec::new(),
            dedup_at: MIN_THREADS_TO_DEDUP,
            unchecked: Vec::new(),
            read: 0,
        }
    }

    /// Reads the range `wanted`, and the text before or after it in which a thread is alive.
    pub(super) fn read(
        &mut self,
        text: &Window,
        wanted: Range<usize>,
        found: &mut dyn FnMut(Span),
    ) {
        self.read_until(text, self.read, found);
        self.read = self.read.max(wanted.start);
        self.read_until(text, wanted.end, found);
    }

    /// Reads from `start` to the end of the text so far. Returns the position before which no later
    /// span can start, as [`Finder::advance`] does.
    pub(super) fn finish_part(
        &mut self,
        text: &Window,
        start: usize,
        found: &mut dyn FnMut(Span),
    ) -> usize {
        self.read(text, start..text.end(), found);
        if text.is_complete {
            self.step(None);
        }
        self.check(text, found);
        let waiting = self.unchecked.iter().map(|candidate| candidate.start);
        waiting
            .chain(self.threads.first().map(|thread| thread.start))
            .min()
            .unwrap_or(self.read)
    }

    fn read_until(&mut self, text: &Window, end: usize, found: &mut dyn FnMut(Span)) {
        if self.read >= end && self.threads.is_empty() {
            return;
        }
        let mut after = text.after(self.read);
        let mut before = self
            .read
            .checked_sub(1)
            .and_then(|at| text.bytes_from(at).first().copied());
        for &byte in text.bytes_from(self.read) {
            if self.threads.is_empty() {
                // Nothing is carried over, so that the text which the prefilter skips cannot
                // matter.
                self.dedup_at = MIN_THREADS_TO_DEDUP;
                if self.read >= end {
                    break;
                }
            }
            if self.pattern.may_start(after, byte) {
                let state = self.pattern.first_state(before);
                self.threads.push(Thread {
                    state,
                    start: self.read,
                    end: None,
                });
            }
            if !self.threads.is_empty() {
                self.step(Some(byte));
                if self.unchecked.len() >= MAX_UNCHECKED {
                    self.check(text, found);
                }
            }
            self.read += 1;
            after = after.then(byte);
            before = Some(byte);
        }
    }

    /// Gives each thread a byte, or the end of the text.
    fn step(&mut self, byte: Option<u8>) {
        let dfa = &self.pattern.dfa;
        let mut is_taken = false;
        self.threads.retain_mut(|thread| {
            // This thread started inside an older thread's match.
            if is_taken && thread.start < self.read {
                return false;
            }
            thread.state = match byte {
                Some(byte) => dfa.next_state(thread.state, byte),
                None => dfa.next_eoi_state(thread.state),
            };
            // The automaton reports a match one byte late.
            if dfa.is_match_state(thread.state) {
                thread.end = Some(self.read);
                is_taken = self.pattern.check.is_none();
            }
            let is_alive = byte.is_some() && !dfa.is_dead_state(thread.state);
            if !is_alive && let Some(end) = thread.end {
                self.unchecked.push(thread.start..end);
            }
            is_alive
        });
        if self.threads.len() >= self.dedup_at {
            self.dedup_threads();
        }
    }

    fn dedup_threads(&mut self) {
        let mut states = HashSet::with_capacity(self.threads.len());
        self.threads.retain(|thread| {
            let is_first = states.insert(thread.state);
            if !is_first && let Some(end) = thread.end {
                self.unchecked.push(thread.start..end);
            }
            is_first
        });
        self.dedup_at = MIN_THREADS_TO_DEDUP.max(self.threads.len() * 2);
    }

    fn check(&mut self, text: &Window, found: &mut dyn FnMut(Span)) {
        let Pattern {
            check, lookahead, ..
        } = self.pattern;
        self.unchecked.retain(|&Range { start, end }| {
            let Some(check) = check else {
                found(Span {
                    start,
                    end,
                    kind: MATCH,
                });
                return false;
            };
            let after = text.get(end..end + lookahead);
            let line = after.split_once('\n').map(|(line, _)| line);
            if line.is_none() && !text.is_complete && text.end() < end + lookahead {
                return true;
            }
            let candidate = Candidate {
                before: text.before(start),
                text: text.get(start..end),
                after: line.unwrap_or(after),
            };
            if let Some((kind, part)) = check(candidate) {
                found(Span {
                    start: start + part.start,
                    end: start + part.end,
                    kind,
                });
            }
            false
        });
    }
}

impl Finder for Threads<'_> {
    fn advance(&mut self, text: &Window, found: &mut dyn FnMut(Span)) -> usize {
        self.finish_part(text, self.read, found)
    }
}
