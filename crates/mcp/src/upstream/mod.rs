//! The MCP servers behind the gateway. Each has one connection, which Wardkey opens and all agents
//! share, and a task of its own, so that none can hold up another. A server that takes each end user's
//! own account has a connection for each of those too.

mod connection;
mod http;
mod offer;
mod resources;
mod stdio;
mod supervisor;
mod users;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use reqwest::Url;
use tokio::sync::{broadcast, watch};
use tokio::time::{Instant, timeout, timeout_at};
use wardkey_gate::Gate;

use crate::accounts::Authorizer;
use crate::rpc::Note;
use crate::secrets::Secrets;
use crate::{ServerConfig, Task};
use resources::Resources;
use supervisor::Supervisor;
use users::UserConnections;

pub(crate) use connection::{Connection, RequestExtras};
pub(crate) use offer::Offer;
pub(crate) use resources::{Fit, Watch};

/// How long a client's listing waits for a server that is starting.
const START_WAIT: Duration = Duration::from_secs(5);
/// How long a client's listing waits for a server that is asked for its tools.
const LIST_WAIT: Duration = Duration::from_secs(2);
/// How long a call waits for its server to start, or to list the tools that it says have changed.
const CALL_WAIT: Duration = Duration::from_secs(15);

/// Why a request got no answer.
#[derive(Debug)]
pub(crate) enum Fault {
    /// The request was not acted on.
    Unsent(String),
    /// The request may have been acted on.
    Lost(String),
}

impl From<reqwest::Error> for Fault {
    fn from(error: reqwest::Error) -> Self {
        let cause = wardkey_http::client::describe(&error);
        if error.is_connect() || error.is_builder() {
            Self::Unsent(format!("its server cannot be reached ({cause})"))
        } else if error.is_timeout() {
            Self::Lost("its server did not answer in time".to_owned())
        } else {
            Self::Lost(format!("the connection broke ({cause})"))
        }
    }
}

impl From<Fault> for String {
    fn from((Fault::Unsent(cause) | Fault::Lost(cause)): Fault) -> Self {
        cause
    }
}

/// A callback that takes notifications, and must not block.
pub(crate) type Relay = Arc<dyn Fn(Note) + Send + Sync>;

/// A notification for whichever clients listen.
#[derive(Clone)]
pub(crate) struct News {
    /// The name of the server that the notification is about. Empty for the gateway itself.
    pub(crate) server: String,
    pub(crate) note: Note,
}

/// What every server needs of the gateway.
#[derive(Clone)]
pub(crate) struct Context {
    pub(crate) gate: Arc<Gate>,
    pub(crate) secrets: Arc<Secrets>,
    pub(crate) news: broadcast::Sender<News>,
    /// What a confined server must never see.
    pub(crate) secret_paths: Vec<PathBuf>,
    /// Where an authorization server sends a browser back to.
    pub(crate) oauth_redirect: Url,
}

#[derive(Clone)]
pub(crate) enum Status {
    Starting,
    /// The server failed for this reason, and will be tried again.
    Down(String),
    /// The server's launch or instructions have changed, and wait for a person's approval.
    Held,
    Up(Arc<Offer>),
}

#[derive(Clone)]
struct State {
    status: Status,
    /// The number of the last request in [`RefreshRequests::asked`] that this state answers.
    answers: u64,
    /// When a client's listing stops waiting for the server. Present while the server is slow to
    /// answer.
    listing_deadline: Option<Instant>,
}

/// Counts the requests to refresh what a server offers.
#[derive(Default)]
struct RefreshRequests {
    asked: watch::Sender<u64>,
    /// The number of the last refresh that the server itself prompted. No call is sent until that
    /// refresh is done.
    required: AtomicU64,
}

impl RefreshRequests {
    /// Asks for a refresh, and returns the number of this request.
    fn ask(&self) -> u64 {
        let mut request_number = 0;
        self.asked.send_modify(|asked| {
            *asked += 1;
            request_number = *asked;
        });
        request_number
    }

    /// Asks for a refresh that calls must wait for.
    fn require(&self) {
        self.required.fetch_max(self.ask(), Ordering::SeqCst);
    }
}

