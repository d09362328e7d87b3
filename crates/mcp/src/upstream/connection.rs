//! A connection to a server, in whichever revision the server speaks.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use reqwest::header::{HeaderMap, HeaderValue};
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use wardkey_fields::{Fields, fields};
use wardkey_shares::{Holder, Pool};

use super::http::Http;
use super::offer::cause;
use super::stdio::Stdio;
use super::{Context, Fault, RefreshRequests, Relay};
use crate::ServerConfig;
use crate::accounts::Bearer;
use crate::listing::Listing;
use crate::mirror::{self, Mirrored};
use crate::rpc::{self, LEGACY, LEGACY_VERSIONS, MODERN, Note, Reply, code, meta};

/// How many calls one key may have in progress.
const MAX_CALLS: usize = 256;
const MAX_PAGES: usize = 1_000;
const MAX_LISTED_BYTES: usize = 8 << 20;
const MAX_INSTRUCTION_BYTES: usize = 256 << 10;
const DISCOVER_TIMEOUT: Duration = Duration::from_secs(10);
const RELISTEN_PAUSES: (Duration, Duration) = (Duration::from_millis(500), Duration::from_secs(30));

/// What a request has beside its params.
#[derive(Default)]
pub(crate) struct RequestExtras {
    pub(crate) mirrored: Mirrored,
    /// Takes the request's progress and log notifications.
    pub(crate) relay: Option<Relay>,
}

#[derive(Clone)]
enum Link {
    Stdio(Arc<Stdio>),
    Http(Arc<Http>),
}

pub(crate) struct Connection {
    link: Link,
    /// Why the link has closed. `None` while it is open.
    end: watch::Receiver<Option<String>>,
    is_modern: bool,
    /// Whether all else needs an end user's own account, which this connection lacks.
    only_lists_tools: bool,
    /// The result of `initialize` or `server/discover`.
    greeting: Fields,
    ids: AtomicU64,
    calls: Pool,
    timeout: Duration,
}

impl Connection {
    pub(super) async fn open(
        name: &str,
        config: &ServerConfig,
        context: &Context,
        bearer: Option<Bearer>,
        news: Relay,
    ) -> Result<Self, String> {
        let is_per_user = config.oauth.as_ref().is_some_and(|oauth| oauth.per_user);
        let only_lists_tools = is_per_user
            && bearer
                .as_ref()
                .is_none_or(|bearer| bearer.holder().user.is_none());
        let (end_sender, end) = watch::channel(None);
        let link = match &config.url {
            Some(url) => Link::Http(Arc::new(Http::new(
                url, config, context, bearer, news, end_sender,
            ))),
            None => Link::Stdio(Arc::new(
                Stdio::spawn(name, config, context, news, end_sender).await?,
            )),
        };
        let ids = AtomicU64::new(1);
        let calls = Pool::new(MAX_CALLS);
        let timeout = config.timeout();
        let mut connection = Self {
            link,
            end,
            is_modern: false,
            only_lists_tools,
            greeting: Fields::default(),
            ids,
            calls,
            timeout,
        };
        // Some servers on a pipe exit at any first request but `initialize`.
        if config.url.is_none() {
            if let Err(refusal) = connection.initialize().await? {
                connection.discover().await.map_err(|_| refusal)?;
            }
        } else if connection.discover().await.is_err() {
            connection.initialize().await??;
        }
        Ok(connection)
    }

    /// Greets the server in the stateless revision. Fails if the server does not speak it.
    async fn discover(&mut self) -> Result<(), String> {
        self.is_modern = true;
        let asking = timeout(
            DISCOVER_TIMEOUT,
            self.ask("server/discover", Fields::default()),
        );
        let greeting = asking.await.map_err(|error| error.to_string())??;
        let versions: Vec<String> = greeting.or_empty("supportedVersions").map_err(cause)?;
        self.greeting = greeting;
        if versions.iter().any(|version| version == MODERN) {
            Ok(())
        } else {
            Err(String::new())
        }
    }

