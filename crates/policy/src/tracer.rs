//! Follows a call's references back through what its session has read.

use std::cell::LazyCell;

use wardkey_evidence::Json;
use wardkey_evidence::json::Object;

use crate::document::{Impact, Output, Tool};
use crate::provenance::echo::ArgumentPieces;
use crate::provenance::leaves::{leaves, leaves_at};
use crate::provenance::sites::{LinkOnSite, VisitedHosts};
use crate::provenance::spelling::{Spellings, Text};
use crate::provenance::{self, Basis, Clearance, MAX_REFERENCES, Origin, Reference};
use crate::{Call, Policy, Source};

/// The longest value that is traced. Nothing vouches for a longer one.
const MAX_VALUE_BYTES: usize = 4096;

/// Something that a session's model has read.
#[derive(Clone, Debug)]
pub enum Reading {
    /// The user's words.
    Words(String),
    /// A value that the host knows the user to have chosen.
    Choice(Json),
    /// A system prompt that only the operator and the host wrote.
    SystemPrompt(String),
    /// An outsider's words.
    Untrusted(String),
    /// A call whose approval also allowed its targets for later calls.
    Remembered {
        /// The tool's name.
        tool: String,
        /// The arguments that were approved.
        arguments: Object,
        /// What the approval says for its targets in a session that has read private data.
        clearance: Option<Clearance>,
    },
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
    tool: &'a str,
    high_stakes: bool,
    /// Whether the session has read private data.
    is_private: bool,
    has_only_targets: bool,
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
    /// Whether a private tool was given the value. It may then name private data, as a path does.
    names_private_data: bool,
    /// Present if the value is a link that naming its site could vouch for.
    link: Option<LinkOnSite>,
}

impl<'a> Tracer<'a> {
    pub(crate) fn new(
        policy: &'a Policy,
        call: &'a Call,
        references: &'a [Reference],
        is_private: bool,
    ) -> Self {
        let tool = policy.tool(&call.tool);
        let books = tool.map_or(&[][..], |tool| &tool.address_books);
        let books = Vec::from_iter(books.iter().filter_map(|name| policy.books.get(name)));
        let has_only_targets = tool.is_some_and(|tool| tool.gets_only_targets(&call.arguments));
        let mut traced = Vec::new();
        for (index, reference) in references.iter().enumerate() {
            let Reference {
                value,
                argument,
                is_target,
                ..
            } = reference;
            let is_traceable = index < MAX_REFERENCES
                && reference.unchecked.is_none()
                && value.len() <= MAX_VALUE_BYTES
                && value.contains(char::is_alphanumeric);
            let spellings = is_traceable.then(|| Spellings::of(value, argument));
            let is_listed = spellings
                .as_ref()
                .is_some_and(|spellings| books.iter().any(|book| book.has(value, spellings)));
            // An attacker may own a page on the site, so nothing of the model's may be sent there.
            let may_follow_a_site = is_traceable && (has_only_targets || !is_target);
            traced.push(TracedReference {
                reference,
                spellings,
                origin: Origin {
                    target: *is_target,
                    basis: if is_listed {
                        Basis::AddressBook
                    } else {
                        Basis::Unknown
                    },
                    source: None,
                    clearance: is_listed.then_some(Clearance::Public),
                },
                is_planted: false,
                names_private_data: false,
                link: may_follow_a_site
                    .then(|| LinkOnSite::new(value, is_private))
                    .flatten(),
            });
        }
        Self {
            policy,
            tool: &call.tool,
            high_stakes: tool.is_some_and(|tool| tool.high_stakes),
            is_private,
            has_only_targets,
            traced,
        }
    }

