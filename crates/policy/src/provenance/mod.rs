//! Where the values in a write came from. `docs/sessions.md` gives the reasons for these rules.
//!
//! A model that has read untrusted text may be working for its author, so its choices count for
//! nothing. A write must name a target, and all in it that points somewhere must have been chosen
//! by somebody else.

mod book;
pub(crate) mod echo;
pub(crate) mod leaves;
mod links;
mod mail;
mod numbers;
mod references;
pub(crate) mod spelling;
mod unchecked;

use serde::{Deserialize, Serialize};

use crate::Source;

pub(crate) use book::{AddressBook, check_entry};
pub(crate) use references::{MAX_REFERENCES, Reference, references};

crate::worded! {
    /// The best that can be said for a value, from the weakest to the strongest.
    Basis {
        /// It was found nowhere.
        Unknown = "unknown",
        /// It is in an untrusted text.
        Untrusted = "untrusted",
        /// A trusted tool gave it, and had not been given it.
        Result = "result",
        /// One of the tool's address books has it.
        AddressBook = "address_book",
        /// The user gave it.
        User = "user",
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
}

impl Origin {
    /// Whether this origin vouches for its value. Only the user can vouch for a target of a
    /// `high_stakes` tool.
    pub fn vouches(&self, high_stakes: bool) -> bool {
        let needed = if self.target && high_stakes {
            Basis::User
        } else {
            Basis::Result
        };
        self.basis >= needed
    }
}
