//! Tells clients of changes: to the lists, and to the resources that they watch.

use std::sync::{Arc, Mutex};

use axum::response::Response;
use serde_json::Value;
use tokio::sync::broadcast::Receiver;
use tokio::sync::broadcast::error::RecvError;
use wardkey_fields::{Fields, fields};

use super::{Client, RequestContext};
use crate::rpc::{self, Error, Note, code, meta};
use crate::sessions::Wishes;
use crate::upstream::News;
use crate::{Gateway, lock};

const MAX_WATCHES: usize = 256;
/// How the stateless revision asks for each notification.
const LISTS: [(&str, &str); 3] = [
    ("toolsListChanged", Note::TOOLS_CHANGED),
    ("promptsListChanged", Note::PROMPTS_CHANGED),
    ("resourcesListChanged", Note::RESOURCES_CHANGED),
];

struct Listener {
    lists: Vec<&'static str>,
    wishes: Arc<Mutex<Wishes>>,
    /// The request that opened it, in the stateless revision.
    id: Option<Value>,
}

impl Gateway {
    /// `subscriptions/listen`
    pub(super) async fn subscription(
        self: &Arc<Self>,
        context: RequestContext,
        id: Value,
        params: Fields,
    ) -> Response {
        let agree = async {
            let (asked, wishes): (Fields, Arc<Mutex<Wishes>>) =
                (params.or_empty("notifications")?, Arc::default());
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
                // The acknowledgement leaves out what cannot be had.
                let _ = self.watch(&context, &wishes, uri).await;
            }
            if !uris.is_empty() {
                agreed.set(
                    "resourceSubscriptions",
                    Vec::from_iter(lock(&wishes).watches.keys()),
                );
            }
            let lists = lists.into_iter().map(|(_, method)| method).collect();
            Ok((
                Listener {
                    lists,
                    wishes,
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

    /// The older revision's one stream for a session.
    pub(super) async fn stream_news(self: &Arc<Self>, context: RequestContext) -> Response {
        let wishes = self.sessions.wishes(&context.peer).unwrap_or_default();
        self.listen(
            context,
            Listener {
                lists: LISTS.map(|(_, method)| method).into(),
                wishes,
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
            &*self.sessions.wishes(&context.peer)?,
            &params.text("uri")?,
        )
        .await
    }

    pub(super) fn unsubscribe(
        &self,
        context: &RequestContext,
        params: &Fields,
    ) -> Result<(), Error> {
        let (wishes, uri) = (self.sessions.wishes(&context.peer)?, params.text("uri")?);
        lock(&wishes).watches.remove(&uri);
        Ok(())
    }

    async fn watch(
        &self,
        context: &RequestContext,
        wishes: &Mutex<Wishes>,
        uri: &str,
    ) -> Result<(), Error> {
        self.refuse_if_halted(context).await?;
        let refused = |why| Error::new(code::REFUSED, why);
        if lock(wishes).watches.len() >= MAX_WATCHES {
            return Err(refused(format!(
                "a client may watch {MAX_WATCHES} resources at most"
            )));
        }
        let watch = self
            .resource_owner(context, uri)
            .await?
            .watch(uri)
            .map_err(refused)?;
        lock(wishes)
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
        // No request has a null id, so that stands for the one stream of a session, which a new one replaces.
        let id = listener.id.clone().unwrap_or_default();
        if id.is_null() {
            self.sessions.cancel(&context.peer, &id);
        }
        let (client, inlet) = Client::new(
            context.protocol_version,
            self.sessions.begin(&context.peer, &id),
        );
        let (gateway, news) = (Arc::clone(self), self.news.subscribe());
        tokio::spawn(async move {
            tokio::select! {
                () = client.left() => {}
                () = gateway.gate.stopping() => {}
                () = gateway.pass_on(&context, &listener, &client, news) => {}
            }
            drop(client);
            gateway.sessions.tidy(&context.peer, &id);
        });
        inlet.stream(first.as_ref().map(Note::frame))
    }

    /// Returns when the key is revoked.
    async fn pass_on(
        &self,
        context: &RequestContext,
        listener: &Listener,
        client: &Client,
        mut news: Receiver<News>,
    ) {
        loop {
            let notes = match news.recv().await {
                Ok(news) => Vec::from_iter(listener.hear(news)),
                Err(RecvError::Lagged(_)) => listener.all(),
                Err(RecvError::Closed) => return,
            };
            if !notes.is_empty() && self.gate.confirm(&context.caller).await.is_err() {
                return;
            }
            notes.iter().for_each(|note| client.notify(note));
        }
    }
}

impl Listener {
    /// Nothing that the server wrote is passed on, since no gate has seen it.
    fn hear(&self, News { server, note }: News) -> Option<Note> {
        if note.method != Note::RESOURCE_UPDATED {
            return self
                .lists
                .contains(&note.method.as_str())
                .then(|| self.note(&note.method, Fields::default()));
        }
        let (uri, wishes) = (note.params.text("uri").ok()?, lock(&self.wishes));
        let watch = wishes
            .watches
            .get(&uri)
            .filter(|watch| watch.server == server)?;
        Some(self.note(&note.method, fields! { "uri": &watch.uri }))
    }

    /// All that it could have missed.
    fn all(&self) -> Vec<Note> {
        let (wishes, lists) = (
            lock(&self.wishes),
            self.lists
                .iter()
                .map(|list| self.note(list, Fields::default())),
        );
        lists
            .chain(
                wishes
                    .watches
                    .keys()
                    .map(|uri| self.note(Note::RESOURCE_UPDATED, fields! { "uri": uri })),
            )
            .collect()
    }

    fn note(&self, method: &str, params: Fields) -> Note {
        Note::new(
            method,
            rpc::edit_meta(params, |own| own.with(meta::SUBSCRIPTION, &self.id)),
        )
    }
}
