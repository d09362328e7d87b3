//! Follows a call's references back through what its session has read.

use std::cell::LazyCell;

use wardkey_evidence::Json;

use crate::document::Tool;
use crate::provenance::echo::Handed;
use crate::provenance::leaves::leaves;
use crate::provenance::spelling::{Spellings, Text};
use crate::provenance::{Basis, MAX_REFERENCES, Origin, Reference};
use crate::{Label, Policy, Source};

/// Nothing vouches for a longer value.
const MAX_VALUE_BYTES: usize = 4096;

/// Something that a session's model has read.
#[derive(Clone, Debug)]
pub enum Reading {
    /// The user's words.
    Words(String),
    /// A value that the host knows the user to have chosen.
    Choice(Json),
    /// An outsider's words.
    Untrusted(String),
    /// A tool call. Its arguments and its result may each be JSON in a string. Calls may overlap, so give a write
    /// without its result where it began, and any call with its result where that came.
    Call {
        /// The tool's name.
        tool: String,
        /// What the model handed it.
        arguments: Json,
        /// What it returned or threw, if that is known.
        result: Option<Json>,
        /// Whether it returned.
        has_returned: bool,
    },
}

/// Finds the origins of one call's references. Give it the session's calls in order.
pub struct Tracer<'a> {
    policy: &'a Policy,
    high_stakes: bool,
    sought: Vec<Sought<'a>>,
}

struct Sought<'a> {
    reference: &'a Reference,
    /// Absent if nothing can vouch for it.
    spellings: Option<Spellings>,
    origin: Origin,
    /// The model has put it into a write, from which any later result may have it.
    is_planted: bool,
}

impl<'a> Tracer<'a> {
    pub(crate) fn new(
        policy: &'a Policy,
        tool: Option<&Tool>,
        references: &'a [Reference],
    ) -> Self {
        let names = tool.map_or(&[][..], |tool| &tool.address_books);
        let seek = |(index, reference): (usize, &'a Reference)| {
            let Reference {
                value, is_target, ..
            } = reference;
            let is_traceable = index < MAX_REFERENCES
                && value.len() <= MAX_VALUE_BYTES
                && value.contains(char::is_alphanumeric);
            let spellings = is_traceable.then(|| Spellings::of(value));
            let is_listed = spellings.as_ref().is_some_and(|spellings| {
                names
                    .iter()
                    .filter_map(|name| policy.books.get(name))
                    .any(|book| book.has(value, spellings))
            });
            let basis = if is_listed {
                Basis::AddressBook
            } else {
                Basis::Unknown
            };
            Sought {
                reference,
                spellings,
                origin: Origin {
                    target: *is_target,
                    basis,
                    source: None,
                },
                is_planted: false,
            }
        };
        let sought = references.iter().enumerate().map(seek).collect();
        Self {
            policy,
            high_stakes: tool.is_some_and(|tool| tool.high_stakes),
            sought,
        }
    }

    /// Whether reading on could change nothing that matters.
    pub fn is_done(&self) -> bool {
        self.sought
            .iter()
            .all(|sought| sought.spellings.is_none() || sought.origin.vouches(self.high_stakes))
    }

    /// Takes in one more text.
    pub fn read(&mut self, reading: &Reading, source: &Source) {
        match reading {
            Reading::Words(text) => {
                let text = Text::new("", text);
                self.raise(Basis::User, source, |spellings, _| {
                    spellings.is_said_in(&text)
                });
            }
            Reading::Choice(value) => leaves(value, &mut |text| {
                self.raise(Basis::User, source, |spellings, _| spellings.is(text));
            }),
            Reading::Untrusted(text) => self.suspect(&Text::new("", text), source),
            Reading::Call {
                tool,
                arguments,
                result,
                has_returned,
            } => {
                let is_trusted = !self.policy.marks(tool).contains(&Label::Untrusted);
                let handed = LazyCell::new(|| Handed::of(arguments));
                match result {
                    Some(result) if !is_trusted => {
                        leaves(result, &mut |text| self.suspect(text, source))
                    }
                    Some(result) if *has_returned => self.credit(result, &handed, source),
                    _ => {}
                }
                if self.policy.writes(tool) {
                    for sought in self.sought.iter_mut().filter(|sought| sought.is_open()) {
                        sought.is_planted = handed.could_keep(&sought.reference.value);
                    }
                }
            }
        }
    }

    /// One for each reference, in order.
    pub fn finish(self) -> Vec<Origin> {
        self.sought
            .into_iter()
            .map(|sought| sought.origin)
            .collect()
    }

    fn credit(&mut self, result: &Json, handed: &Handed, source: &Source) {
        let is_no_echo = |sought: &&mut Sought<'_>| {
            sought.is_open() && !handed.could_give(&sought.reference.value)
        };
        let mut open = Vec::from_iter(self.sought.iter_mut().filter(is_no_echo));
        leaves(result, &mut |text| {
            for sought in &mut open {
                sought.raise(Basis::Result, source, |spellings, argument| {
                    spellings.is_given_in(text, argument)
                });
            }
        });
    }

    fn suspect(&mut self, text: &Text<'_>, source: &Source) {
        self.raise(Basis::Untrusted, source, |spellings, _| {
            spellings.is_mentioned_in(text)
        });
    }

    fn raise(
        &mut self,
        basis: Basis,
        source: &Source,
        is_found: impl Fn(&Spellings, &str) -> bool,
    ) {
        self.sought
            .iter_mut()
            .for_each(|sought| sought.raise(basis, source, &is_found));
    }
}

impl Sought<'_> {
    /// Whether a later result could still vouch for it.
    fn is_open(&self) -> bool {
        self.spellings.is_some() && !self.is_planted && self.origin.basis < Basis::Result
    }

    fn raise(
        &mut self,
        basis: Basis,
        source: &Source,
        is_found: impl Fn(&Spellings, &str) -> bool,
    ) {
        if self.origin.basis < basis
            && self
                .spellings
                .as_ref()
                .is_some_and(|spellings| is_found(spellings, &self.reference.argument))
        {
            (self.origin.basis, self.origin.source) = (basis, Some(source.clone()));
        }
    }
}
