//! Turns a message into a sentence for a page.

/// `words` with a capital first letter and a mark at the end.
pub(crate) fn sentence(words: &str) -> String {
    let (first, rest) = words.split_at_checked(1).unwrap_or(("", words));
    format!(
        "{}{rest}{}",
        first.to_uppercase(),
        if words.ends_with(['.', '?', '!']) {
            ""
        } else {
            "."
        }
    )
}
