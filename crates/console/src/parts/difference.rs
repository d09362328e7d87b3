//! Shows what has changed between two texts.

use std::time::Duration;

use maud::{Markup, html};
use similar::{ChangeTag, TextDiff};

use super::text;

/// Compares two texts line by line, and marks the words that differ. With `context`, shows only that
/// many lines around each change.
pub(crate) fn difference(before: &str, after: &str, context: Option<usize>) -> Markup {
    let diff = TextDiff::configure()
        .timeout(Duration::from_secs(1))
        .diff_lines(before, after);
    let groups = match context {
        Some(lines) => diff.grouped_ops(lines),
        None => vec![diff.ops().to_vec()],
    };
    html! {
        @for group in groups {
            div.diff {
                @for line in group.iter().flat_map(|op| diff.iter_inline_changes(op)) {
                    @let words = html! { @for (is_changed, part) in line.values() {
                        @let part = text(part.trim_end_matches('\n'));
                        @if *is_changed { mark.word { (part) } } @else { (part) }
                    } };
                    @match line.tag() {
                        ChangeTag::Equal => div { (words) },
                        ChangeTag::Delete => del { span.unseen { "Removed: " } (words) },
                        ChangeTag::Insert => ins { span.unseen { "Added: " } (words) },
                    }
                }
            }
        }
    }
}
