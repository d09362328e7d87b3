//! Runs a pattern from every start at once.
//!
//! Each start that can still match is a thread, so the oldest thread says exactly how much text must
//! be held. Threads in one state have one future, and only the oldest is kept. Their number is thus
//! bounded by the pattern, no byte is read twice, and the time is linear in the text.

use std::collections::HashSet;
use std::ops::Range;

use regex_automata::dfa::Automaton;
use regex_automata::util::primitives::StateID;

use super::{Candidate, Finder, Pattern, Span, Starts, Window};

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
    /// The two bytes before that position, the nearer last.
    behind: [Option<u8>; 2],
}

struct Thread {
    state: StateID,
    start: usize,
    /// Where its best match so far ends.
    end: Option<usize>,
}

impl<'a> Threads<'a> {
    pub(crate) fn boxed(pattern: &'a Pattern) -> Box<dyn Finder + 'a> {
        let (threads, unchecked) = (Vec::new(), Vec::new());
        Box::new(Self { pattern, threads, crowd: CROWD, unchecked, read: 0, behind: [None; 2] })
    }

    fn may_start(&self, byte: u8) -> bool {
        let is_token_start = || match self.behind {
            [Some(b'\\'), Some(b'n' | b'r' | b't')] => true,
            [_, Some(b'\\')] => !matches!(byte, b'n' | b'r' | b't'),
            [_, before] => !before.is_some_and(|before| before.is_ascii_alphanumeric()),
        };
        self.pattern.openers.get(usize::from(byte)) == Some(&true)
            && (self.pattern.starts == Starts::Anywhere || is_token_start())
    }

    /// Gives each thread a byte, or the end of the text.
    fn step(&mut self, byte: Option<u8>) {
        let (dfa, mut is_taken) = (&self.pattern.dfa, false);
        self.threads.retain_mut(|thread| {
            // It started inside an older thread's match.
            if is_taken && thread.start < self.read {
                return false;
            }
            thread.state = byte
                .map_or_else(|| dfa.next_eoi_state(thread.state), |byte| dfa.next_state(thread.state, byte));
            // The automaton reports a match one byte late.
            if dfa.is_match_state(thread.state) {
                thread.end = Some(self.read);
                is_taken = self.pattern.check.is_none();
            }
            let is_alive = byte.is_some() && !dfa.is_dead_state(thread.state);
            if !is_alive {
                self.unchecked.extend(thread.end.map(|end| thread.start..end));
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
                self.unchecked.extend(thread.end.map(|end| thread.start..end));
            }
            is_first
        });
        self.crowd = CROWD.max(self.threads.len() * 2);
    }

    fn check(&mut self, text: &Window, found: &mut dyn FnMut(Span)) {
        let Pattern { check, lookahead, .. } = self.pattern;
        self.unchecked.retain(|&Range { start, end }| {
            let Some(check) = check else {
                found(Span { start, end, kind: MATCH });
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
                found(Span { start: start + part.start, end: start + part.end, kind });
            }
            false
        });
    }
}

impl Finder for Threads<'_> {
    fn advance(&mut self, text: &Window, found: &mut dyn FnMut(Span)) -> usize {
        for byte in text.get(self.read..text.end()).bytes() {
            let [_, before] = self.behind;
            if self.may_start(byte) {
                self.threads.push(Thread {
                    state: self.pattern.first_state(before),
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
            (self.read, self.behind) = (self.read + 1, [before, Some(byte)]);
        }
        if text.is_complete {
            self.step(None);
        }
        self.check(text, found);
        let waiting = self.unchecked.iter().map(|candidate| candidate.start);
        waiting.chain(self.threads.first().map(|thread| thread.start)).min().unwrap_or(self.read)
    }
}
