//! The MCP servers behind the gateway. Each has one connection, which Wardkey opens and all agents share, and a
//! task of its own, so that none can hold up another.

mod connection;
mod http;
mod offer;
mod resources;
mod stdio;
mod supervisor;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::sync::{broadcast, watch};
use tokio::time::{Instant, timeout, timeout_at};
use wardkey_gate::Gate;

use crate::rpc::Note;
use crate::secrets::Secrets;
use crate::{ServerConfig, Task};
use resources::Resources;
use supervisor::Supervisor;

pub(crate) use connection::{Connection, Extras};
pub(crate) use offer::Offer;
pub(crate) use resources::{Fit, Watch};

/// For how long a client's listing waits for a server that is starting, and for one that is asked for its tools.
const START_PATIENCE: Duration = Duration::from_secs(5);
const LIST_PATIENCE: Duration = Duration::from_secs(2);
/// For how long a call waits for its own server to start, or to list the tools that it says have changed.
const CALL_PATIENCE: Duration = Duration::from_secs(15);

/// Why a request got no answer.
#[derive(Debug)]
pub(crate) enum Fault {
    /// It was not acted on.
    Unsent(String),
    /// It may have been.
    Lost(String),
}

impl From<reqwest::Error> for Fault {
    fn from(error: reqwest::Error) -> Self {
        let cause = wardkey_http::client::describe(&error);
        match () {
            () if error.is_connect() || error.is_builder() => {
                Self::Unsent(format!("its server cannot be reached ({cause})"))
            }
            () if error.is_timeout() => Self::Lost("its server did not answer in time".to_owned()),
            () => Self::Lost(format!("the connection broke ({cause})")),
        }
    }
}

impl From<Fault> for String {
    fn from((Fault::Unsent(cause) | Fault::Lost(cause)): Fault) -> Self {
        cause
    }
}

/// Takes notifications, without waiting.
pub(crate) type Relay = Arc<dyn Fn(Note) + Send + Sync>;

/// A notification for whichever clients listen.
#[derive(Clone)]
pub(crate) struct News {
    /// Empty if it is about the gateway itself.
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
}

#[derive(Clone)]
pub(crate) enum Status {
    Starting,
    /// It will be tried again.
    Down(String),
    /// Its launch or its instructions have changed, and wait for a person.
    Held,
    Up(Arc<Offer>),
}

#[derive(Clone)]
struct State {
    status: Status,
    /// The last of [`Demand::asked`] that this answers.
    answers: u64,
    /// Present while it is slow to answer: when a client's listing gives up on it.
    patience: Option<Instant>,
}

/// Counts the requests to look at a server again.
#[derive(Default)]
struct Demand {
    asked: watch::Sender<u64>,
    /// The last that the server made itself. No call is sent until that is answered.
    required: AtomicU64,
}

impl Demand {
    fn ask(&self) -> u64 {
        let mut ticket = 0;
        self.asked.send_modify(|asked| {
            *asked += 1;
            ticket = *asked;
        });
        ticket
    }

    fn require(&self) {
        self.required.fetch_max(self.ask(), Ordering::SeqCst);
    }
}

/// One server. Dropping it ends its process, once the calls in progress have ended.
pub(crate) struct Server {
    pub(crate) name: String,
    pub(crate) config: ServerConfig,
    pub(crate) resources: Resources,
    state: watch::Receiver<State>,
    demand: Arc<Demand>,
    _supervisor: Task,
}

impl Server {
    pub(crate) fn start(name: String, config: ServerConfig, context: Context) -> Self {
        let first = State {
            status: Status::Starting,
            answers: 0,
            patience: Some(Instant::now() + START_PATIENCE),
        };
        let ((publisher, state), demand) = (watch::channel(first), Arc::<Demand>::default());
        let supervisor = Supervisor {
            name: name.clone(),
            config: config.clone(),
            context,
            state: publisher,
            demand: Arc::clone(&demand),
        };
        Self {
            name,
            config,
            resources: Resources::default(),
            state,
            demand,
            _supervisor: Task::spawn(supervisor.run()),
        }
    }

    pub(crate) fn status(&self) -> Status {
        self.state.borrow().status.clone()
    }

    /// What it offers when asked again now. One that is slow gives what it last offered.
    pub(crate) async fn refreshed(&self) -> Option<Arc<Offer>> {
        let deadline = self
            .state
            .borrow()
            .patience
            .unwrap_or_else(|| Instant::now() + LIST_PATIENCE);
        let ticket = self.demand.ask();
        let _ = timeout_at(
            deadline,
            self.state.clone().wait_for(|state| state.answers >= ticket),
        )
        .await;
        if let Status::Up(offer) = self.status() {
            Some(offer)
        } else {
            None
        }
    }

    /// Returns once it has looked at its pins again.
    pub(crate) async fn reconsider(&self) {
        let ticket = self.demand.ask();
        let _ = timeout(
            CALL_PATIENCE,
            self.state.clone().wait_for(|state| state.answers >= ticket),
        )
        .await;
    }

    /// What may be called now, or why nothing may.
    pub(crate) async fn ready(&self) -> Result<Arc<Offer>, String> {
        if matches!(self.status(), Status::Down(_)) {
            self.refreshed().await;
        }
        let (name, required) = (&self.name, || self.demand.required.load(Ordering::SeqCst));
        let is_settled = |state: &State| match &state.status {
            Status::Starting => false,
            Status::Up(offer) => state.answers >= required() && offer.connection.is_open(),
            Status::Down(_) | Status::Held => true,
        };
        let mut state = self.state.clone();
        let settled = timeout(CALL_PATIENCE, state.wait_for(is_settled)).await;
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

    /// Has the server report changes to a resource, for as long as the answer is kept.
    pub(crate) fn watch(&self, uri: &str) -> Result<Arc<Watch>, String> {
        self.resources.watch(&self.name, uri, self.state.clone())
    }
}
