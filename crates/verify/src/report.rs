use std::fmt;

use serde::Serialize;
use wardkey_evidence::visible;
use wardkey_policy::action::State;

/// What a check found. It keeps apart what was proved, what was only asserted, and what could not
/// be checked.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
    /// Whether every check that could be made holds.
    pub valid: bool,
    /// The action that a bundle is about.
    pub action: Option<String>,
    /// Where that action stood when the bundle was made.
    pub state: Option<State>,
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
    /// Why it is invalid.
    pub failures: Vec<String>,
    /// True if the evidence could not be reached, so that it is neither valid nor shown to be false.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub unreadable: bool,
}

impl Report {
    /// A report of one failure.
    pub fn invalid(failure: impl fmt::Display) -> Self {
        Self { failures: vec![failure.to_string()], ..Self::default() }
    }

    /// A report of a check that could not begin.
    pub fn unreadable(cause: impl fmt::Display) -> Self {
        Self { unreadable: true, ..Self::invalid(cause) }
    }

    pub(crate) fn headline(&self) -> String {
        let verdict = match (self.valid, self.unreadable) {
            (true, _) => "VALID",
            (false, false) => "INVALID",
            (false, true) => "NOT CHECKED",
        };
        match (&self.action, self.state) {
            (Some(action), Some(state)) => format!("{verdict}: action {action}, in the state {state}"),
            (Some(action), None) => format!("{verdict}: action {action}"),
            (None, _) => verdict.to_owned(),
        }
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

/// For a terminal, which no text in the evidence can drive.
impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", visible(&self.headline()))?;
        for (title, lines) in self.sections() {
            writeln!(f, "\n{title}")?;
            lines.iter().try_for_each(|line| writeln!(f, "  {}", visible(line)))?;
        }
        Ok(())
    }
}
