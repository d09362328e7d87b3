//! Finds in one pass the few places in a long text where any of several patterns needs a closer
//! look.
//!
//! Nearly every thread dies within a few bytes. The sets of threads that are still that young are
//! few, so they are the states of one table, and a byte costs one lookup however many patterns
//! there are. A thread that outlives the table wakes its pattern, which then reads from the last
//! place where no thread was alive. So the results are unchanged.

use std::collections::HashSet;
use std::sync::OnceLock;

use indexmap::IndexSet;
use regex_automata::dfa::Automaton;
use regex_automata::util::primitives::StateID;

use super::{After, Finder, Pattern, Span, Threads, Window};

/// How many bytes into a match the table follows a thread.
const DEPTH: usize = 3;
/// The shortest part that is worth prefiltering. A shorter part is mostly the word in progress,
/// which every pattern must read anyway.
const MIN_PREFILTERED_BYTES: usize = 48;
const ROW: u32 = 256;
/// The states with no thread, which come first in the table.
const IDLE: [After; 5] = [
    After::Gap,
    After::Word,
    After::Backslash,
    After::Percent,
    After::HalfEscape,
];

/// A set of patterns with one shared table. No pattern may look behind its start.
pub(crate) struct Prefilter {
    patterns: Vec<Pattern>,
    /// A row for each state. An entry is where the next state's row starts, plus a bit for each
    /// pattern to wake.
    table: OnceLock<Vec<u32>>,
}

/// A state of the table: the place in a token, and each young thread with the index of its pattern.
type State = (After, Vec<(usize, StateID)>);

impl Prefilter {
    pub(crate) fn new(patterns: Vec<Pattern>) -> Self {
        Self {
            patterns,
            table: OnceLock::new(),
        }
    }

    /// Looks for the patterns whose index is `wanted`.
    pub(crate) fn finder(&self, wanted: impl Fn(usize) -> bool) -> Box<dyn Finder + '_> {
        let patterns = self
            .patterns
            .iter()
            .enumerate()
            .filter(|(index, _)| wanted(*index));
        let finders = patterns
            .map(|(index, pattern)| (bit(index), Threads::new(pattern)))
            .collect();
        Box::new(Prefiltered {
            prefilter: self,
            finders,
            read: 0,
        })
    }

    /// Runs the table over `bytes`, and calls `wake` with the bits of the patterns to wake and the
    /// range that they must read. Returns the last position at which no thread was alive.
    fn run_table(
        &self,
        after: After,
        bytes: &[u8],
        mut wake: impl FnMut(u32, usize, usize),
    ) -> usize {
        let table = self.table.get_or_init(|| self.build());
        let first_busy_row = ROW * IDLE.len() as u32;
        let mut row = ROW * after as u32;
        let mut idle_at = 0;
        for (at, byte) in bytes.iter().enumerate() {
            idle_at = std::hint::select_unpredictable(row < first_busy_row, at, idle_at);
            // Each lookup depends on the one before, so all that does not need `row` is worked out
            // first.
            let column = table.get(usize::from(*byte)..).unwrap_or_default();
            row = column.get(row as usize).copied().unwrap_or(u32::MAX);
            if !row.is_multiple_of(ROW) {
                wake(row % ROW, idle_at, at + 1);
                row -= row % ROW;
            }
        }
        if row < first_busy_row {
            bytes.len()
        } else {
            idle_at
        }
    }

    fn build(&self) -> Vec<u32> {
        let young = Vec::from_iter(self.patterns.iter().map(young_states));
        let mut states = IndexSet::<State>::from(IDLE.map(|after| (after, Vec::new())));
        let mut table = Vec::new();
        let entry = |states: &mut IndexSet<State>, state: &State, byte| {
            let (next, woken) = self.step(&young, state, byte);
            ROW * states.insert_full(next).0 as u32 + woken
        };
        while let Some(state) = states.get_index(table.len() / ROW as usize).cloned() {
            let dfas =
                Vec::from_iter(state.1.iter().filter_map(|(index, thread)| {
                    Some((&self.patterns.get(*index)?.dfa, *thread))
                }));
            for byte in 0..=u8::MAX {
                // A byte that ends all of a state's threads leads to the same state as it does with
                // no threads.
                let ends_all = dfas
                    .iter()
                    .all(|(dfa, thread)| dfa.is_dead_state(dfa.next_state(*thread, byte)));
                let idle = table
                    .get(ROW as usize * state.0 as usize + usize::from(byte))
                    .filter(|_| ends_all)
                    .copied();
                table.push(idle.unwrap_or_else(|| entry(&mut states, &state, byte)));
            }
        }
        table
    }

    fn step(&self, young: &[HashSet<StateID>], (after, threads): &State, byte: u8) -> (State, u32) {
        let mut alive = Vec::new();
        let mut woken = 0;
        for (index, (pattern, young)) in self.patterns.iter().zip(young).enumerate() {
            let pattern_threads = threads
                .iter()
                .filter(|(owner, _)| *owner == index)
                .map(|(_, state)| *state);
            for state in pattern_threads.chain(
                pattern
                    .may_start(*after, byte)
                    .then(|| pattern.first_state(None)),
            ) {
                match pattern.dfa.next_state(state, byte) {
                    next if pattern.dfa.is_dead_state(next) => {}
                    next if young.contains(&next) => alive.push((index, next)),
                    _ => woken |= bit(index),
                }
            }
        }
        alive.sort_unstable();
        alive.dedup();
        ((after.then(byte), alive), woken)
    }
}

/// The bit that wakes the pattern at `index`. There are eight bits, so patterns past the eighth
/// share one with an earlier pattern, and wake with it.
fn bit(index: usize) -> u32 {
    1 << (index % ROW.ilog2() as usize)
}

/// The states within [`DEPTH`] bytes of the start in which nothing has matched.
fn young_states(pattern: &Pattern) -> HashSet<StateID> {
    let dfa = &pattern.dfa;
    let mut all = HashSet::new();
    let mut latest = vec![pattern.first_state(None)];
    for _ in 0..DEPTH {
        let next = latest
            .iter()
            .flat_map(|state| (0..=u8::MAX).map(|byte| dfa.next_state(*state, byte)));
        latest = next
            .filter(|state| !dfa.is_special_state(*state) && all.insert(*state))
            .collect();
    }
    all
}

struct Prefiltered<'a> {
    prefilter: &'a Prefilter,
    finders: Vec<(u32, Threads<'a>)>,
    read: usize,
}

impl Finder for Prefiltered<'_> {
    fn advance(&mut self, text: &Window, found: &mut dyn FnMut(Span)) -> usize {
        let start = self.read;
        let mut rest = self.read;
        if text.end() - start >= MIN_PREFILTERED_BYTES {
            rest += self.prefilter.run_table(
                text.after(start),
                text.bytes_from(start),
                |woken, from, until| {
                    for (_, finder) in self.finders.iter_mut().filter(|(bit, _)| woken & bit != 0) {
                        finder.read(text, start + from..start + until, found);
                    }
                },
            );
        }
        self.read = text.end();
        let settled = self
            .finders
            .iter_mut()
            .map(|(_, finder)| finder.finish_part(text, rest, found));
        settled.min().unwrap_or(self.read)
    }
}
