//! Finds placeholders in a call. A model is given a placeholder in the place of a hidden value, and
//! it must not be written anywhere as if it were that value.

use std::sync::LazyLock;

use regex_automata::meta::Regex;

use crate::Call;

/// What the MCP gateway puts in the place of a server's secret.
pub const SECRET_REMOVED: &str = "[secret removed]";

impl Call {
    /// The first placeholder in the call's arguments. A door restores the placeholders that it can
    /// before the call is judged.
    pub fn placeholder(&self) -> Option<String> {
        #[expect(
            clippy::expect_used,
            reason = "the pattern is a constant, and every judged write compiles it"
        )]
        static PATTERN: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(
                concat!(
                    r"(?-u)\[secret removed\]|\[(?:IP|MATCH)\\*_[0-9a-f]{8}\]",
                    r"|(?:\[|%5B|\\[nrt]|\b)(?:EMAIL|PHONE|CREDIT\\*_CARD|SSN|IBAN|SECRET)\\*_[0-9a-f]{8}\b\]?",
                ),
            )
            .expect("it is valid")
        });
        let arguments = self.arguments.canonical();
        let mut found = PATTERN
            .find_iter(&arguments)
            .filter_map(|found| arguments.get(found.range()));
        // Models drop the brackets, or escape the underscore. A name such as `SECRET_20260101` is
        // no placeholder.
        found
            .find(|text| {
                text.ends_with(']')
                    || text
                        .bytes()
                        .rev()
                        .take(8)
                        .any(|byte| byte.is_ascii_lowercase())
            })
            .map(str::to_owned)
    }
}