    /// Whether reading on could change nothing that matters, once the remembered calls are read.
    pub fn is_done(&self) -> bool {
        let is_settled = |traced: &TracedReference<'_>| {
            traced.spellings.is_none() || traced.origin.vouches(self.high_stakes)
        };
        // Any call may yet show that a target names private data.
        !(self.is_private && self.has_only_targets) && self.traced.iter().all(is_settled)
    }

    /// Searches one more text that the session has read, and updates the origins.
    pub fn read(&mut self, reading: &Reading, source: &Source) {
        match reading {
            Reading::Words(text) => self.read_prose(Basis::User, text, source),
            Reading::SystemPrompt(text) => {
                // Hosts add the server's lines on held calls, which quote a model and a reviewer.
                let own = Vec::from_iter(text.lines().filter(|line| !line.contains("` (act_")));
                self.read_prose(Basis::SystemPrompt, &own.join("\n"), source);
            }
            Reading::Choice(value) => leaves(value, &mut |text| {
                for traced in &mut self.traced {
                    let found = (Basis::User, Some(Clearance::Public));
                    traced.raise(found, source, |spellings, _| spellings.is(text));
                    traced.note_naming(|site| site.is(text));
                }
            }),
            Reading::Untrusted(text) => {
                let text = Text::new("", text);
                for traced in &mut self.traced {
                    traced.note_mention(&text, source);
                }
            }
            Reading::Remembered {
                tool,
                arguments,
                clearance,
            } => {
                self.read_remembered(tool, arguments, *clearance, source);
            }
            Reading::Call {
                tool,
                arguments,
                result,
                has_returned,
            } => {
                self.read_call(tool, arguments, result.as_ref(), *has_returned, source);
            }
        }
    }

    /// The origin of each reference, in order.
    pub fn finish(self) -> Vec<Origin> {
        let mut origins = Vec::new();
        for mut traced in self.traced {
            if let Some((source, clearance)) = traced.link.take().and_then(LinkOnSite::voucher) {
                traced.raise((Basis::Site, clearance), &source, |_, _| true);
            }
            let is_public = traced.origin.clearance == Some(Clearance::Public);
            if !self.is_private || is_public && traced.names_private_data {
                traced.origin.clearance = None;
            }
            origins.push(traced.origin);
        }
        origins
    }

    /// Lets what a person wrote vouch for the values and the sites that it names.
    fn read_prose(&mut self, basis: Basis, text: &str, source: &Source) {
        let text = Text::new("", text);
        let is_said = |spellings: &Spellings, argument: &str| {
            spellings.is_said_in(&text, argument, self.high_stakes)
        };
        for traced in &mut self.traced {
            traced.raise((basis, Some(Clearance::Public)), source, is_said);
            traced.note_naming(|site| is_said(site, ""));
        }
    }

    /// Lets a remembered approval vouch for its call's targets. Whoever approved saw one tool and
    /// its arguments, so only an address, a path or a code counts elsewhere, and not for high stakes.
    fn read_remembered(
        &mut self,
        tool: &str,
        arguments: &Object,
        clearance: Option<Clearance>,
        source: &Source,
    ) {
        let targets = self.policy.tool(tool).map_or(&[][..], |tool| &tool.targets);
        let approved = provenance::references(arguments, targets);
        for approved in approved.iter().filter(|reference| reference.is_target) {
            let text = Text::new("", &approved.value);
            for traced in &mut self.traced {
                let is_same_use = tool == self.tool
                    && traced
                        .reference
                        .arguments()
                        .all(|argument| approved.arguments().any(|other| other == argument));
                let is_guarded = self.high_stakes && traced.reference.is_target;
                traced.raise((Basis::Approved, clearance), source, |spellings, _| {
                    (is_same_use || spellings.is_token() && !is_guarded) && spellings.is(&text)
                });
                traced.note_naming(|site| site.is(&text));
            }
        }
    }

    /// Reads a call's arguments, and its result if it has one. A result vouches, as far as its tool is
    /// trusted, for the values that the tool was not given.
    fn read_call(
        &mut self,
        name: &str,
        arguments: &Json,
        result: Option<&Json>,
        has_returned: bool,
        source: &Source,
    ) {
        let undeclared = Tool::default();
        let tool = self.policy.tool(name).unwrap_or(&undeclared);
        let is_write = tool.effect != Impact::Read;
        let pieces = LazyCell::new(|| ArgumentPieces::of(arguments));
        let visited = LazyCell::new(|| VisitedHosts::of(arguments, &tool.targets));
        let clearance = (!tool.private).then_some(Clearance::Public);

        if tool.private {
            leaves(arguments, &mut |text| {
                for traced in &mut self.traced {
                    traced.names_private_data |= traced
                        .spellings
                        .as_ref()
                        .is_some_and(|value| value.is(text));
                }
            });
        }
        for traced in &mut self.traced {
            if let Some(link) = traced.link.as_mut().filter(|link| link.is_sought()) {
                link.note_call(is_write, pieces.could_give(&traced.reference.value));
            }
        }
        if let Some(result) = result.filter(|_| tool.output == Output::Untrusted) {
            leaves(result, &mut |text| {
                for traced in &mut self.traced {
                    traced.note_mention(text, source);
                    if let Some(link) = traced
                        .link
                        .as_mut()
                        .filter(|link| has_returned && link.is_sought())
                    {
                        link.note_text(text, &visited, source, clearance);
                    }
                }
            });
        }
        if let Some((result, basis)) = result.filter(|_| has_returned).zip(basis_of(tool)) {
            let is_no_echo = |traced: &&mut TracedReference<'_>| {
                traced.is_open(basis) && !pieces.could_give(&traced.reference.value)
            };
            let mut open = Vec::from_iter(self.traced.iter_mut().filter(is_no_echo));
            let mut vouch = |text: &Text<'_>| {
                for traced in &mut open {
                    traced.raise((basis, clearance), source, |spellings, argument| {
                        spellings.is_given_in(text, argument)
                    });
                }
            };
            match tool.trusted_fields.as_slice() {
                [] => leaves(result, &mut vouch),
                fields => leaves_at(result, fields, &mut vouch),
            }
        }
        if is_write {
            for traced in self
                .traced
                .iter_mut()
                .filter(|traced| traced.is_open(Basis::Owned))
            {
                traced.is_planted = pieces.could_keep(&traced.reference.value);
            }
        }
    }
}

