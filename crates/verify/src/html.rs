//! Renders a report as the HTML page inside a bundle.

use maud::{DOCTYPE, PreEscaped, html};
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
                @for (title, lines) in report.sections() {
                    h2 { (title) }
                    ul { @for line in lines { li { (visible(line)) } } }
                }
            }
        }
    };
    page.into_string()
}
