//! The shapes of arguments that can change what a write acts on, and that hold no value which a
//! source could vouch for.

use std::collections::HashSet;

use wardkey_evidence::Json;
use wardkey_evidence::json::Object;

use super::leaves::is_data;
use crate::words::{ID_WORDS, folded, of_name};

/// Besides [`ID_WORDS`], the words of a key that only says what kind of name its value is.
const NAMING_WORDS: &str = "name first last full display user username email mail address phone \
    path file url uri value account iban street city zip country";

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
    pub(crate) fn explain(self, argument: &str) -> String {
        match self {
            Self::NoName => format!(
                "`{argument}` has a value that names nothing, which a tool may take to mean everything; leave it out"
            ),
            Self::Operator => format!(
                "`{argument}` may be a filter around a target; give the target alone, or list `{argument}` in `targets`"
            ),
            Self::Respelling => format!(
                "`{argument}` is another spelling of an argument, and a tool may read either; give each once, as the policy spells it"
            ),
        }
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
        let mut spellings = HashSet::new();
        for (key, member) in object.iter() {
            let length = self.path.len();
            self.path.extend([if length == 0 { "" } else { "." }, key]);
            let is_declared = self.targets.contains(&self.path);
            // A key that is data, or whose value is `true`, is traced as a target itself.
            let is_traced = is_in_target && (is_data(key) || matches!(member, Json::Bool(true)));
            if !spellings.insert(folded(key)) || self.respells_a_target() {
                (self.found)(&self.path, Unchecked::Respelling);
            } else if is_in_target && !is_declared && !is_traced && !only_names(key) {
                (self.found)(&self.path, Unchecked::Operator);
            }
            let is_absent = matches!(member, Json::Null);
            let is_flag = is_traced && matches!(member, Json::Bool(true));
            if !is_absent && !is_flag {
                self.value(member, is_in_target || is_declared);
            }
            self.path.truncate(length);
        }
    }

    fn value(&mut self, json: &Json, is_in_target: bool) {
        let names_nothing = match json {
            Json::String(text) => text.is_empty(),
            Json::Null | Json::Bool(_) => true,
            Json::Number(_) => false,
            Json::Array(items) => {
                for item in items {
                    self.value(item, is_in_target);
                }
                false
            }
            Json::Object(object) => {
                self.members(object, is_in_target);
                object.is_empty()
            }
        };
        if is_in_target && names_nothing {
            (self.found)(&self.path, Unchecked::NoName);
        }
    }

    /// Whether the path in hand is a target's but for case, underscores and dashes.
    fn respells_a_target(&self) -> bool {
        let plain = |path: &str| folded(path).replace(['_', '-'], "");
        // The test of length keeps the work for a long path small.
        let is_alike = |target: &String| {
            self.path.len() <= 4 * target.len() && plain(target) == plain(&self.path)
        };
        !self.targets.contains(&self.path) && self.targets.iter().any(is_alike)
    }
}

/// Whether `key` is made of words such as `email` and `id`, which select nothing by themselves.
fn only_names(key: &str) -> bool {
    let is_naming =
        |word: &str| ID_WORDS.contains(&word) || NAMING_WORDS.split(' ').any(|known| known == word);
    let words = of_name(key);
    !words.is_empty() && words.iter().all(|word| is_naming(word))
}
