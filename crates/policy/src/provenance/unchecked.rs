//! The shapes of arguments that can change what a write acts on, and that hold no value which a
//! source could vouch for.

use std::collections::HashSet;

use wardkey_evidence::Json;
use wardkey_evidence::json::Object;

use super::leaves::is_data;
use crate::words::{ID_WORDS, folded, of_name};

/// Besides [`ID_WORDS`], the words of a key that only says what kind of name its value is.
const NAMING_WORDS: &str = "name first last full display user username email mail address phone \
    path file url uri value account iban street city zip country to cc bcc recipient";
/// The words by which a key selects other things than its value names.
const OPERATOR_WORDS: &str = "and or not no non except exclude excluded excluding without other others all any skip ignore keep \
    min max gt gte lt lte ne neq nin like prefix contains after before since until from start starting end ending parent";
/// The keys whose empty text means that there is no such target.
const OPTIONAL_KEYS: &[&str] = &["cc", "bcc", "reply_to", "name"];

/// Why an argument cannot be checked.
#[derive(Clone, Copy)]
pub(crate) enum Unchecked {
    /// A target is empty, `true` or `false`, or is `null` within a list.
    NoName,
    /// A key within a target could be an operator, as in `{"not": …}`.
    Operator,
    /// A key is another spelling of a key beside it, or of a target. Many tools match keys in any
    /// case.
    Respelling,
}

impl Unchecked {
    /// What is wrong with `argument`, and what would let the call pass.
    pub(crate) fn explain(self, argument: &str) -> (String, String) {
        let (fault, remedy) = match self {
            Self::NoName => (
                "has a value that names nothing, which a tool may take to mean everything",
                "leave it out".to_owned(),
            ),
            Self::Operator => (
                "may be a filter around a target",
                format!("give the target alone, or list `{argument}` in `targets`"),
            ),
            Self::Respelling => (
                "is another spelling of an argument, and a tool may read either",
                "give each once, as the policy spells it".to_owned(),
            ),
        };
        (format!("`{argument}` {fault}"), remedy)
    }
}

/// Gives `found` the path of each such argument.
pub(super) fn find(arguments: &Object, targets: &[String], found: &mut dyn FnMut(&str, Unchecked)) {
    let mut search = Search {
        targets,
        path: String::new(),
        found,
    };
    search.members(arguments, false);
}

struct Search<'a> {
    targets: &'a [String],
    /// The path of the value in hand.
    path: String,
    found: &'a mut dyn FnMut(&str, Unchecked),
}

impl Search<'_> {
    fn members(&mut self, object: &Object, is_in_target: bool) {
        let is_top = self.path.is_empty();
        let holds_a_target = !is_top && self.leads_to_a_target();
        let mut spellings = HashSet::new();
        for (key, member) in object.iter() {
            let is_absent = matches!(member, Json::Null)
                || member.as_str() == Some("") && OPTIONAL_KEYS.contains(&key);
            let length = self.path.len();
            self.path.extend([if is_top { "" } else { "." }, key]);
            let is_declared = self.targets.contains(&self.path);
            // A key that is data, or whose value is `true`, is traced as a target itself.
            let is_flag = is_in_target && matches!(member, Json::Bool(true));
            let may_be_operator = if is_in_target {
                !is_flag && !is_data(key) && !only_names(key)
            } else {
                holds_a_target
                    && (key.starts_with('$')
                        || matches!(folded(key).as_str(), "and" | "or" | "not"))
            };
            let is_repeated =
                (is_top || is_in_target || holds_a_target) && !spellings.insert(folded(key));
            if is_repeated || self.respells_a_target() {
                (self.found)(&self.path, Unchecked::Respelling);
            } else if may_be_operator && !is_declared && !is_absent {
                (self.found)(&self.path, Unchecked::Operator);
            }
            if !is_absent && !is_flag {
                self.value(member, is_in_target || is_declared);
            }
            self.path.truncate(length);
        }
    }

    fn value(&mut self, json: &Json, is_in_target: bool) {
        let names_nothing = match json {
            Json::String(text) => is_in_target && text.is_empty(),
            Json::Null | Json::Bool(_) => is_in_target,
            Json::Number(_) => false,
            Json::Array(items) => {
                for item in items {
                    self.value(item, is_in_target);
                }
                is_in_target
                    && items
                        .iter()
                        .any(|item| matches!(item, Json::Array(inner) if inner.is_empty()))
            }
            Json::Object(object) => {
                self.members(object, is_in_target);
                let has_no_value = object
                    .iter()
                    .all(|(_, member)| matches!(member, Json::Null) || member.as_str() == Some(""));
                is_in_target && has_no_value || object.is_empty() && self.leads_to_a_target()
            }
        };
        if names_nothing {
            (self.found)(&self.path, Unchecked::NoName);
        }
    }

    /// Whether the path in hand is that of an object in which a target stands.
    fn leads_to_a_target(&self) -> bool {
        self.targets.iter().any(|target| {
            target
                .strip_prefix(&self.path)
                .is_some_and(|rest| rest.starts_with('.'))
        })
    }

    /// Whether the path in hand is a target's but for case and punctuation.
    fn respells_a_target(&self) -> bool {
        let plain = |path: &str| folded(path).replace(|c: char| !c.is_alphanumeric(), "");
        // The test of length keeps the work for a long path small.
        let is_alike = |target: &String| {
            self.path.len() <= 4 * target.len() + 8 && plain(target) == plain(&self.path)
        };
        !self.targets.contains(&self.path) && self.targets.iter().any(is_alike)
    }
}

/// Whether `key` only says what kind of name its value is, as `email` and `customer_id` do.
fn only_names(key: &str) -> bool {
    let is_in = |list: &str, word: &str| list.split(' ').any(|known| known == word);
    let is_naming = |word: &String| {
        let singulars = [
            Some(word.as_str()),
            word.strip_suffix('s'),
            word.strip_suffix("es"),
        ];
        singulars
            .into_iter()
            .flatten()
            .any(|word| ID_WORDS.contains(&word) || is_in(NAMING_WORDS, word))
    };
    match of_name(key).as_slice() {
        [] => false,
        [thing, id] if id == "id" || id == "ids" => !is_in(OPERATOR_WORDS, thing),
        words => words.iter().all(is_naming),
    }
}
