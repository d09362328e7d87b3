//! What a session has been exposed to.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

crate::worded! {
    /// A kind of text that a model cannot be made to forget.
    Label {
        /// An outsider may have written it, so the model may now work for them.
        Untrusted = "untrusted",
        /// It is confidential.
        Private = "private",
    }
}

/// The labels that one text brings.
pub type LabelSet = BTreeSet<Label>;

/// A session's labels, each with what first brought it.
pub type Labels = BTreeMap<Label, Source>;

/// How a text entered a session. A source holds nothing of the text itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Source {
    /// The text is the result of an action.
    Action {
        /// The action's id.
        id: String,
        /// The action's tool.
        tool: String,
    },
    /// The host reported the text.
    Input {
        /// The subject of the `input_received` event.
        id: String,
    },
    /// The text was in the conversation that the client sent.
    History {
        /// The tool that returned the text, if it is a tool's result.
        tool: Option<String>,
    },
    /// The text was recalled from long-term memory.
    Memory {},
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Action { id, tool } => write!(f, "the result of `{tool}` ({id})"),
            Self::Input { id } => write!(f, "an input ({id})"),
            Self::History { tool: Some(tool) } => {
                write!(f, "a result of `{tool}` in the conversation")
            }
            Self::History { tool: None } => f.write_str("a message in the conversation"),
            Self::Memory {} => f.write_str("recalled memory"),
        }
    }
}
