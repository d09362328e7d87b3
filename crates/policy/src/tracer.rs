//! Follows a call's references back through what its session has read.

use std::cell::LazyCell;

use wardkey_evidence::Json;

use crate::document::Tool;
use crate::provenance::echo::ArgumentPieces;
use crate::provenance::leaves::leaves;
use crate::provenance::spelling::{Spellings, Text};
use crate::provenance::{Basis, MAX_REFERENCES, Origin, Reference};
use crate::{Label, Policy, Source};

/// The longest value that is traced. Nothing vouches for a longer one.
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
    /// A tool call. Its arguments and its result may each be JSON in a string. Calls may overlap,
    /// so the tracer should read a write without its result at the point where it began, and any
    /// call with its result at the point where the result came.
    Call {
        /// The tool's name.
        tool: String,
        /// The arguments that the model gave the tool.
        arguments: Json,
        /// What the tool returned or threw, if that is known.
        result: Option<Json>,
        /// Whether the tool returned.
        has_returned: bool,
    },
}

/// Finds the origins of one call's references. Give it the session's calls in order.
pub struct Tracer<'a> {
    policy: &'a Policy,
    high_stakes: bool,
    traced: Vec<TracedReference<'a>>,
}

/// One reference, with the best origin that has been found for it so far.
struct TracedReference<'a> {
    reference: &'a Reference,
    /// The ways to write the value. Absent if nothing can vouch for it.
    spellings: Option<Spellings>,
    origin: Origin,
    /// Whether the model has put the value into a write, from which any later result may have it.
    is_planted: bool,
}

impl<'a> Tracer<'a> {
    pub(crate) fn new(
        policy: &'a Policy,
        tool: Option<&Tool>,
        references: &'a [Reference],
    ) -> Self {
        let names = tool.map_or(&[][..], |tool| &tool.address_books);
        let start_trace = |(index, reference): (usize, &'a Reference)| {
            let Reference {
                value, is_target, ..
            } = reference;
            let is_traceable = index < MAX_REFERENCES
                && reference.unchecked.is_none()
                && value.len() <= MAX_VALUE_BYTES
                && value.contains(char::is_alphanumeric);
            let spellings = is_traceable.then(|| Spellings::of(value, &reference.argument));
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
            TracedReference {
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
        let traced = references.iter().enumerate().map(start_trace).collect();
        Self {
            policy,
            high_stakes: tool.is_some_and(|tool| tool.high_stakes),
            traced,
        }
    }

    /// Whether reading on could change nothing that matters.
    pub fn is_done(&self) -> bool {
        self.traced
            .iter()
            .all(|traced| traced.spellings.is_none() || traced.origin.vouches(self.high_stakes))
    }

    /// Searches one more text that the session has read, and updates the origins.
    pub fn read(&mut self, reading: &Reading, source: &Source) {
        match reading {
            Reading::Words(text) => {
                let text = Text::new("", text);
                let is_high_stakes = self.high_stakes;
                self.raise(Basis::User, source, |spellings, argument| {
                    spellings.is_said_in(&text, argument, is_high_stakes)
                });
            }
            Reading::Choice(value) => leaves(value, &mut |text| {
                self.raise(Basis::User, source, |spellings, _| spellings.is(text));
            }),
            Reading::Untrusted(text) => self.read_untrusted(&Text::new("", text), source),
            Reading::Call {
                tool,
                arguments,
                result,
                has_returned,
            } => {
                let is_trusted = !self.policy.result_labels(tool).contains(&Label::Untrusted);
                let argument_pieces = LazyCell::new(|| ArgumentPieces::of(arguments));
                match result {
                    Some(result) if !is_trusted => {
                        leaves(result, &mut |text| self.read_untrusted(text, source))
                    }
                    Some(result) if *has_returned => {
                        self.read_trusted_result(result, &argument_pieces, source)
                    }
                    _ => {}
                }
                if self.policy.writes(tool) {
                    for traced in self.traced.iter_mut().filter(|traced| traced.is_open()) {
                        traced.is_planted = argument_pieces.could_keep(&traced.reference.value);
                    }
                }
            }
        }
    }

    /// The origin of each reference, in order.
    pub fn finish(self) -> Vec<Origin> {
        self.traced
            .into_iter()
            .map(|traced| traced.origin)
            .collect()
    }

    /// Lets a trusted tool's result vouch for the values in it that the tool was not given.
    fn read_trusted_result(
        &mut self,
        result: &Json,
        argument_pieces: &ArgumentPieces,
        source: &Source,
    ) {
        let is_no_echo = |traced: &&mut TracedReference<'_>| {
            traced.is_open() && !argument_pieces.could_give(&traced.reference.value)
        };
        let mut open = Vec::from_iter(self.traced.iter_mut().filter(is_no_echo));
        leaves(result, &mut |text| {
            for traced in &mut open {
                traced.raise(Basis::Result, source, |spellings, argument| {
                    spellings.is_given_in(text, argument)
                });
            }
        });
    }

    /// Marks the values that an untrusted text mentions, unless they have a better origin.
    fn read_untrusted(&mut self, text: &Text<'_>, source: &Source) {
        self.raise(Basis::Untrusted, source, |spellings, _| {
            spellings.is_mentioned_in(text)
        });
    }

    /// Raises to `basis` the origin of each value that `is_found` accepts.
    fn raise(
        &mut self,
        basis: Basis,
        source: &Source,
        is_found: impl Fn(&Spellings, &str) -> bool,
    ) {
        for traced in &mut self.traced {
            traced.raise(basis, source, &is_found);
        }
    }
}

impl TracedReference<'_> {
    /// Whether a later result could still vouch for the value.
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
            self.origin.basis = basis;
            self.origin.source = Some(source.clone());
        }
    }
}
