//! The texts that a model is given in the place of a value, which must not be written anywhere as if they were it.

use std::sync::LazyLock;

use regex_automata::meta::Regex;

use crate::Call;

/// What the MCP gateway puts in the place of a server's secret.
pub const SECRET_REMOVED: &str = "[secret removed]";

impl Call {
    /// The first placeholder in its arguments. A door restores those that it can before the call is judged.
    pub fn placeholder(&self) -> Option<String> {
        #[expect(
            clippy::expect_used,
            reason = "the pattern is a constant, and every judged write compiles it"
        )]
        static PATTERN: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(
                r"\[(?:(?:EMAIL|PHONE|CREDIT_CARD|SSN|IBAN|IP|SECRET|MATCH)_[0-9a-f]{8}|secret removed)\]",
            )
            .expect("it is valid")
        });
        let arguments = self.arguments.canonical();
        arguments.get(PATTERN.find(&arguments)?.range()).map(str::to_owned)
    }
}