/// One server. Dropping it ends its process, once the calls in progress have ended.
pub(crate) struct Server {
    pub(crate) name: String,
    pub(crate) config: ServerConfig,
    pub(crate) resources: Resources,
    /// Present if the server takes OAuth.
    pub(crate) authorizer: Option<Arc<Authorizer>>,
    users: UserConnections,
    context: Context,
    state: watch::Receiver<State>,
    refreshes: Arc<RefreshRequests>,
    _supervisor: Task,
}

impl Server {
    pub(crate) fn start(name: String, config: ServerConfig, context: Context) -> Self {
        let first = State {
            status: Status::Starting,
            answers: 0,
            listing_deadline: Some(Instant::now() + START_WAIT),
        };
        let (publisher, state) = watch::channel(first);
        let refreshes = Arc::<RefreshRequests>::default();
        let authorizer = config
            .url
            .clone()
            .zip(config.oauth.clone())
            .map(|(url, oauth)| {
                let Context {
                    gate,
                    secrets,
                    oauth_redirect,
                    ..
                } = context.clone();
                Arc::new(Authorizer::new(
                    name.clone(),
                    url,
                    oauth,
                    oauth_redirect,
                    gate,
                    secrets,
                ))
            });
        let supervisor = Supervisor {
            name: name.clone(),
            config: config.clone(),
            context: context.clone(),
            authorizer: authorizer.clone(),
            state: publisher,
            refreshes: Arc::clone(&refreshes),
        };
        Self {
            name,
            config,
            resources: Resources::default(),
            authorizer,
            users: UserConnections::default(),
            context,
            state,
            refreshes,
            _supervisor: Task::spawn(supervisor.run()),
        }
    }

    pub(crate) fn status(&self) -> Status {
        self.state.borrow().status.clone()
    }

    /// Asks the server again what it offers. If it is slow to answer, returns what it last offered.
    pub(crate) async fn refreshed(&self) -> Option<Arc<Offer>> {
        let deadline = self
            .state
            .borrow()
            .listing_deadline
            .unwrap_or_else(|| Instant::now() + LIST_WAIT);
        let request_number = self.refreshes.ask();
        let _ = timeout_at(
            deadline,
            self.state
                .clone()
                .wait_for(|state| state.answers >= request_number),
        )
        .await;
        if let Status::Up(offer) = self.status() {
            Some(offer)
        } else {
            None
        }
    }

    /// Waits until the server has been compared with its pins again, or the wait times out.
    pub(crate) async fn reconsider(&self) {
        let request_number = self.refreshes.ask();
        let _ = timeout(
            CALL_WAIT,
            self.state
                .clone()
                .wait_for(|state| state.answers >= request_number),
        )
        .await;
    }

    /// What may be called now, or why nothing may.
    pub(crate) async fn ready(&self) -> Result<Arc<Offer>, String> {
        if matches!(self.status(), Status::Down(_)) {
            self.refreshed().await;
        }
        let name = &self.name;
        let required = || self.refreshes.required.load(Ordering::SeqCst);
        let is_settled = |state: &State| match &state.status {
            Status::Starting => false,
            Status::Up(offer) => state.answers >= required() && offer.connection.is_open(),
            Status::Down(_) | Status::Held => true,
        };
        let mut state = self.state.clone();
        let settled = timeout(CALL_WAIT, state.wait_for(is_settled)).await;
        match settled
            .ok()
            .and_then(Result::ok)
            .map(|state| state.status.clone())
        {
            Some(Status::Up(offer)) => Ok(offer),
            Some(Status::Held) => Err(format!(
                "the server `{name}` has changed, and is out of service until a person approves that"
            )),
            Some(Status::Starting | Status::Down(_)) | None => Err(format!(
                "the server `{name}` is not available; try again later"
            )),
        }
    }

    /// Has the server report changes to a resource, for as long as the returned [`Watch`] is kept.
    pub(crate) fn watch(&self, uri: &str) -> Result<Arc<Watch>, String> {
        self.resources.watch(&self.name, uri, self.state.clone())
    }
}
