//! Reads the times that bound a question.

use wardkey_evidence::Timestamp;
use wardkey_gate::GateError;

use crate::Result;

/// The first instant that counts, and the first that no longer does. Each text is an RFC 3339 time,
/// or a day or a month in UTC. As `until`, a day or a month counts whole.
pub fn time_bounds(
    since: Option<&str>,
    until: Option<&str>,
) -> Result<(Option<Timestamp>, Option<Timestamp>)> {
    let since = since
        .map(|text| span("since", text))
        .transpose()?
        .map(|(start, _)| start);
    let until = until.map(|text| end_of("until", text)).transpose()?;
    if since
        .zip(until)
        .is_some_and(|(since, until)| until <= since)
    {
        return Err(GateError::Invalid(
            "no time lies between `since` and `until`; swap them".to_owned(),
        ));
    }
    Ok((since, until))
}

/// The first instant after the time, the day or the month that `text` gives for `field`.
pub fn end_of(field: &str, text: &str) -> Result<Timestamp> {
    span(field, text).map(|(_, end)| end)
}

/// The start and the end of the time that `text` names.
fn span(field: &str, text: &str) -> Result<(Timestamp, Timestamp)> {
    let text = text.trim();
    let midnight = |day: &str| format!("{day}T00:00:00Z").parse::<Timestamp>().ok();
    let span = match text.len() {
        7 => midnight(&format!("{text}-01")).and_then(|start| {
            let in_next_month = start.plus_days(31).to_string();
            Some((start, midnight(&format!("{in_next_month:.7}-01"))?))
        }),
        10 => midnight(text).map(|start| (start, start.plus_days(1))),
        _ => text.parse().ok().map(|instant| (instant, instant)),
    };
    span.ok_or_else(|| {
        GateError::Invalid(format!(
            "`{field}` is no time; give one like 2026-03, 2026-03-31 or 2026-03-31T14:00:00Z, and in a URL write + as %2B"
        ))
    })
}
