//! Runs a pattern from every start at once.
//!
//! Each start that can still match is a thread, so the oldest thread says exactly how much text must
//! be held. Threads in one state have one future, and only the oldest is kept. Their number is thus
//! bounded by the pattern, no byte is read twice, and the time is linear in the text.

use std::collections::HashSet;
use std::ops::Range;

use regex_automata::dfa::Automaton;
use regex_automata::util::primitives::StateID;

use super::{Candidate, Finder, Pattern, Span, Window};

/// What a match without a check is.
pub(crate) const MATCH: &str = "match";
/// Threads are compared when there are this many, and after that whenever they have doubled.
const CROWD: usize = 4;
/// In a long part, matches are checked as they come rather than all kept for its end.
const MAX_UNCHECKED: usize = 1024;

pub(crate) struct Threads<'a> {
    pattern: &'a Pattern,
    /// Oldest first.
    threads: Vec<Thread>,
    crowd: usize,
    /// Matches that wait for the text after them.
    unchecked: Vec<Range<usize>>,
    read: usize,
}

struct Thread {
    state: StateID,
    start: usize,
    /// Where its best match so far ends.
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
            crowd: CROWD,
            unchecked: Vec::new(),
            read: 0,
        }
    }

    /// Reads `wanted`, and whatever before or after it a thread is alive in.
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

    /// Reads from `start` to the end of what has come, and gives what [`Finder::advance`] does.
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
                // Nothing is carried over, so that the text which a sieve skips cannot matter.
                self.crowd = CROWD;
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
            (self.read, after, before) = (self.read + 1, after.then(byte), Some(byte));
        }
    }

    /// Gives each thread a byte, or the end of the text.
    fn step(&mut self, byte: Option<u8>) {
        let (dfa, mut is_taken) = (&self.pattern.dfa, false);
        self.threads.retain_mut(|thread| {
            // It started inside an older thread's match.
            if is_taken && thread.start < self.read {
                return false;
            }
            thread.state = byte.map_or_else(
                || dfa.next_eoi_state(thread.state),
                |byte| dfa.next_state(thread.state, byte),
            );
            // The automaton reports a match one byte late.
            if dfa.is_match_state(thread.state) {
                thread.end = Some(self.read);
                is_taken = self.pattern.check.is_none();
            }
            let is_alive = byte.is_some() && !dfa.is_dead_state(thread.state);
            if !is_alive {
                self.unchecked
                    .extend(thread.end.map(|end| thread.start..end));
            }
            is_alive
        });
        if self.threads.len() >= self.crowd {
            self.thin();
        }
    }

    fn thin(&mut self) {
        let mut states = HashSet::with_capacity(self.threads.len());
        self.threads.retain(|thread| {
            let is_first = states.insert(thread.state);
            if !is_first {
                self.unchecked
                    .extend(thread.end.map(|end| thread.start..end));
            }
            is_first
        });
        self.crowd = CROWD.max(self.threads.len() * 2);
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