    /// Greets the server in the older revision. The inner error is the server's refusal. Wardkey
    /// declares no capability: what a server may ask of a client would reach a model or a person
    /// around the gate.
    async fn initialize(&mut self) -> Result<Result<(), String>, String> {
        self.is_modern = false;
        let params = fields! { "protocolVersion": LEGACY, "capabilities": Fields::default(), "clientInfo": rpc::identity() };
        self.greeting = match self
            .request("initialize", params, RequestExtras::default())
            .await?
        {
            Ok(greeting) => greeting,
            Err(error) => {
                return Ok(Err(format!(
                    "it refused the handshake: {}",
                    error.message()
                )));
            }
        };
        let version = self.greeting.text("protocolVersion").map_err(cause)?;
        let Some(known) = LEGACY_VERSIONS.iter().find(|known| **known == version) else {
            return Ok(Err(format!(
                "it speaks the revision `{version:.40}`, which Wardkey does not"
            )));
        };
        if let Link::Http(http) = &self.link {
            http.agree(known);
        }
        Ok(Ok(self
            .link
            .send(Note::new(Note::INITIALIZED, Fields::default()).frame())
            .await?))
    }

    /// Sends a request that an agent made. Such requests are bounded in time and in number.
    pub(crate) async fn call(
        &self,
        holder: &Holder,
        method: &str,
        params: Fields,
        extras: RequestExtras,
    ) -> Result<Reply, Fault> {
        if self.only_lists_tools {
            return Err(Fault::Unsent(
                "its server takes only tool calls, each with its end user's own account".to_owned(),
            ));
        }
        let busy = || {
            Fault::Unsent("its server has too many calls in progress; try again shortly".to_owned())
        };
        let _slot = self.calls.take(holder, 1).ok_or_else(busy)?;
        let late = |_| {
            Fault::Lost(format!(
                "its server did not answer in {} seconds",
                self.timeout.as_secs()
            ))
        };
        timeout(self.timeout, self.request(method, params, extras))
            .await
            .map_err(late)?
    }

    /// Sends a request of Wardkey's own.
    pub(super) async fn ask(&self, method: &str, params: Fields) -> Result<Fields, String> {
        self.request(method, params, RequestExtras::default())
            .await?
            .map_err(|error| error.message())
    }

    /// Sends a request, and waits for its reply. Dropping the future cancels the request.
    async fn request(
        &self,
        method: &str,
        params: Fields,
        extras: RequestExtras,
    ) -> Result<Reply, Fault> {
        // Clients choose their ids and tokens, and two may choose the same.
        let id = self.ids.fetch_add(1, Ordering::Relaxed);
        let params = rpc::edit_meta(params, |metadata| {
            let metadata = if metadata.has(meta::PROGRESS) {
                metadata.with(meta::PROGRESS, id)
            } else {
                metadata
            };
            if self.is_modern {
                metadata
                    .with(meta::VERSION, MODERN)
                    .with(meta::CAPABILITIES, Fields::default())
                    .with(meta::CLIENT, rpc::identity())
            } else {
                metadata.without(&[meta::LOG_LEVEL])
            }
        });
        let frame = rpc::request(id, method, &params);
        // A stateless server over HTTP needs no notice: the request's connection closes.
        let needs_notice =
            method != "initialize" && !(self.is_modern && matches!(self.link, Link::Http(_)));
        let mut notice = Cancellation {
            link: needs_notice.then(|| self.link.clone()),
            id,
        };
        let reply = match &self.link {
            Link::Stdio(stdio) => stdio.exchange(id, &frame, extras.relay).await,
            Link::Http(http) => {
                let mut headers = HeaderMap::new();
                if self.is_modern {
                    headers.insert(mirror::VERSION, HeaderValue::from_static(MODERN));
                    headers.extend(Mirrored::standard(method, &params).headers());
                    headers.extend(extras.mirrored.headers());
                }
                http.exchange(id, &frame, headers, extras.relay).await
            }
        };
        notice.link = None;
        reply
    }

    /// Fetches the items on every page of a listing.
    pub(crate) async fn list(&self, listing: Listing) -> Result<Vec<Fields>, String> {
        let (capability, method, key) = listing.names();
        let mut items = Vec::new();
        let mut cursors = HashSet::new();
        let mut bytes = 0;
        let mut params = Fields::default();
        while self.offers(capability) {
            let page = match self
                .request(method, params, RequestExtras::default())
                .await?
            {
                Err(error) if error.code() == code::NO_METHOD => break,
                page => page.map_err(|error| error.message())?,
            };
            bytes += page.size();
            if bytes > MAX_LISTED_BYTES || cursors.len() == MAX_PAGES {
                return Err(format!(
                    "the list has over {} MiB or {MAX_PAGES} pages",
                    MAX_LISTED_BYTES >> 20
                ));
            }
            items.extend(page.or_empty::<Vec<Fields>>(key).map_err(cause)?);
            match page.get::<String>("nextCursor").map_err(cause)? {
                Some(cursor) if cursors.insert(cursor.clone()) => {
                    params = fields! { "cursor": cursor }
                }
                Some(cursor) if !cursor.is_empty() => {
                    return Err("its pages go round in a circle".to_owned());
                }
                _ => break,
            }
        }
        Ok(items)
    }

