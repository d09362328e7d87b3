//! The verifier's report on an action or a decision, and its bundle.

use std::fmt::Display;

use axum::http::header;
use axum::response::{IntoResponse, Response};
use maud::{Markup, html};
use serde::Deserialize;
use wardkey_query::BundleOptions;
use wardkey_verify::Report;

use super::text;

/// The timeline in the verifier's own words, so that the page says what an auditor will read.
pub(crate) fn timeline(report: &Report) -> Markup {
    html! {
        section.card.padded {
            h2 { "Timeline" }
            ol.timeline { @for (at, words) in report.story.iter().filter_map(|line| line.split_once("  ")) {
                li { time datetime=(at.replace(" UTC", "Z").replace(' ', "T")) { (at) } p { (text(words)) } }
            } }
        }
    }
}

/// The card with the verifier's findings and the links to the bundle. `page` is the path of what
/// the report is about.
pub(crate) fn proof(page: &str, report: &Report, checklist: Markup) -> Markup {
    let download = |payloads: bool| format!("{page}/evidence?payloads={payloads}");
    let lists = [
        ("Why", &report.failures),
        ("Proved", &report.proved),
        ("Only asserted", &report.asserted),
        ("Not checked", &report.unchecked),
    ];
    html! {
        section.card.padded {
            h2 { "Evidence " @if report.valid { span.badge.good { "verified" } } @else { span.badge.bad { "invalid" } } }
            (checklist)
            @for (title, lines) in lists.into_iter().filter(|(_, lines)| !lines.is_empty()) {
                details open[!report.valid] { summary { (title) } ul.points { @for line in lines { li { (text(line)) } } } }
            }
            p.buttons { a.button href=(download(true)) download { "Download" } a.button href=(download(false)) download { "Without its data" } }
            p.faint { "This is the server's own check. Check the download with " code { "wardkey verify" } "." }
        }
    }
}

/// The query of a download.
#[derive(Deserialize)]
pub(crate) struct Disclosure {
    payloads: bool,
}

impl Disclosure {
    pub(crate) fn options(&self, chain: bool) -> BundleOptions {
        BundleOptions {
            payloads: self.payloads,
            chain,
        }
    }
}

pub(crate) fn attachment(name: &impl Display, zip: Vec<u8>) -> Response {
    download("application/zip", &format!("{name}.zip"), zip)
}

pub(crate) fn download(content_type: &str, name: &str, body: impl IntoResponse) -> Response {
    let headers = [
        (header::CONTENT_TYPE, content_type.to_owned()),
        (
            header::CONTENT_DISPOSITION,
            format!("attachment; filename=\"{name}\""),
        ),
    ];
    (headers, body).into_response()
}
