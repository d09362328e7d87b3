//! Matches a pattern with lookaheads and lookbehinds, in time linear in the text.
//!
//! Whether a lookaround holds depends only on the position. So one pass over the text finds all the
//! positions where it does: forward for a lookbehind, and backward for a lookahead. The pattern
//! around it then treats it as it would `^`. Each pass follows all paths of an automaton at once.

use regex_automata::util::look::{self, LookMatcher};
use regex_syntax::hir::{
    Capture, Class, ClassUnicode, ClassUnicodeRange, Hir, HirKind, Look, Repetition,
};

/// The most states in all of a pattern's automata. A count such as `{1000}` is written out.
const MAX_STATES: usize = 50_000;
/// How each lookaround opens, and the name of the group that stands for it while it is parsed.
const OPENINGS: [(&str, &str); 4] = [
    ("(?=", "__ahead_is"),
    ("(?!", "__ahead_not"),
    ("(?<=", "__behind_is"),
    ("(?<!", "__behind_not"),
];

/// A compiled pattern.
pub(super) struct Matcher {
    states: Vec<State>,
    /// The passes in the order in which they run: a lookaround before what contains it, and the whole
    /// pattern last.
    passes: Vec<Pass>,
}

struct Pass {
    start: usize,
    is_backward: bool,
}

/// One state of an automaton. Each number but `pass` is the position of a state that follows.
enum State {
    Char(ClassUnicode, usize),
    Either(Vec<usize>),
    Boundary(look::Look, usize),
    Lookaround {
        pass: usize,
        is_wanted: bool,
        next: usize,
    },
    Match,
}

impl Matcher {
    /// Compiles a pattern in Rust's syntax. Gives `None` if it has a backreference, or is too large.
    pub(super) fn new(pattern: &str) -> Option<Self> {
        let parsed = regex_syntax::parse(&with_named_groups(pattern)).ok()?;
        let mut matcher = Self {
            states: Vec::new(),
            passes: Vec::new(),
        };
        matcher.add_pass(&parsed, false)?;
        Some(matcher)
    }

    /// Whether the pattern matches anywhere in `text`. `spend` is told of the steps as they are
    /// taken, and ends the search by giving `None`.
    pub(super) fn is_match(&self, text: &str, spend: &dyn Fn(usize) -> Option<()>) -> Option<bool> {
        spend(self.states.len())?;
        let mut visited_at = vec![usize::MAX; self.states.len()];
        let mut results = Vec::new();
        for pass in &self.passes {
            results.push(self.run(pass, text, &results, &mut visited_at, spend)?);
        }
        Some(results.last()?.contains(&true))
    }

    /// For each byte's position, whether a match of `pass` that began anywhere gets there.
    fn run(
        &self,
        pass: &Pass,
        text: &str,
        earlier: &[Vec<bool>],
        visited_at: &mut [usize],
        spend: &dyn Fn(usize) -> Option<()>,
    ) -> Option<Vec<bool>> {
        let boundaries = LookMatcher::new();
        let mut is_matched = vec![false; text.len() + 1];
        let mut chars = text.chars();
        let mut at = if pass.is_backward { text.len() } else { 0 };
        let mut open = Vec::new();
        let mut following = Vec::new();
        loop {
            let read = if pass.is_backward {
                chars.next_back()
            } else {
                chars.next()
            };
            let mut steps = 0;
            open.push(pass.start);
            while let Some(state) = open.pop() {
                steps += 1;
                if std::mem::replace(visited_at.get_mut(state)?, at) == at {
                    continue;
                }
                match self.states.get(state)? {
                    State::Char(class, next) if read.is_some_and(|c| has(class, c)) => {
                        following.push(*next)
                    }
                    State::Either(choices) => open.extend(choices),
                    State::Boundary(look, next)
                        if boundaries.matches(*look, text.as_bytes(), at) =>
                    {
                        open.push(*next)
                    }
                    State::Lookaround {
                        pass,
                        is_wanted,
                        next,
                    } if earlier.get(*pass)?.get(at)? == is_wanted => open.push(*next),
                    State::Match => *is_matched.get_mut(at)? = true,
                    State::Char(..) | State::Boundary(..) | State::Lookaround { .. } => {}
                }
            }
            spend(steps)?;
            match read {
                Some(c) if pass.is_backward => at -= c.len_utf8(),
                Some(c) => at += c.len_utf8(),
                None => return Some(is_matched),
            }
            std::mem::swap(&mut open, &mut following);
        }
    }