    /// The server's instructions. A stateless server can change them at any time, so it is asked
    /// again.
    pub(super) async fn instructions(&self) -> Result<String, String> {
        let greeting = if self.is_modern {
            &self.ask("server/discover", Fields::default()).await?
        } else {
            &self.greeting
        };
        let instructions = greeting.text("instructions").map_err(cause)?;
        if instructions.len() > MAX_INSTRUCTION_BYTES {
            return Err("its instructions are over 256 KiB".to_owned());
        }
        Ok(instructions)
    }

    /// Keeps a stream open for changes to the server's lists, where the link needs one. A change
    /// may be missed while the stream is broken, so a refresh is required both when it breaks and
    /// when it is reopened.
    pub(super) async fn listen(self: Arc<Self>, refreshes: Arc<RefreshRequests>) {
        let wanted = fields! { "toolsListChanged": true, "promptsListChanged": true, "resourcesListChanged": true };
        let (mut pause, longest) = RELISTEN_PAUSES;
        loop {
            let began = Instant::now();
            let may_resume = match &self.link {
                _ if self.is_modern => self.subscribe(wanted.clone()).await,
                Link::Http(http) => http.listen().await,
                Link::Stdio(_) => false,
            };
            if !may_resume {
                return;
            }
            refreshes.require();
            pause = if began.elapsed() > longest {
                RELISTEN_PAUSES.0
            } else {
                (pause * 2).min(longest)
            };
            sleep(pause).await;
            refreshes.require();
        }
    }

    /// Holds a subscription of the stateless revision open. Says whether it may be opened again.
    pub(super) async fn subscribe(&self, notifications: Fields) -> bool {
        let params = fields! { "notifications": notifications };
        !matches!(
            self.request("subscriptions/listen", params, RequestExtras::default())
                .await,
            Ok(Err(_))
        )
    }

    /// Waits until the connection is of no more use, and returns the cause.
    pub(super) async fn closed(&self) -> String {
        self.end
            .clone()
            .wait_for(Option::is_some)
            .await
            .ok()
            .and_then(|cause| cause.clone())
            .unwrap_or_default()
    }

    pub(crate) fn offers(&self, capability: &str) -> bool {
        let all = self.greeting.or_empty::<Fields>("capabilities");
        all.is_ok_and(|all| all.has(capability))
            && (capability == "tools" || !self.only_lists_tools)
    }

    pub(super) fn is_modern(&self) -> bool {
        self.is_modern
    }

    pub(super) fn is_open(&self) -> bool {
        self.end.borrow().is_none()
    }

    /// Waits until no call is in progress.
    pub(super) async fn idle(&self) {
        self.calls.idle().await;
    }

    pub(super) fn is_busy(&self) -> bool {
        !self.calls.is_idle()
    }
}

impl Link {
    /// Sends a message that gets no answer.
    async fn send(&self, frame: Fields) -> Result<(), Fault> {
        match self {
            Self::Stdio(stdio) => stdio.send(&frame),
            Self::Http(http) => http.send(&frame).await,
        }
    }
}

/// Tells the server when nobody waits for a request any more.
struct Cancellation {
    link: Option<Link>,
    id: u64,
}

impl Drop for Cancellation {
    fn drop(&mut self) {
        if let Some((link, runtime)) = self.link.take().zip(Handle::try_current().ok()) {
            let note = Note::new(Note::CANCELLED, fields! { "requestId": self.id });
            runtime.spawn(async move { link.send(note.frame()).await });
        }
    }
}

/// Wardkey's answer to a server's own request.
pub(super) fn answer(id: &serde_json::Value, method: &str) -> Fields {
    let reply = if method == "ping" {
        Ok(Fields::default())
    } else {
        Err(rpc::Error::no_method(method))
    };
    rpc::response(id, &reply)
}
