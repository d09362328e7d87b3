//! A regular expression as an automaton that can be stepped a byte at a time.

use std::ops::Range;

use regex_automata::dfa::{Automaton, StartKind, dense};
use regex_automata::nfa::thompson;
use regex_automata::util::primitives::StateID;
use regex_automata::util::start;
use regex_automata::{Anchored, MatchKind};
use regex_syntax::hir::{Hir, HirKind, Look, Repetition};

const MAX_AUTOMATON_BYTES: usize = 16 << 20;

/// A match that is yet to be checked, with the text around it.
#[derive(Clone, Copy)]
pub(crate) struct Candidate<'a> {
    pub(crate) before: &'a str,
    pub(crate) text: &'a str,
    /// The text after the match, up to the pattern's lookahead or the end of the line.
    pub(crate) after: &'a str,
}

/// Decides on a candidate. It returns the kind and the bytes of the candidate that count, or `None`
/// to reject it.
pub(crate) type Check = fn(Candidate<'_>) -> Option<(&'static str, Range<usize>)>;

/// Where a match may start.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Starts {
    Anywhere,
    /// Anywhere but in the middle of an ASCII word or number. An escape such as `\n` or `%3D` ends
    /// a word.
    AtToken,
}

/// The sort of text that comes just before a byte.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum After {
    Gap,
    Word,
    Backslash,
    Percent,
    /// A percent sign and one hex digit.
    HalfEscape,
}

impl After {
    /// The state after reading `byte`.
    pub(super) fn then(self, byte: u8) -> Self {
        match byte {
            b'\\' => Self::Backslash,
            b'%' => Self::Percent,
            _ if self == Self::Percent && byte.is_ascii_hexdigit() => Self::HalfEscape,
            _ if self == Self::HalfEscape && byte.is_ascii_hexdigit() => Self::Gap,
            _ if byte.is_ascii_alphanumeric() && !self.escapes(byte) => Self::Word,
            _ => Self::Gap,
        }
    }

    /// Whether `byte` goes on with a word or an escape.
    fn is_in_word(self, byte: u8) -> bool {
        matches!(self, Self::Word | Self::HalfEscape) && byte != b'%' || self.escapes(byte)
    }

    fn escapes(self, byte: u8) -> bool {
        self == Self::Backslash && matches!(byte, b'n' | b'r' | b't')
    }
}

pub(crate) struct Pattern {
    pub(super) dfa: dense::DFA<Vec<u32>>,
    starts: Starts,
    /// The check that each match must pass. With a check, each start gives a candidate. Without
    /// one, the matches are those that the `regex` crate would find.
    pub(super) check: Option<Check>,
    pub(super) lookahead: usize,
    /// The start state for each byte that may come before a match, and last for the start of the
    /// text.
    first_states: Vec<StateID>,
    /// The bytes that a match can start with.
    openers: Vec<bool>,
}

impl Pattern {
    pub(crate) fn new(source: &str) -> Result<Self, String> {
        let hir = regex_syntax::parse(source).map_err(|error| {
            format!(
                "it is not a valid pattern: {}",
                error.to_string().lines().last().unwrap_or_default()
            )
        })?;
        if hir.properties().minimum_len() == Some(0) {
            return Err("it matches the empty text; make some part of it required".to_owned());
        }
        let too_large =
            || "it needs too large an automaton; split it, or write [a-z0-9_] for \\w".to_owned();
        let nfa = thompson::Config::new().which_captures(thompson::WhichCaptures::None);
        let nfa = thompson::Compiler::new()
            .configure(nfa.nfa_size_limit(Some(MAX_AUTOMATON_BYTES)))
            .build_from_hir(&with_ascii_boundaries(hir))
            .map_err(|_| too_large())?;
        let config = dense::Config::new()
            .match_kind(MatchKind::LeftmostFirst)
            .start_kind(StartKind::Anchored)
            .accelerate(false)
            .dfa_size_limit(Some(MAX_AUTOMATON_BYTES))
            .determinize_size_limit(Some(MAX_AUTOMATON_BYTES));
        let dfa = dense::Builder::new()
            .configure(config)
            .build_from_nfa(&nfa)
            .map_err(|_| too_large())?;

        let first = |before| {
            dfa.start_state(
                &start::Config::new()
                    .anchored(Anchored::Yes)
                    .look_behind(before),
            )
        };
        let first_states = (0..=u8::MAX)
            .map(Some)
            .chain([None])
            .map(first)
            .collect::<Result<Vec<_>, _>>();
        let first_states = first_states.map_err(|error| error.to_string())?;
        let opens = |byte| {
            first_states
                .iter()
                .any(|state| !dfa.is_dead_state(dfa.next_state(*state, byte)))
        };
        let openers = (0..=u8::MAX).map(opens).collect();
        Ok(Self {
            dfa,
            starts: Starts::Anywhere,
            check: None,
            lookahead: 0,
            first_states,
            openers,
        })
    }

    /// Requires each match to pass `check`, which may read `lookahead` bytes past it.
    pub(crate) fn checked(self, starts: Starts, lookahead: usize, check: Check) -> Self {
        Self {
            starts,
            lookahead,
            check: Some(check),
            ..self
        }
    }

    pub(super) fn may_start(&self, after: After, byte: u8) -> bool {
        (self.starts == Starts::Anywhere || !after.is_in_word(byte))
            && self.openers.get(usize::from(byte)) == Some(&true)
    }

    pub(super) fn first_state(&self, before: Option<u8>) -> StateID {
        self.first_states
            .get(before.map_or(256, usize::from))
            .copied()
            .unwrap_or_default()
    }
}

/// Replaces Unicode word boundaries with ASCII ones. An automaton sees one byte to each side, which
/// is too little to tell whether a character of another script is a letter.
fn with_ascii_boundaries(hir: Hir) -> Hir {
    let each = |parts: Vec<Hir>| parts.into_iter().map(with_ascii_boundaries).collect();
    match hir.into_kind() {
        HirKind::Look(look) => Hir::look(match look {
            Look::WordUnicode => Look::WordAscii,
            Look::WordUnicodeNegate => Look::WordAsciiNegate,
            Look::WordStartUnicode => Look::WordStartAscii,
            Look::WordEndUnicode => Look::WordEndAscii,
            Look::WordStartHalfUnicode => Look::WordStartHalfAscii,
            Look::WordEndHalfUnicode => Look::WordEndHalfAscii,
            other => other,
        }),
        HirKind::Repetition(Repetition {
            min,
            max,
            greedy,
            sub,
        }) => Hir::repetition(Repetition {
            min,
            max,
            greedy,
            sub: Box::new(with_ascii_boundaries(*sub)),
        }),
        HirKind::Capture(group) => with_ascii_boundaries(*group.sub),
        HirKind::Concat(parts) => Hir::concat(each(parts)),
        HirKind::Alternation(parts) => Hir::alternation(each(parts)),
        HirKind::Class(class) => Hir::class(class),
        HirKind::Literal(literal) => Hir::literal(literal.0),
        HirKind::Empty => Hir::empty(),
    }
}
