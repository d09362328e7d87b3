//! Charts as SVG. They have no inline style, which the content security policy would refuse.

use maud::{Markup, html};
use wardkey_policy::record::Trace;
use wardkey_query::Period;

use super::{conduct, duration, text, time, tone};

/// A series' name, its tone, and its value in a period.
pub(crate) type Series = (&'static str, &'static str, fn(&Period) -> f64);

/// Stacked bars, with their figures in a table for whoever cannot see them.
pub(crate) fn bars(
    title: &str,
    total: &str,
    periods: &[Period],
    series: &[Series],
    show: fn(f64) -> String,
    note: Markup,
) -> Markup {
    let sum = |period: &Period, count: usize| {
        series
            .iter()
            .take(count)
            .map(|(.., value)| value(period))
            .sum::<f64>()
    };
    let most = periods
        .iter()
        .map(|period| sum(period, series.len()))
        .fold(0.0, f64::max);
    let height = |value: f64| value / most * 100.0;
    html! {
        figure.card.chart {
            figcaption { h2 { (title) } strong { (total) } }
            p.scale { @if most > 0.0 { (show(most)) } @else { "Nothing in this span" } }
            svg viewBox={ "0 0 " (periods.len() * 10) " 100" } preserveAspectRatio="none" aria-hidden="true" {
                @for (at, period) in periods.iter().enumerate() {
                    @for (count, (name, tone, value)) in (1..).zip(series).filter(|(_, (.., value))| value(period) > 0.0) {
                        rect class=(tone) x=(at * 10 + 1) width="8" y=(format!("{:.2}", 100.0 - height(sum(period, count))))
                            height=(format!("{:.2}", height(value(period)))) {
                            title { (name) ": " (show(value(period))) ", from " (period.start.readable()) }
                        }
                    }
                }
            }
            p.axis { @if let Some(first) = periods.first() { (time(first.start)) } span { "now" } }
            @if series.len() > 1 { ul.legend { @for (name, tone, _) in series { li class=(tone) { (name) } } } }
            p.note { (note) }
            div.unseen { table {
                thead { tr { th { "From" } @for (name, ..) in series { th { (name) } } } }
                tbody { @for period in periods.iter().filter(|period| sum(period, series.len()) > 0.0) {
                    tr { td { (time(period.start)) } @for (.., value) in series { td { (show(value(period))) } } }
                } }
            } }
        }
    }
}

/// When each processor of one request ran. The gap in the middle is the model's own time.
pub(crate) fn waterfall(traces: &[Trace]) -> Markup {
    let mut last_end = 0;
    let spans = Vec::from_iter(traces.iter().map(|trace| {
        last_end = trace.end_micros.unwrap_or(last_end + trace.micros);
        (trace, last_end.saturating_sub(trace.micros))
    }));
    let whole = spans
        .iter()
        .map(|(trace, start)| start + trace.micros)
        .max()
        .unwrap_or_default()
        .max(1) as f64;
    html! {
        table.waterfall {
            thead.unseen { tr { th { "Processor" } th { "Phase" } th { "When it ran" } th { "Time" } th { "What it did" } } }
            tbody { @for (trace, start) in spans {
                @let width = (trace.micros as f64 / whole * 100.0).max(0.8);
                tr {
                    th scope="row" { (text(&trace.name)) }
                    td.faint { (trace.phase) }
                    td { svg viewBox="0 0 100 8" preserveAspectRatio="none" role="img" aria-label={ "from " (duration(start as f64 / 1e6)) } {
                        rect class=(tone(trace.outcome)) x=(format!("{:.2}", (start as f64 / whole * 100.0).min(100.0 - width)))
                            width=(format!("{width:.2}")) height="8" {}
                    } }
                    td.figure { (duration(trace.micros as f64 / 1e6)) }
                    td { (conduct(trace.outcome)) }
                }
            } }
        }
    }
}
