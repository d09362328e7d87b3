//! Renders a report as the HTML page inside a bundle.

use maud::{DOCTYPE, Markup, PreEscaped, html};
use wardkey_evidence::visible;

use crate::Report;

/// A report as a page that stands alone, runs no script and loads nothing.
pub fn report_page(report: &Report) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { "Wardkey evidence" }
                style { (PreEscaped(include_str!("report.css"))) }
            }
            body {
                h1 { "Wardkey evidence" }
                p class=(if report.valid { "valid" } else { "invalid" }) { (visible(&report.headline())) }
                p {
                    "The server wrote this page when it made the bundle. To check it without trusting the server, run "
                    code { "wardkey verify BUNDLE.zip --key KEY.pem" }
                    " with a key that you got earlier, not the one in the bundle."
                }
                @for (title, lines) in report.sections() { h2 { (title) } (list(lines)) }
                @for action in &report.actions {
                    h2 { "Action " (visible(action.action.as_deref().unwrap_or_default())) }
                    (list(&action.story))
                    details {
                        summary { "What its evidence shows" }
                        @for (title, lines) in action.sections().skip(1) { h3 { (title) } (list(lines)) }
                    }
                }
            }
        }
    };
    page.into_string()
}

fn list(lines: &[String]) -> Markup {
    html! { ul { @for line in lines { li { (visible(line)) } } } }
}
