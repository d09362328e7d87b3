//! Tells clients of changes: to the lists, and to the resources that they watch.

use std::sync::{Arc, Mutex};

use axum::response::Response;
use serde_json::Value;
use tokio::sync::broadcast::Receiver;
use tokio::sync::broadcast::error::RecvError;
use wardkey_fields::{Fields, fields};

use super::{Client, RequestContext};
use crate::rpc::{self, Error, Note, code, meta};
use crate::sessions::Preferences;
use crate::upstream::News;
use crate::{Gateway, lock};

const MAX_WATCHES: usize = 256;
/// Each notification of a changed list, after the key by which the stateless revision asks for it.
const LISTS: [(&str, &str); 3] = [
    ("toolsListChanged", Note::TOOLS_CHANGED),
    ("promptsListChanged", Note::PROMPTS_CHANGED),
    ("resourcesListChanged", Note::RESOURCES_CHANGED),
];

/// What one open stream of notifications has subscribed to.
struct Listener {
    lists: Vec<&'static str>,
    preferences: Arc<Mutex<Preferences>>,
    /// The id of the request that opened the stream, in the stateless revision.
    id: Option<Value>,
}

impl Gateway {
    /// Answers `subscriptions/listen`, which opens the stateless revision's stream of
    /// notifications.
    pub(super) async fn subscription(
        self: &Arc<Self>,
        context: RequestContext,
        id: Value,
        params: Fields,
    ) -> Response {
        let agree = async {
            let asked: Fields = params.or_empty("notifications")?;
            let preferences: Arc<Mutex<Preferences>> = Arc::default();
            let lists = Vec::from_iter(
                LISTS
                    .into_iter()
                    .filter(|(key, _)| asked.raw(key) == Some("true")),
            );
            let mut agreed = lists
                .iter()
                .fold(Fields::default(), |agreed, (key, _)| agreed.with(key, true));
            let uris: Vec<String> = asked.or_empty("resourceSubscriptions")?;
            for uri in uris.iter().take(MAX_WATCHES) {
                // The acknowledgement leaves out a resource that cannot be watched.
                let _ = self.watch(&context, &preferences, uri).await;
            }
            if !uris.is_empty() {
                agreed.set(
                    "resourceSubscriptions",
                    Vec::from_iter(lock(&preferences).watches.keys()),
                );
            }
            let lists = lists.into_iter().map(|(_, method)| method).collect();
            Ok((
                Listener {
                    lists,
                    preferences,
                    id: Some(id.clone()),
                },
                agreed,
            ))
        };
        match agree.await {
            Ok((listener, agreed)) => {
                let first = listener.note(
                    "notifications/subscriptions/acknowledged",
                    fields! { "notifications": agreed },
                );
                self.listen(context, listener, Some(first))
            }
            Err(error) => context.protocol_version.respond(&id, "", Err(error)),
        }
    }

    /// Opens the one stream of notifications that a session has in the older revision.
    pub(super) async fn stream_news(self: &Arc<Self>, context: RequestContext) -> Response {
        let preferences = self.sessions.preferences(&context.peer).unwrap_or_default();
        self.listen(
            context,
            Listener {
                lists: LISTS.map(|(_, method)| method).into(),
                preferences,
                id: None,
            },
            None,
        )
    }

    pub(super) async fn subscribe(
        &self,
        context: &RequestContext,
        params: &Fields,
    ) -> Result<(), Error> {
        self.watch(
            context,
            &*self.sessions.preferences(&context.peer)?,
            &params.text("uri")?,
        )
        .await
    }

    pub(super) fn unsubscribe(
        &self,
        context: &RequestContext,
        params: &Fields,
    ) -> Result<(), Error> {
        let preferences = self.sessions.preferences(&context.peer)?;
        let uri = params.text("uri")?;
        lock(&preferences).watches.remove(&uri);
        Ok(())
    }

    async fn watch(
        &self,
        context: &RequestContext,
        preferences: &Mutex<Preferences>,
        uri: &str,
    ) -> Result<(), Error> {
        self.refuse_if_halted(context).await?;
        let refused = |why| Error::new(code::REFUSED, why);
        if lock(preferences).watches.len() >= MAX_WATCHES {
            return Err(refused(format!(
                "a client may watch {MAX_WATCHES} resources at most"
            )));
        }
        let watch = self
            .resource_owner(context, uri)
            .await?
            .watch(uri)
            .map_err(refused)?;
        lock(preferences)
            .watches
            .insert(uri.to_owned(), Arc::clone(&watch));
        watch.placed().await;
        Ok(())
    }

    fn listen(
        self: &Arc<Self>,
        context: RequestContext,
        listener: Listener,
        first: Option<Note>,
    ) -> Response {
        // No request has a null id, so that stands for the one stream of a session, which a new one
        // replaces.
        let id = listener.id.clone().unwrap_or_default();
        if id.is_null() {
            self.sessions.cancel(&context.peer, &id);
        }
        let (client, responder) = Client::new(
            context.protocol_version,
            self.sessions.begin(&context.peer, &id),
        );
        let gateway = Arc::clone(self);
        let news = self.news.subscribe();
        tokio::spawn(async move {
            tokio::select! {
                () = client.left() => {}
                () = gateway.gate.stopping() => {}
                () = gateway.pass_on(&context, &listener, &client, news) => {}
            }
            drop(client);
            gateway.sessions.forget_request(&context.peer, &id);
        });
        responder.stream(first.as_ref().map(Note::frame))
    }

    /// Sends the client the notifications that `listener` wants, until the client's key is revoked.
    async fn pass_on(
        &self,
        context: &RequestContext,
        listener: &Listener,
        client: &Client,
        mut news: Receiver<News>,
    ) {
        loop {
            let notes = match news.recv().await {
                Ok(news) => Vec::from_iter(listener.note_for(news)),
                Err(RecvError::Lagged(_)) => listener.all(),
                Err(RecvError::Closed) => return,
            };
            if !notes.is_empty() && self.gate.confirm(&context.caller).await.is_err() {
                return;
            }
            for note in &notes {
                client.notify(note);
            }
        }
    }
}

impl Listener {
    /// The notification to send for this news, if the client wants one. Nothing that the server
    /// wrote is passed on, since no gate has seen it.
    fn note_for(&self, News { server, note }: News) -> Option<Note> {
        if note.method != Note::RESOURCE_UPDATED {
            return self
                .lists
                .contains(&note.method.as_str())
                .then(|| self.note(&note.method, Fields::default()));
        }
        let uri = note.params.text("uri").ok()?;
        let preferences = lock(&self.preferences);
        let watch = preferences
            .watches
            .get(&uri)
            .filter(|watch| watch.server == server)?;
        Some(self.note(&note.method, fields! { "uri": &watch.uri }))
    }

    /// Every notification that a listener which fell behind could have missed.
    fn all(&self) -> Vec<Note> {
        let preferences = lock(&self.preferences);
        let lists = self
            .lists
            .iter()
            .map(|list| self.note(list, Fields::default()));
        lists
            .chain(
                preferences
                    .watches
                    .keys()
                    .map(|uri| self.note(Note::RESOURCE_UPDATED, fields! { "uri": uri })),
            )
            .collect()
    }

    fn note(&self, method: &str, params: Fields) -> Note {
        Note::new(
            method,
            rpc::edit_meta(params, |metadata| {
                metadata.with(meta::SUBSCRIPTION, &self.id)
            }),
        )
    }
}
