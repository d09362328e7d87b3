//! Reads a text as a mail program reads a header of addresses. Such a program drops comments in
//! parentheses, and the spaces around an address's dots and its `@`.

/// The entries of `text` that have an `@`, each closed up as a mail program would have it.
pub(super) fn closed_up_entries(text: &str) -> Vec<String> {
    let text = without_comments(text);
    let entries = || text.split_inclusive([',', ';', '<', '>', ':']);
    // In a header, all but the addresses is a name before `<` or a group's label before `:`.
    let is_header = entries().all(|entry| {
        entry.contains('@') || entry.ends_with(['<', ':']) || !entry.contains(char::is_alphanumeric)
    });
    let mut closed = Vec::new();
    for entry in entries().filter(|entry| entry.contains('@')) {
        let entry = entry.trim_end_matches([',', ';', '<', '>', ':']);
        let apart = Vec::from_iter(entry.split_whitespace())
            .join(" ")
            .replace(" .", ".");
        let joined = apart
            .replace(". ", ".")
            .replace(" @", "@")
            .replace("@ ", "@");
        // In prose, a space after a whole address and a dot ends a sentence.
        let domain = apart
            .split_once('@')
            .and_then(|(_, rest)| rest.split_whitespace().next());
        let is_whole = domain.is_some_and(|domain| domain.trim_end_matches('.').contains('.'));
        let is_one_address = !joined.contains(' ') && (is_header || !is_whole);
        closed.push(if is_one_address { joined } else { apart });
    }
    closed
}

/// `text` without its comments, and with one letter in the place of each quoted string.
fn without_comments(text: &str) -> String {
    let mut kept = String::new();
    let mut depth = 0_usize;
    let mut is_quoted = false;
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        match c {
            '\\' if is_quoted || depth > 0 => {
                chars.next();
            }
            '"' if depth == 0 => {
                is_quoted = !is_quoted;
                if is_quoted {
                    kept.push('q');
                }
            }
            _ if is_quoted => {}
            '(' => depth += 1,
            ')' if depth > 0 => depth -= 1,
            _ if depth == 0 => kept.push(c),
            _ => {}
        }
    }
    kept
}
