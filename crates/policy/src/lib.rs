//! Every rule of the gate, as functions of their inputs.
//!
//! [`Policy`] turns a call and some facts into a verdict. [`action::Action`] says which step may
//! follow which. The gate uses both to act, and the verifier uses both to check that it did.
//!
//! - [`document`] is a policy as its author writes it. `compile` turns it into a [`Policy`], with
//!   `expression` for CEL, `schema` for JSON Schema and `globs` for names. `lint` finds mistakes in a valid policy,
//!   and both report them as a [`Finding`].
//! - `evaluation` judges one [`Call`] on the [`Facts`] that the ledger knows, and gives a
//!   [`Verdict`]. It draws on [`budget`], `totals`, `repeat`, `placeholder` and `quorum`.
//!   `workings` keeps the costly parts for a later evaluation of the same call.
//! - `labels` says what a session has read, and `containment` holds a write because of that.
//!   `tracer` and [`provenance`] find where the write's targets and links came from.
//! - [`record`] defines what each event in the ledger says, and `role` who may cause it.
//!   [`action`] is the state machine that an action's events drive.
//! - `suggestion` proposes a tool's entry from its definition.
//! - `memory` is the built-in tool for long-term memory, and `undo` builds compensating calls.

pub mod action;
pub mod budget;
pub mod document;
pub mod provenance;
pub mod record;

mod call;
mod compile;
mod containment;
mod evaluation;
mod expression;
mod finding;
mod globs;
mod labels;
mod lint;
mod memory;
mod placeholder;
mod policy;
mod quorum;
mod repeat;
mod role;
mod schema;
mod suggestion;
mod totals;
mod tracer;
mod undo;
mod verdict;
mod words;
mod workings;

pub use call::{Call, CallDigest};
pub use evaluation::Evaluation;
pub use expression::Condition;
pub use expression::scope::Totals;
pub use finding::{Finding, Place, Severity, Turn, remedy};
pub use labels::{Label, LabelSet, Labels, Source};
pub use memory::MEMORY_TOOL;
pub use placeholder::SECRET_REMOVED;
pub use policy::Policy;
pub use quorum::{Approver, Demand, PROVIDER_GROUP, Quorum};
pub use repeat::Repeat;
pub use role::{Permission, Role};
pub use schema::Schema;
pub use suggestion::Suggestion;
pub use totals::Share;
pub use tracer::{Reading, Tracer};
pub use verdict::{Cause, Decision, Facts, Ruling, Terms, Verdict};
pub use workings::Workings;

/// Gives a plain enum one spelling for JSON, the command line and prose.
#[macro_export]
macro_rules! worded {
    ($(#[$meta:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident = $word:literal,)+ }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        pub enum $name {
            $($(#[$doc])* #[serde(rename = $word)] $variant,)+
        }

        impl $name {
            /// Every value, in order.
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            /// The value's spelling.
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $word,)+
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl std::str::FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                match text {
                    $($word => Ok(Self::$variant),)+
                    _ => Err(format!("expected one of: {}", [$($word),+].join(", "))),
                }
            }
        }
    };
}