/// The basis that a result of `tool` gives the values that it vouches for, if it vouches for any.
fn basis_of(tool: &Tool) -> Option<Basis> {
    match tool.output {
        Output::Untrusted if tool.trusted_fields.is_empty() => None,
        Output::Neutral => None,
        Output::Untrusted | Output::Trusted => Some(Basis::Result),
        Output::EndUser => Some(Basis::Owned),
    }
}

impl TracedReference<'_> {
    /// Whether a later result could still raise the value's origin to `basis`.
    fn is_open(&self, basis: Basis) -> bool {
        self.spellings.is_some() && !self.is_planted && self.origin.basis < basis
    }

    /// Makes `source` the value's origin, if it would be a better one and `is_found` accepts it.
    fn raise(
        &mut self,
        (basis, clearance): (Basis, Option<Clearance>),
        source: &Source,
        is_found: impl Fn(&Spellings, &str) -> bool,
    ) {
        if (self.origin.basis, self.origin.clearance) < (basis, clearance)
            && self.spellings.as_ref().is_some_and(|spellings| {
                self.reference
                    .arguments()
                    .all(|argument| is_found(spellings, argument))
            })
        {
            self.origin.basis = basis;
            self.origin.clearance = clearance;
            self.origin.source = Some(source.clone());
        }
    }

    fn note_mention(&mut self, text: &Text<'_>, source: &Source) {
        self.raise((Basis::Untrusted, None), source, |spellings, _| {
            spellings.is_mentioned_in(text)
        });
    }

    /// Notes that the site of the value is named, if `is_named` accepts a way to name it.
    fn note_naming(&mut self, is_named: impl Fn(&Spellings) -> bool) {
        if let Some(link) = &mut self.link {
            link.note_naming(is_named);
        }
    }
}
