//! The result of a check, and its text for a terminal.

use std::fmt;

use serde::Serialize;
use wardkey_evidence::Timestamp;
use wardkey_evidence::bundle::BundleError;
use wardkey_evidence::visible;
use wardkey_policy::action::State;

use crate::loopgrid_rules::Stage;

const MAX_NAMED_FILES: usize = 20;

/// What a check found. It keeps apart what was proved, what was only asserted, and what could not
/// be checked.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
    /// Whether every check that could be made holds.
    pub valid: bool,
    /// The action that a bundle is about.
    pub action: Option<String>,
    /// The action's state when the bundle was made.
    pub state: Option<State>,
    /// The question that a bundle answers, in words.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub question: Option<String>,
    /// What shows that the answer leaves out no action.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub completeness: Option<Completeness>,
    /// If the time that was asked about may go on after the bundle's last event, that event's time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub as_of: Option<Timestamp>,
    /// The report of each action in that answer.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub actions: Vec<Report>,
    /// The LoopGrid decision that a bundle is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decision: Option<String>,
    /// The LoopGrid decision's stage when the bundle was made.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stage: Option<Stage>,
    /// True if the bundle was checked against its own key, so that anybody could have made it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub unpinned: bool,
    /// Whether every verdict was reached again from its policy and its call.
    pub replayed: bool,
    /// What happened, in order.
    pub story: Vec<String>,
    /// What the evidence proves.
    pub proved: Vec<String>,
    /// What rests on somebody's word.
    pub asserted: Vec<String>,
    /// What this evidence cannot show.
    pub unchecked: Vec<String>,
    /// Why the evidence is invalid.
    pub failures: Vec<String>,
    /// The signed checkpoint that valid evidence rests on.
    #[serde(skip)]
    pub checkpoint: Option<String>,
    /// True if the evidence could not be reached, so that it is neither valid nor shown to be
    /// false.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub unreadable: bool,
}

/// What shows that an answer leaves out no action.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Completeness {
    /// The bundle has every event of that time, and no other action could match.
    Proved,
    /// Only the server's word.
    Asserted,
}

impl Report {
    /// A report of one failure.
    pub fn invalid(failure: impl fmt::Display) -> Self {
        Self {
            failures: vec![failure.to_string()],
            ..Self::default()
        }
    }

    /// A report of a check that could not begin.
    pub fn unreadable(cause: impl fmt::Display) -> Self {
        Self {
            unreadable: true,
            ..Self::invalid(cause)
        }
    }

    /// A report of a ZIP whose bundle could not be read. One that only holds something else is not
    /// called invalid.
    pub(crate) fn of_archive_fault(fault: BundleError) -> Self {
        match fault {
            BundleError::NotOneBundle(_) | BundleError::UnsignedFile(_) => Self::unreadable(fault),
            _ => Self::invalid(fault),
        }
    }

    /// Names the unsigned files that a desktop has added to a bundle's ZIP, if there are any.
    pub(crate) fn note_desktop_files(&mut self, names: &[String]) {
        if names.is_empty() {
            return;
        }
        let shown = Vec::from_iter(names.iter().take(MAX_NAMED_FILES).map(String::as_str));
        let rest = match names.len() - shown.len() {
            0 => String::new(),
            more => format!(", and {more} more"),
        };
        self.unchecked.push(format!(
            "What a desktop added to the ZIP, which nobody signed and is no evidence: {}{rest}.",
            shown.join(", ")
        ));
    }

    pub(crate) fn headline(&self) -> String {
        let verdict = match (self.valid, self.unreadable) {
            (true, _) if self.unpinned => "VALID UNDER ITS OWN KEY",
            (true, _) => "VALID",
            (false, false) => "INVALID",
            (false, true) => "NOT CHECKED",
        };
        let action = self.action.as_ref().map(|id| format!(": action {id}"));
        let subject = action.or_else(|| {
            self.decision
                .as_ref()
                .map(|id| format!(": LoopGrid decision {id}"))
        });
        let state = self
            .state
            .map(State::as_str)
            .or(self.stage.map(Stage::as_str));
        let state = state.map(|state| format!(", in the state {state}"));
        let question = self
            .question
            .as_ref()
            .map(|question| format!(": {question}"));
        let completeness = self.completeness.map(|completeness| match completeness {
            Completeness::Proved => ". It is proved that no action is left out".to_owned(),
            Completeness::Asserted => ". The server asserts that no action is left out".to_owned(),
        });
        [
            Some(verdict.to_owned()),
            subject,
            state,
            question,
            completeness,
            self.as_of
                .map(|time| format!(", up to {}", time.readable())),
        ]
        .into_iter()
        .flatten()
        .collect()
    }

    /// The lists that are not empty, under their titles.
    pub(crate) fn sections(&self) -> impl Iterator<Item = (&'static str, &[String])> {
        [
            ("Why", &self.failures[..]),
            ("What happened", &self.story),
            ("Proved", &self.proved),
            ("Only asserted", &self.asserted),
            ("Not checked", &self.unchecked),
        ]
        .into_iter()
        .filter(|(_, lines)| !lines.is_empty())
    }
}

/// The report for a terminal. Hidden characters are escaped, so no text in the evidence can drive
/// the terminal.
impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", visible(&self.headline()))?;
        for (title, lines) in self.sections() {
            writeln!(f, "\n{title}")?;
            for line in lines {
                writeln!(f, "  {}", visible(line))?;
            }
        }
        Ok(())
    }
}
