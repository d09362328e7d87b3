//! Errors and warnings about a policy, each with its place in the document.

use std::fmt;

/// Something wrong or doubtful in a policy.
#[derive(Clone, Debug)]
pub struct Finding {
    /// How much the finding matters.
    pub severity: Severity,
    /// Where in the document the finding is.
    pub place: Place,
    /// The cause and the remedy.
    pub message: String,
}

crate::worded! {
    /// How much a finding matters.
    Severity {
        /// It may be meant.
        Warning = "warning",
        /// The policy works, but a part of it cannot do what it seems to.
        Mistake = "mistake",
        /// The policy cannot be used.
        Error = "error",
    }
}

/// The path from a document's root to one of its values.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Place(pub Vec<Turn>);

/// One step of a [`Place`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Turn {
    /// A step into a table, by key.
    Key(String),
    /// A step into a list, by position.
    Index(usize),
}

impl Place {
    /// A top-level key.
    pub fn of(key: &str) -> Self {
        Self::default().key(key)
    }

    /// The member `key` of the table here.
    #[must_use]
    pub fn key(&self, key: &str) -> Self {
        self.then(Turn::Key(key.to_owned()))
    }

    /// The item `index` of the list here.
    #[must_use]
    pub fn index(&self, index: usize) -> Self {
        self.then(Turn::Index(index))
    }

    /// A finding at this place.
    pub fn finding(&self, severity: Severity, message: impl fmt::Display) -> Finding {
        Finding {
            severity,
            place: self.clone(),
            message: message.to_string(),
        }
    }

    /// An error at this place.
    pub fn error(&self, message: impl fmt::Display) -> Finding {
        self.finding(Severity::Error, message)
    }

    /// A warning at this place.
    pub fn warning(&self, message: impl fmt::Display) -> Finding {
        self.finding(Severity::Warning, message)
    }

    fn then(&self, turn: Turn) -> Self {
        Self(self.0.iter().cloned().chain([turn]).collect())
    }
}

/// The known word that `word` is most likely a misspelling of.
pub(crate) fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let max_distance = if word.len() < 6 { 1 } else { 2 };
    let distance = |other: &str| strsim::osa_distance(&word.to_lowercase(), &other.to_lowercase());
    let initial = |word: &str| word.chars().next().map(|c| c.to_ascii_lowercase());
    // The first letters must agree: `set_user` is no misspelling of `get_user`.
    known
        .into_iter()
        .filter(|other| initial(other) == initial(word))
        .map(|other| (distance(other), other))
        .filter(|(edits, _)| *edits <= max_distance)
        .min()
        .map(|(_, other)| other)
}

/// Suggests the nearest known word, or else gives `otherwise`.
pub fn remedy<'a>(word: &str, known: impl IntoIterator<Item = &'a str>, otherwise: &str) -> String {
    nearest(word, known).map_or_else(
        || otherwise.to_owned(),
        |other| format!("did you mean `{other}`?"),
    )
}
