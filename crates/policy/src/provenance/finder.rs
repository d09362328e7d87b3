//! Finds many values in one pass over a text, so that a search costs the sum of the values and the
//! texts, and not their product.

use std::collections::{BTreeMap, HashMap};

use aho_corasick::AhoCorasick;

use super::spelling::{MAX_OCCURRENCES, Text};

/// Up to this many values, a search for each is faster than building an automaton.
const FEW_VALUES: usize = 8;

/// The spellings of some values, which are known by their positions.
pub(crate) struct Finder {
    value_count: usize,
    /// Absent if there are few values.
    automaton: Option<AhoCorasick>,
    /// Each of the automaton's patterns, with the values that it spells.
    patterns: Vec<(String, Vec<usize>)>,
}

impl Finder {
    /// Takes the spellings of each value in turn.
    pub(crate) fn new<'s>(values: impl ExactSizeIterator<Item = Vec<&'s str>>) -> Self {
        let value_count = values.len();
        let mut patterns = BTreeMap::<String, Vec<usize>>::new();
        let mut automaton = None;
        if value_count > FEW_VALUES {
            for (index, spellings) in values.enumerate() {
                for spelling in spellings {
                    let spelled = patterns.entry(spelling.to_ascii_lowercase()).or_default();
                    spelled.push(index);
                }
            }
            automaton = AhoCorasick::builder()
                .ascii_case_insensitive(true)
                .build(patterns.keys())
                .ok();
        }
        Self {
            value_count,
            automaton,
            patterns: Vec::from_iter(patterns),
        }
    }

    /// Visits each value that `text` may have, with the text to search for it.
    pub(crate) fn search(&self, text: &Text<'_>, mut visit: impl FnMut(usize, &Text<'_>)) {
        let Some(starts) = self.starts(text.as_str()) else {
            for index in 0..self.value_count {
                visit(index, text);
            }
            return;
        };
        let mut candidates = Vec::<usize>::new();
        let mut by_spelling = HashMap::new();
        for (pattern, starts) in starts {
            if let Some((spelling, spelled)) = self.patterns.get(pattern) {
                candidates.extend(spelled);
                by_spelling.insert(spelling.as_str(), starts);
            }
        }
        candidates.sort_unstable();
        candidates.dedup();
        let text = text.with_starts(by_spelling);
        for index in candidates {
            visit(index, &text);
        }
    }

    /// Where each pattern starts in `text`. Gives `None` if each value should be searched for alone.
    fn starts(&self, text: &str) -> Option<HashMap<usize, Vec<usize>>> {
        let mut starts = HashMap::<usize, Vec<usize>>::new();
        let found = self.automaton.as_ref()?.find_overlapping_iter(text);
        for (count, found) in found.enumerate() {
            // Values such as `a`, `aa` and `aaa` can all match at every byte.
            if count > text.len() + self.patterns.len() {
                return None;
            }
            let known = starts.entry(found.pattern().as_usize()).or_default();
            if known.len() < MAX_OCCURRENCES {
                known.push(found.start());
            }
        }
        Some(starts)
    }
}
