//! The web console, where people review actions and read what agents did. Like any door, it holds
//! no rule of its own. Pages are rendered on the server, and every text is escaped unless the code
//! says otherwise. The scripts in `assets` talk to passkeys, post forms and keep the queues live.
//!
//! `guard` checks each request's origin against the `site`, and sets the security headers. `person`
//! finds who is signed in, by one of the `cookies`, and `attempts` limits failed sign-ins. `pages` has the routes and their
//! handlers, which build markup from `parts` and put it in the frame of `layout`, which
//! `pulse` keeps current. A handler fails
//! with the error in `fault`, and `text` turns a message into a sentence.
//!
//! To add a page:
//!
//! 1. Write a handler in a new module of `pages`. It takes a `Person`, which requires a sign-in,
//!    and returns `person.page(section, title, markup).await`. Show each text that somebody else
//!    wrote with `parts::text`.
//! 2. Declare the module in `pages/mod.rs`, and add its route to `routes` there.
//! 3. To list the page in the sidebar, add a `Section` and a row of `SECTIONS` in `layout.rs`.
//!
//! A form with `data-post="/path"` is posted as JSON by `assets/forms.js`. Styles go in
//! `assets/console.css`, since the content security policy refuses inline styles and scripts.

mod attempts;
mod cookies;
mod fault;
mod guard;
mod layout;
mod pages;
mod parts;
mod person;
mod pulse;
mod site;
mod text;

use std::sync::Arc;

use axum::extract::State;
use axum::http::header;
use axum::routing::get;
use axum::{Router, middleware};
use wardkey_gate::Gate;
use wardkey_ledger::Workspace;
use wardkey_policy::Policy;

pub use attempts::Peer;
pub use guard::not_found;
pub use site::Site;

const STYLE: &str = include_str!("../assets/console.css");
const SCRIPTS: [(&str, &str); 5] = [
    ("/console/script.js", include_str!("../assets/script.js")),
    ("/console/forms.js", include_str!("../assets/forms.js")),
    ("/console/live.js", include_str!("../assets/live.js")),
    ("/console/page.js", include_str!("../assets/page.js")),
    (
        "/console/passkeys.js",
        include_str!("../assets/passkeys.js"),
    ),
];
const ICON: &str = include_str!("../assets/icon.svg");

/// Compiles the policy in a config file's text and gives its warnings too, or lists its faults.
pub type CompileDraft = fn(&str) -> Result<(Policy, Vec<String>), String>;

/// All that the console shows and acts on.
#[expect(missing_docs, reason = "the types say it")]
pub struct Doors {
    pub gate: Arc<Gate>,
    pub identity: Arc<wardkey_identity::Identity>,
    pub runtime: Arc<wardkey_runtime::Runtime>,
    pub mcp: Arc<wardkey_mcp::Gateway>,
    pub loopgrid: Arc<wardkey_loopgrid::Door>,
    /// How a draft becomes a policy.
    pub compile_draft: CompileDraft,
}

struct Console {
    doors: Doors,
    site: Site,
    attempts: attempts::Attempts,
}

impl Console {
    /// Whether only the company's provider signs people in to `workspace`.
    fn excludes_invited_accounts(&self, workspace: &Workspace) -> bool {
        let provider = self.doors.identity.provider();
        *workspace == Workspace::default()
            && provider.is_some_and(|provider| provider.excludes_invited_accounts())
    }
}

type Shared = State<Arc<Console>>;

/// The console's routes. Each request must have a [`Peer`] among its extensions.
pub fn router(doors: Doors, site: Site) -> Router {
    let console = Arc::new(Console {
        doors,
        site,
        attempts: attempts::Attempts::default(),
    });
    let asset = |kind: &'static str, text: &'static str| {
        get(async move || ([(header::CONTENT_TYPE, kind)], text))
    };
    let mut routes = pages::routes();
    for (path, script) in SCRIPTS {
        routes = routes.route(path, asset("text/javascript; charset=utf-8", script));
    }
    routes
        .route(
            "/console/style.css",
            asset("text/css; charset=utf-8", STYLE),
        )
        .route("/console/icon.svg", asset("image/svg+xml", ICON))
        .route_layer(middleware::from_fn_with_state(
            Arc::clone(&console),
            guard::guard,
        ))
        .with_state(console)
}
