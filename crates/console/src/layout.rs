//! The frame around every page.

use std::convert::Infallible;

use axum::body::Body;
use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Redirect, Response};
use futures_util::{Stream, StreamExt};
use maud::{DOCTYPE, Markup, html};
use wardkey_ledger::Workspace;
use wardkey_policy::Permission;

use crate::fault::{Fault, Result};
use crate::parts::{link, text};
use crate::person::Person;
use crate::pulse::{Pulse, count};

pub(crate) type Page = Result<Html<String>>;

/// An entry of the sidebar.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Section {
    Inbox,
    Actions,
    Decisions,
    Runs,
    Pipelines,
    Policy,
    Overview,
    Keys,
}

/// The sidebar's sections in order, each with its address, its name and the SVG path of its icon.
const SECTIONS: [(Section, &str, &str, &str); 8] = [
    (
        Section::Inbox,
        "/",
        "Inbox",
        "M3 11 5 4h10l2 7v5H3zM3 11h4l1 2h4l1-2h4",
    ),
    (
        Section::Actions,
        "/actions",
        "Actions",
        "M7 5h10M7 10h10M7 15h10M3 5h.01M3 10h.01M3 15h.01",
    ),
    (
        Section::Decisions,
        "/decisions",
        "Decisions",
        "M10 3l7 7-7 7-7-7z",
    ),
    (Section::Runs, "/runs", "Runs", "M3 5h6M7 10h7M11 15h6"),
    (
        Section::Pipelines,
        "/pipelines",
        "Pipelines",
        "M2 8h4v4H2zM14 8h4v4h-4zM6 10h8M11 7l3 3-3 3",
    ),
    (
        Section::Policy,
        "/policy",
        "Policy",
        "M5 3h7l3 3v11H5zM8 9h4M8 13h4",
    ),
    (
        Section::Overview,
        "/overview",
        "Overview",
        "M4 16V10M10 16V4M16 16V8",
    ),
    (
        Section::Keys,
        "/keys",
        "Keys",
        "M9 10a3 3 0 1 0-6 0 3 3 0 0 0 6 0h8v3M14 10v2",
    ),
];

/// A response of `markup` alone, without the frame.
pub(crate) fn fragment(markup: Markup) -> Html<String> {
    Html(markup.into_string())
}

/// A response whose pieces the script shows as they arrive.
pub(crate) fn pieces(pieces: impl Stream<Item = Markup> + Send + 'static) -> Response {
    // No piece contains the separator, since `text` shows that character as its number.
    let body = pieces.map(|piece| Ok::<_, Infallible>(piece.into_string() + "\u{1e}"));
    let headers = [
        ("content-type", "text/html; charset=utf-8"),
        ("x-accel-buffering", "no"),
    ];
    (headers, Body::from_stream(body)).into_response()
}

impl Person {
    /// Puts `content` in the frame, with `section` marked in the sidebar and a banner for any halt.
    pub(crate) async fn page(&self, section: Section, title: &str, content: Markup) -> Page {
        Ok(self.frame(&Pulse::take(self).await?, section, title, content))
    }

    /// Like [`Self::page`]. A live page takes its `pulse` before it reads its content, so that the
    /// script misses no change in between.
    pub(crate) fn frame(
        &self,
        pulse: &Pulse,
        section: Section,
        title: &str,
        content: Markup,
    ) -> Html<String> {
        let key = self.caller.key();
        let workspace = self.caller.workspace();
        let passkey = key.account.as_ref().map(|account| &account.passkey);
        let is_shown = |listed: Section| match listed {
            Section::Decisions => self.loopgrid().is_some(),
            Section::Pipelines | Section::Policy | Section::Keys => self.may(Permission::ReadAll),
            _ => true,
        };
        document(
            title,
            html! {
                body data-csrf=(self.csrf()) data-version=(pulse.version) data-site=[passkey.map(|passkey| &passkey.site)]
                    data-credential=[passkey.map(|passkey| &passkey.credential)] {
                    a.skip href="#main" { "Skip to the content" }
                    header.side {
                        a.brand href="/" { (brand()) }
                        nav aria-label="Sections" {
                            @for (listed, path, name, icon) in SECTIONS.into_iter().filter(|(listed, ..)| is_shown(*listed)) {
                                a href=(path) aria-current=[(listed == section).then_some("page")] {
                                    svg viewBox="0 0 20 20" aria-hidden="true" { path d=(icon) {} }
                                    (name)
                                    @if listed == Section::Inbox { (count("all", pulse.waiting())) }
                                }
                            }
                        }
                        a.who href="/account" {
                            strong { (text(&key.name)) }
                            span { (key.role) @if *workspace != Workspace::default() { " in " (workspace) } }
                        }
                    }
                    main #main tabindex="-1" {
                        div #halted { (pulse.banner()) }
                        (content)
                    }
                    p #offline.banner role="status" hidden {}
                    p #status.unseen role="status" {}
                }
            },
        )
    }
}

/// A page for somebody who is not signed in.
pub(crate) fn bare(title: &str, content: Markup) -> Html<String> {
    document(
        title,
        html! { body.bare { main { p.brand { (brand()) } h1 { (title) } (content) } } },
    )
}

/// The page for a fault at `path`, or a redirect to the sign-in page if nobody is signed in.
pub(crate) fn failure(Fault { status, message }: &Fault, path: &str) -> Response {
    if *status == StatusCode::UNAUTHORIZED {
        return Redirect::to(&link(
            "/sign-in",
            [("next", (path != "/").then(|| path.to_owned()))],
        ))
        .into_response();
    }
    let is_for_end_user = path.starts_with(wardkey_mcp::CONNECT_PATH);
    let title = if *status == StatusCode::NOT_FOUND && !is_for_end_user {
        "Not found"
    } else {
        "That did not work"
    };
    (
        *status,
        bare(
            title,
            html! { p { (text(message)) } @if path.starts_with("/sign-in") { a.button href="/sign-in" { "Go to the sign-in page" } } @else if !is_for_end_user { a.button href="/" { "Go to the inbox" } } },
        ),
    )
        .into_response()
}

fn document(title: &str, body: Markup) -> Html<String> {
    fragment(html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · Wardkey" }
                link rel="icon" href="/console/icon.svg";
                link rel="stylesheet" href="/console/style.css";
                script type="module" src="/console/script.js" {}
            }
            (body)
        }
    })
}

fn brand() -> Markup {
    html! { img src="/console/icon.svg" alt="" width="24" height="24"; "Wardkey" }
}
