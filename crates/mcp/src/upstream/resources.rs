//! Which resources a server has, and which of them clients watch.

use std::collections::{HashMap, HashSet};
use std::future::pending;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use tokio::sync::{oneshot, watch};
use tokio::time::{sleep, timeout};
use wardkey_fields::{Fields, fields};
use wildmatch::WildMatch;

use super::{Connection, State, Status};
use crate::listing::Listing;
use crate::lock;

const MAX_WATCHES: usize = 1_000;
const MAX_TEMPLATE_BYTES: usize = 1_024;
const WATCH_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct Resources {
    uris: Mutex<HashSet<String>>,
    templates: Mutex<Vec<WildMatch>>,
    watches: Mutex<HashMap<String, Weak<Watch>>>,
}

/// How surely a URI is a server's, the surest first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fit {
    Listed,
    Template,
    Scheme,
}

/// A subscription to one resource, which all who want it share.
pub(crate) struct Watch {
    pub(crate) server: String,
    pub(crate) uri: String,
    /// Whether the server has been told of the subscription.
    is_placed: watch::Receiver<bool>,
    /// Dropping this sender ends the task that keeps the subscription.
    _keeper: oneshot::Sender<()>,
}

impl Watch {
    /// Waits until the server has been told of the subscription, or `WATCH_TIMEOUT` has passed.
    pub(crate) async fn placed(&self) {
        let _ = timeout(
            WATCH_TIMEOUT,
            self.is_placed.clone().wait_for(|is_placed| *is_placed),
        )
        .await;
    }
}

impl Resources {
    /// Notes what the server has just listed.
    pub(crate) fn note(&self, listing: Listing, items: &[Fields]) {
        let texts = |key| {
            items
                .iter()
                .filter_map(move |item| item.get::<String>(key).ok()?)
        };
        let glob = |template: String| {
            let fixed = template
                .split('{')
                .map(|part| part.split_once('}').map_or(part, |(_, rest)| rest));
            (template.len() <= MAX_TEMPLATE_BYTES)
                .then(|| WildMatch::new(&Vec::from_iter(fixed).join("*")))
        };
        match listing {
            Listing::Resources => *lock(&self.uris) = texts("uri").collect(),
            Listing::Templates => {
                *lock(&self.templates) = texts("uriTemplate").filter_map(glob).collect()
            }
            Listing::Tools | Listing::Prompts => {}
        }
    }

    pub(crate) fn fit(&self, uri: &str) -> Option<Fit> {
        let uris = lock(&self.uris);
        let templates = lock(&self.templates);
        // A web address never matches by its scheme alone: a server might fetch it, and so send its
        // path and query to any host.
        let scheme = uri.split_inclusive(':').next().filter(|scheme| {
            scheme.ends_with(':') && !scheme.to_ascii_lowercase().starts_with("http")
        });
        let has_scheme = |scheme| {
            uris.iter().any(|listed| listed.starts_with(scheme))
                || templates
                    .iter()
                    .any(|template| template.pattern().starts_with(scheme))
        };
        if uris.contains(uri) {
            Some(Fit::Listed)
        } else if templates.iter().any(|template| template.matches(uri)) {
            Some(Fit::Template)
        } else if scheme.is_some_and(has_scheme) {
            Some(Fit::Scheme)
        } else {
            None
        }
    }

    pub(super) fn watch(
        &self,
        server: &str,
        uri: &str,
        state: watch::Receiver<State>,
    ) -> Result<Arc<Watch>, String> {
        let mut watches = lock(&self.watches);
        if let Some(shared) = watches.get(uri).and_then(Weak::upgrade) {
            return Ok(shared);
        }
        watches.retain(|_, watch| watch.strong_count() > 0);
        if watches.len() == MAX_WATCHES {
            return Err(format!(
                "{MAX_WATCHES} resources of `{server}` are watched already"
            ));
        }
        let (keeper, kept) = oneshot::channel();
        let (placed, is_placed) = watch::channel(false);
        tokio::spawn(keep(uri.to_owned(), state, placed, kept));
        let watch = Arc::new(Watch {
            server: server.to_owned(),
            uri: uri.to_owned(),
            is_placed,
            _keeper: keeper,
        });
        watches.insert(uri.to_owned(), Arc::downgrade(&watch));
        Ok(watch)
    }
}

/// Subscribes on each connection that the server comes to have, until nobody watches.
async fn keep(
    uri: String,
    mut state: watch::Receiver<State>,
    placed: watch::Sender<bool>,
    mut kept: oneshot::Receiver<()>,
) {
    let connection_of = |state: &State| match &state.status {
        Status::Up(offer) => Some(Arc::clone(&offer.connection)),
        Status::Starting | Status::Down(_) | Status::Held => None,
    };
    loop {
        let connection = connection_of(&state.borrow_and_update());
        let is_another = |state: &State| {
            connection_of(state).as_ref().map(Arc::as_ptr) != connection.as_ref().map(Arc::as_ptr)
        };
        let is_over = tokio::select! {
            () = subscribe(connection.as_deref(), &uri, &placed) => true,
            changed = state.wait_for(is_another) => changed.is_err(),
            _ = &mut kept => true,
        };
        if is_over {
            if let Some(connection) = connection.filter(|connection| !connection.is_modern()) {
                let _ = timeout(
                    WATCH_TIMEOUT,
                    connection.ask("resources/unsubscribe", fields! { "uri": &uri }),
                )
                .await;
            }
            return;
        }
    }
}

/// Subscribes to `uri` on `connection`, if there is one. Never returns.
async fn subscribe(connection: Option<&Connection>, uri: &str, placed: &watch::Sender<bool>) {
    match connection {
        Some(connection) if connection.is_modern() => {
            placed.send_replace(true);
            while connection
                .subscribe(fields! { "resourceSubscriptions": [uri] })
                .await
            {
                sleep(WATCH_TIMEOUT).await;
            }
        }
        Some(connection) => {
            let _ = connection
                .ask("resources/subscribe", fields! { "uri": uri })
                .await;
            placed.send_replace(true);
        }
        None => {}
    }
    pending().await
}
