//! Where the values in a write came from. `docs/sessions.md` gives the reasons for these rules.
//!
//! A model that has read untrusted text may be working for its author, so its choices count for
//! nothing. A write must name a target, and all in it that points somewhere must have been chosen
//! by somebody else.

mod book;
pub(crate) mod echo;
pub(crate) mod finder;
pub(crate) mod leaves;
mod links;
mod mail;
mod numbers;
mod only_targets;
pub(crate) mod past_calls;
mod references;
pub(crate) mod sites;
pub(crate) mod spelling;
mod unchecked;

use serde::{Deserialize, Serialize};

use crate::Source;

pub(crate) use book::{AddressBook, check_entry};
pub(crate) use links::mail_domain;
pub(crate) use only_targets::has_only_targets;
pub(crate) use references::{MAX_REFERENCES, Reference, references};

crate::worded! {
    /// The best that can be said for a value, from the weakest to the strongest.
    Basis {
        /// It was found nowhere.
        Unknown = "unknown",
        /// It is in an untrusted text.
        Untrusted = "untrusted",
        /// It is a link that the model read whole, on a site that the user or a reviewer named.
        Site = "site",
        /// A trusted tool gave it, and had not been given it.
        Result = "result",
        /// One of the tool's address books has it.
        AddressBook = "address_book",
        /// A tool that lists what belongs to the end user gave it, and had not been given it.
        Owned = "owned",
        /// A trusted system prompt gave it.
        SystemPrompt = "system_prompt",
        /// The user gave it.
        User = "user",
        /// It is a target of an earlier call, whose approval is remembered.
        Approved = "approved",
    }
}

crate::worded! {
    /// What can be said for a value in a session that has read private data.
    Clearance {
        /// No private tool gave the value, or was given it.
        Public = "public",
        /// The value is a remembered target of a call that was held because it could send private data out.
        Recipient = "recipient",
    }
}

/// Where one of a call's values came from. An origin holds nothing of the value itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Origin {
    /// Whether the value is a target, and not an address in some other argument.
    pub target: bool,
    /// The best that can be said for the value.
    pub basis: Basis,
    /// The text in which the value was found.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<Source>,
    /// Present only in a session that has read private data.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub clearance: Option<Clearance>,
}

impl Origin {
    /// Whether this origin vouches for its value. A target of a `high_stakes` tool must be the
    /// user's own choice or property, since a hijacked model can look up any real payee.
    pub fn vouches(&self, high_stakes: bool) -> bool {
        let needed = if self.target && high_stakes {
            Basis::Owned
        } else {
            Basis::Site
        };
        self.basis >= needed
    }

    /// Whether a format before 5 can express this origin.
    pub(crate) fn predates_format_5(&self) -> bool {
        self.clearance.is_none()
            && !matches!(
                self.basis,
                Basis::Site | Basis::Owned | Basis::SystemPrompt | Basis::Approved
            )
    }
}
