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
            .find(|text| text.ends_with(']') || text.contains(|c: char| c.is_ascii_lowercase()))
            .map(str::to_owned)
    }
}

#[cfg(test)]
mod tests {
    use wardkey_evidence::Json;
    use wardkey_evidence::json::Object;

    use crate::Call;

    #[test]
    fn a_placeholder_is_known_without_its_brackets_and_with_markdowns_escape() {
        let has_one = |text: &str| {
            Call {
                arguments: Object::of("to", Json::from(text)),
                ..Call::default()
            }
            .placeholder()
            .is_some()
        };
        assert!(
            [
                "[IP_12345678]",
                "to:\nEMAIL_5deec930.",
                "%5BEMAIL_5deec930%5D",
                r"[EMAIL\_5deec930]",
                "a\n[SSN_5deec930]"
            ]
            .into_iter()
            .all(has_one)
        );
        assert!(
            ![
                "SECRET_20260101",
                "IP_0a000001",
                "SHIP_5deec930",
                "EMAIL_5deec930ff"
            ]
            .into_iter()
            .any(has_one)
        );
    }
}