    /// Adds a pass for `hir`, and gives its position.
    fn add_pass(&mut self, hir: &Hir, is_backward: bool) -> Option<usize> {
        let end = self.push(State::Match)?;
        let start = self.add(hir, is_backward, end)?;
        self.passes.push(Pass { start, is_backward });
        Some(self.passes.len() - 1)
    }

    /// Adds the states that match `hir` and go on to `next`, and gives the first.
    fn add(&mut self, hir: &Hir, is_backward: bool, mut next: usize) -> Option<usize> {
        match hir.kind() {
            HirKind::Empty => Some(next),
            HirKind::Literal(literal) => {
                for c in last_read_first(str::from_utf8(&literal.0).ok()?.chars(), is_backward) {
                    let class = ClassUnicode::new([ClassUnicodeRange::new(c, c)]);
                    next = self.push(State::Char(class, next))?;
                }
                Some(next)
            }
            HirKind::Class(Class::Unicode(class)) => self.push(State::Char(class.clone(), next)),
            HirKind::Class(Class::Bytes(class)) => {
                self.push(State::Char(class.to_unicode_class()?, next))
            }
            HirKind::Look(look) => self.push(State::Boundary(boundary(*look)?, next)),
            HirKind::Concat(parts) => {
                for part in last_read_first(parts.iter(), is_backward) {
                    next = self.add(part, is_backward, next)?;
                }
                Some(next)
            }
            HirKind::Alternation(choices) => {
                let starts = choices
                    .iter()
                    .map(|choice| self.add(choice, is_backward, next));
                let starts = starts.collect::<Option<_>>()?;
                self.push(State::Either(starts))
            }
            HirKind::Repetition(repetition) => self.add_repetition(repetition, is_backward, next),
            HirKind::Capture(Capture {
                name: Some(name),
                sub,
                ..
            }) if OPENINGS.iter().any(|(_, group)| name.starts_with(group)) => {
                let pass = self.add_pass(sub, name.starts_with("__ahead"))?;
                let is_wanted = name.contains("_is");
                self.push(State::Lookaround {
                    pass,
                    is_wanted,
                    next,
                })
            }
            HirKind::Capture(group) => self.add(&group.sub, is_backward, next),
        }
    }

    fn add_repetition(
        &mut self,
        repetition: &Repetition,
        is_backward: bool,
        end: usize,
    ) -> Option<usize> {
        let Repetition { min, max, sub, .. } = repetition;
        let mut next = end;
        match max {
            None => {
                next = self.push(State::Either(Vec::new()))?;
                let again = self.add(sub, is_backward, next)?;
                *self.states.get_mut(next)? = State::Either(vec![again, end]);
            }
            Some(max) => {
                for _ in *min..*max {
                    let once_more = self.add(sub, is_backward, next)?;
                    next = self.push(State::Either(vec![once_more, end]))?;
                }
            }
        }
        for _ in 0..*min {
            let once_more = self.add(sub, is_backward, next)?;
            next = self.push(State::Either(vec![once_more]))?;
        }
        Some(next)
    }

    fn push(&mut self, state: State) -> Option<usize> {
        self.states.push(state);
        (self.states.len() <= MAX_STATES).then(|| self.states.len() - 1)
    }
}

/// `pattern` with each lookaround written as a named group, which Rust's parser takes.
fn with_named_groups(pattern: &str) -> String {
    let mut written = String::new();
    let mut rest = pattern;
    let mut open_classes = 0_usize;
    loop {
        let lookaround = OPENINGS
            .iter()
            .find_map(|(opening, name)| Some((name, rest.strip_prefix(opening)?)));
        if let Some((name, inside)) = lookaround.filter(|_| open_classes == 0) {
            written += &format!("(?P<{name}{}>", inside.len());
            rest = inside;
            continue;
        }
        let mut chars = rest.chars();
        let Some(c) = chars.next() else {
            return written;
        };
        written.push(c);
        match c {
            '\\' => written.extend(chars.next()),
            '[' => open_classes += 1,
            ']' => open_classes = open_classes.saturating_sub(1),
            _ => {}
        }
        rest = chars.as_str();
    }
}

/// `items` in the order in which their states are added, since each must know the one after it.
fn last_read_first<T>(items: impl Iterator<Item = T>, is_backward: bool) -> Vec<T> {
    let mut items = Vec::from_iter(items);
    if !is_backward {
        items.reverse();
    }
    items
}

fn has(class: &ClassUnicode, c: char) -> bool {
    let ranges = class.ranges();
    let first = ranges.partition_point(|range| range.end() < c);
    ranges.get(first).is_some_and(|range| range.start() <= c)
}

/// The two crates number their boundaries alike.
fn boundary(look: Look) -> Option<look::Look> {
    look::Look::from_repr(look.as_repr())
}
