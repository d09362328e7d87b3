//! Writes the actions that match a question as CSV, for a spreadsheet.

use std::sync::Arc;

use futures_util::{Stream, StreamExt, stream};
use wardkey_evidence::event::Voucher;
use wardkey_gate::{Caller, Gate, GateError};
use wardkey_policy::Permission;
use wardkey_verify::Question;

use crate::{Found, GateQueries, Result, Row, Search};

/// Without it, Excel reads UTF-8 as the system's own encoding.
const BYTE_ORDER_MARK: &str = "\u{feff}";
const COLUMNS: [&str; 16] = [
    "id",
    "created_at",
    "agent",
    "end_user",
    "session",
    "tool",
    "state",
    "verdict",
    "enforced",
    "reason",
    "approved_by",
    "rejected_by",
    "vouched_by",
    "review_reason",
    "erased",
    "arguments",
];
/// The words that a number, a date or a time may have, whole or as their first three letters.
const FIGURE_WORDS: [&str; 15] = [
    "e",
    "am",
    "pm",
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const ROWS_PER_PAGE: usize = 500;

/// The CSV of the actions that match, the newest first, in pieces. Each piece is a read of its own, so
/// a slow client holds nothing.
pub async fn spreadsheet(
    gate: Arc<Gate>,
    caller: Caller,
    question: Question,
) -> Result<impl Stream<Item = Result<Vec<u8>>>> {
    caller.require(Permission::ReadActions)?;
    gate.confirm(&caller).await?;
    gate.queries().complete_index(&caller).await?;
    let first = Search {
        question,
        limit: Some(ROWS_PER_PAGE),
        ..Search::default()
    };
    let pages = stream::try_unfold(
        (gate, caller, Some(first)),
        async |(gate, caller, search)| {
            let Some(search) = search else {
                return Ok(None);
            };
            let Found { rows, next } = gate.queries().search(&caller, search.clone()).await?;
            let next = next.map(|before| Search {
                before: Some(before),
                ..search
            });
            Ok(Some((
                lines(rows.into_iter().map(cells))?,
                (gate, caller, next),
            )))
        },
    );
    let header = [BYTE_ORDER_MARK.into(), lines([COLUMNS.map(str::to_owned)])?].concat();
    Ok(stream::iter([Ok(header)]).chain(pages))
}

/// Every cell is quoted, since some spreadsheets split at a semicolon.
fn lines(records: impl IntoIterator<Item = [String; COLUMNS.len()]>) -> Result<Vec<u8>> {
    let mut writer = csv::WriterBuilder::new()
        .quote_style(csv::QuoteStyle::Always)
        .terminator(csv::Terminator::CRLF)
        .from_writer(Vec::new());
    for record in records {
        writer.write_record(record).map_err(GateError::damaged)?;
    }
    writer.into_inner().map_err(GateError::damaged)
}

fn cells(row: Row) -> [String; COLUMNS.len()] {
    let action = &row.summary.action;
    let verdict = &action.judgement().verdict;
    let review = row.summary.review.as_ref();
    let voucher = review.map(|review| match review.reviewer.vouched_by {
        Voucher::Server => "server",
        Voucher::Host => "host",
    });
    [
        row.summary.id.to_string(),
        action.created_at().to_string(),
        as_text(action.agent()),
        as_text(&row.end_user.unwrap_or_default()),
        as_text(&row.session.unwrap_or_default()),
        as_text(&action.subject().tool),
        action.state().to_string(),
        verdict.decision.to_string(),
        verdict.enforced.to_string(),
        as_text(&row.summary.reason),
        as_text(&row.summary.approvers().join(", ")),
        as_text(row.summary.rejecter().unwrap_or_default()),
        voucher.unwrap_or_default().to_owned(),
        as_text(
            review
                .and_then(|review| review.reason.as_deref())
                .unwrap_or_default(),
        ),
        action.is_erased().to_string(),
        row.arguments.unwrap_or_default(),
    ]
}

/// Puts an apostrophe before a text that a spreadsheet would run as a formula, or would change as a
/// number or a date. A text that starts with one gets another, so a program can always take it off.
fn as_text(text: &str) -> String {
    let start = text.trim_start_matches(|c: char| c.is_whitespace() || c.is_control());
    let is_formula = start.starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠', '\''])
        || text.starts_with(['\t', '\r', '\n']);
    let lowercase = text.trim().to_lowercase();
    let mut words = lowercase.split(|c: char| !c.is_alphabetic());
    let is_figure = ["true", "false"].contains(&lowercase.as_str())
        || text.contains(|c: char| c.is_ascii_digit())
            && words.all(|word| {
                FIGURE_WORDS
                    .iter()
                    .any(|known| *known == word || word.is_empty() || known.get(..3) == Some(word))
            });
    if is_formula || is_figure {
        format!("'{text}")
    } else {
        text.to_owned()
    }
}
