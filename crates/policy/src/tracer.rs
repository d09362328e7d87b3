//! Follows a call's references back through what its session has read.

use std::cell::{LazyCell, OnceCell};

use wardkey_evidence::Json;
use wardkey_evidence::json::Object;

use crate::document::{Impact, Output, Tool};
use crate::provenance::echo::ValuePieces;
use crate::provenance::finder::Finder;
use crate::provenance::leaves::{leaves, leaves_at};
use crate::provenance::past_calls::{CallSearch, PastCall};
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

/// Finds the origins of the references of one call, or of several in one session. Give it the
/// session's calls in order.
pub struct Tracer<'a> {
    policy: &'a Policy,
    /// Whether the session has read private data.
    is_private: bool,
    has_only_targets: bool,
    traced: Vec<TracedReference<'a>>,
    /// Made at the first reading, when all references are known.
    finder: Option<Finder>,
    calls: Vec<PastCall>,
    has_written: bool,
}

/// One reference, with the best origin that has been found for it so far.
struct TracedReference<'a> {
    reference: &'a Reference,
    /// The tool of the reference's call.
    tool: &'a str,
    high_stakes: bool,
    /// The ways to write the value. Absent if nothing can vouch for it.
    spellings: Option<Spellings>,
    pieces: OnceCell<ValuePieces>,
    origin: Origin,
    /// Looks for a write that the model put the value into, from which any later result may have it.
    planting: CallSearch,
    /// Looks for a call that the model gave the value or its parts.
    handover: CallSearch,
    /// The position of the latest call whose result was found to only echo the value.
    echoed_by: Option<usize>,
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
                tool: &call.tool,
                high_stakes: tool.is_some_and(|tool| tool.high_stakes),
                spellings,
                pieces: OnceCell::new(),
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
                planting: CallSearch::default(),
                handover: CallSearch::default(),
                echoed_by: None,
                names_private_data: false,
                link: may_follow_a_site.then(|| LinkOnSite::new(value)).flatten(),
            });
        }
        Self {
            policy,
            is_private,
            has_only_targets,
            traced,
            finder: None,
            calls: Vec::new(),
            has_written: false,
        }
    }

    /// How many origins [`Self::finish`] will give.
    pub fn origin_count(&self) -> usize {
        self.traced.len()
    }

    /// Also traces the references of `other`, after its own. The two must be of one session and one
    /// set of labels, and have read nothing yet.
    #[must_use]
    pub fn join(mut self, other: Self) -> Self {
        self.has_only_targets |= other.has_only_targets;
        self.traced.extend(other.traced);
        self
    }

    /// Whether reading on could change nothing that matters, once the remembered calls are read.
    pub fn is_done(&self) -> bool {
        let is_settled = |traced: &TracedReference<'_>| {
            traced.spellings.is_none() || traced.origin.vouches(traced.high_stakes)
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
                self.search(text, |traced, text, _| {
                    let found = (Basis::User, Some(Clearance::Public));
                    traced.raise(found, source, |spellings, _| spellings.is(text));
                    traced.note_naming(|site| site.is(text));
                });
            }),
            Reading::Untrusted(text) => self.search(&Text::new("", text), |traced, text, _| {
                traced.note_mention(text, source);
            }),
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

    /// Visits each reference that `text` may have, with the text and the calls that have been read.
    fn search(
        &mut self,
        text: &Text<'_>,
        mut visit: impl FnMut(&mut TracedReference<'a>, &Text<'_>, &[PastCall]),
    ) {
        let finder = self
            .finder
            .get_or_insert_with(|| Finder::new(self.traced.iter().map(TracedReference::forms)));
        finder.search(text, |index, text| {
            if let Some(traced) = self.traced.get_mut(index) {
                visit(traced, text, &self.calls);
            }
        });
    }

    /// Lets what a person wrote vouch for the values and the sites that it names.
    fn read_prose(&mut self, basis: Basis, text: &str, source: &Source) {
        self.search(&Text::new("", text), |traced, text, _| {
            let high_stakes = traced.high_stakes;
            let is_said = |spellings: &Spellings, argument: &str| {
                spellings.is_said_in(text, argument, high_stakes)
            };
            traced.raise((basis, Some(Clearance::Public)), source, is_said);
            traced.note_naming(|site| is_said(site, ""));
        });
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
            self.search(&Text::new("", &approved.value), |traced, text, _| {
                let is_same_use = tool == traced.tool
                    && traced
                        .reference
                        .arguments()
                        .all(|argument| approved.arguments().any(|other| other == argument));
                let is_guarded = traced.high_stakes && traced.reference.is_target;
                traced.raise((Basis::Approved, clearance), source, |spellings, _| {
                    (is_same_use || spellings.is_token() && !is_guarded) && spellings.is(text)
                });
                traced.note_naming(|site| site.is(text));
            });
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
        let clearance = (!tool.private).then_some(Clearance::Public);
        self.calls.push(PastCall::new(arguments.clone(), is_write));
        self.has_written |= is_write;

        if tool.private {
            leaves(arguments, &mut |text| {
                self.search(text, |traced, text, _| {
                    let spellings = traced.spellings.as_ref();
                    traced.names_private_data |= spellings.is_some_and(|value| value.is(text));
                });
            });
        }
        if let Some(result) = result.filter(|_| tool.output == Output::Untrusted) {
            // The model could build any link by writes, as in a file. It could do so by a query or a
            // memory too, which matters once it has private data to send.
            let needs_the_site = self.has_written || self.is_private;
            let visited = LazyCell::new(|| VisitedHosts::of(arguments, &tool.targets));
            leaves(result, &mut |text| {
                self.search(text, |traced, text, calls| {
                    traced.note_mention(text, source);
                    if has_returned && traced.link.is_some() {
                        let visited = needs_the_site.then(|| &*visited);
                        traced.note_link(text, visited, calls, (source, clearance));
                    }
                });
            });
        }
        if let Some((result, basis)) = result.filter(|_| has_returned).zip(basis_of(tool)) {
            let mut vouch = |text: &Text<'_>| {
                self.search(text, |traced, text, calls| {
                    traced.note_result(text, calls, (basis, clearance), source);
                });
            };
            match tool.trusted_fields.as_slice() {
                [] => leaves(result, &mut vouch),
                fields => leaves_at(result, fields, &mut vouch),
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
    /// Every way to write the value, or a site that it lies on.
    fn forms(&self) -> Vec<&str> {
        let sites = self.link.iter().flat_map(LinkOnSite::site_spellings);
        let all = self.spellings.iter().chain(sites);
        all.flat_map(|spellings| &spellings.forms)
            .map(String::as_str)
            .collect()
    }

    /// Lets a text in the result of the last of `calls` vouch for the value, unless the model gave it
    /// to that call or to an earlier write.
    fn note_result(
        &mut self,
        text: &Text<'_>,
        calls: &[PastCall],
        (basis, clearance): (Basis, Option<Clearance>),
        source: &Source,
    ) {
        let (Some(spellings), Some((call, earlier))) = (&self.spellings, calls.split_last()) else {
            return;
        };
        let is_given = |argument| spellings.is_given_in(text, argument);
        let is_open = self.origin.basis < basis && self.echoed_by != Some(earlier.len());
        if !is_open || !self.reference.arguments().all(is_given) {
            return;
        }
        let value = self
            .pieces
            .get_or_init(|| ValuePieces::of(&self.reference.value));
        if call.could_give(value) || self.planting.any(earlier, |call| call.could_keep(value)) {
            self.echoed_by = Some(earlier.len());
        } else {
            self.raise((basis, clearance), source, |_, _| true);
        }
    }

    /// Notes that `text` has the whole link, unless the model has given that to one of `calls`.
    fn note_link(
        &mut self,
        text: &Text<'_>,
        visited: Option<&VisitedHosts>,
        calls: &[PastCall],
        (source, clearance): (&Source, Option<Clearance>),
    ) {
        let Some(link) = self
            .link
            .as_mut()
            .filter(|link| link.is_first_read_in(text, visited))
        else {
            return;
        };
        let value = self
            .pieces
            .get_or_init(|| ValuePieces::of(&self.reference.value));
        if !self.handover.any(calls, |call| call.could_give(value)) {
            link.note_read(source, clearance);
        }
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
