//! What somebody asks of a ledger.

use std::fmt;

use serde::{Deserialize, Serialize};
use wardkey_evidence::Timestamp;
use wardkey_policy::action::State;

/// Which actions or runs are wanted. Every part that is given must match exactly, but for `word`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[expect(missing_docs, reason = "the names say it")]
pub struct Question {
    pub agent: Option<String>,
    pub end_user: Option<String>,
    pub session: Option<String>,
    pub tool: Option<String>,
    /// Somebody who approved or rejected.
    pub reviewer: Option<String>,
    pub state: Option<State>,
    /// An id, a name or an argument's whole value, in any case.
    pub word: Option<String>,
    /// The first instant that counts.
    pub since: Option<Timestamp>,
    /// The first instant that no longer counts.
    pub until: Option<Timestamp>,
}

impl Question {
    /// Whether `at` is within the time that is asked about.
    pub fn covers(&self, at: Timestamp) -> bool {
        self.since.is_none_or(|since| since <= at) && self.until.is_none_or(|until| at < until)
    }

    /// Whether an action's agent, tool and time match. Its first event shows those to anybody.
    pub fn admits(&self, agent: &str, tool: &str, at: Timestamp) -> bool {
        self.agent.as_ref().is_none_or(|wanted| wanted == agent)
            && self.tool.as_ref().is_none_or(|wanted| wanted == tool)
            && self.covers(at)
    }

    /// Whether it asks for more than [`Self::admits`] checks.
    pub(crate) fn asks_for_more(&self) -> bool {
        let texts = [&self.end_user, &self.session, &self.reviewer, &self.word];
        self.state.is_some() || texts.iter().any(|text| text.is_some())
    }
}

/// The conditions in words, each after a space, to follow "actions".
impl fmt::Display for Question {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let texts = [
            ("of the agent", &self.agent),
            ("for the end user", &self.end_user),
            ("in the session", &self.session),
            ("with the tool", &self.tool),
            ("reviewed by", &self.reviewer),
            ("with the value", &self.word),
        ];
        for (words, text) in texts {
            if let Some(text) = text {
                write!(f, " {words} \"{text}\"")?;
            }
        }
        if let Some(state) = self.state {
            write!(f, " in the state {state}")?;
        }
        for (word, time) in [("from", self.since), ("before", self.until)] {
            if let Some(time) = time {
                write!(f, " {word} {}", time.readable())?;
            }
        }
        Ok(())
    }
}
