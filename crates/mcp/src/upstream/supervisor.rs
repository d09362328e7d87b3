//! Keeps one server running, and what it offers up to date.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use wardkey_evidence::visible;
use wardkey_fields::Fields;
use wardkey_ledger::Workspace;
use wardkey_policy::record::Part;

use super::{
    Connection, Context, LIST_WAIT, News, Offer, RefreshRequests, Relay, START_WAIT, State, Status,
};
use crate::accounts::{Authorizer, Bearer};
use crate::rpc::Note;
use crate::{ServerConfig, Task};

/// The time limit of a handshake. It is long because a package runner may have to download the
/// server first.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(60);
const LIST_TIMEOUT: Duration = Duration::from_secs(30);
/// How often the tools are listed unprompted, since a server need not say that they have changed.
const LIST_INTERVAL: Duration = Duration::from_secs(60);
/// The shortest time between two listings. The time grows up to `LONGEST_REST` while a server keeps
/// saying that its tools have changed.
const LEAST_INTERVAL: Duration = Duration::from_millis(10);
const LONGEST_REST: Duration = Duration::from_secs(5);
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// A server that was up for this long is restarted at once.
const STEADY_UPTIME: Duration = Duration::from_secs(10);

pub(super) struct Supervisor {
    pub(super) name: String,
    pub(super) config: ServerConfig,
    pub(super) context: Context,
    pub(super) authorizer: Option<Arc<Authorizer>>,
    pub(super) state: watch::Sender<State>,
    pub(super) refreshes: Arc<RefreshRequests>,
}

impl Supervisor {
    pub(super) async fn run(self) {
        let mut asked = self.refreshes.asked.subscribe();
        let mut pause = Duration::ZERO;
        loop {
            let began = Instant::now();
            let request_number = *asked.borrow_and_update();
            let status = match self.serve(&mut asked).await {
                Ok(()) => Status::Held,
                Err(cause) => self.down(cause),
            };
            let was_up = matches!(self.state.borrow().status, Status::Up(_));
            if was_up && (pause.is_zero() || began.elapsed() > STEADY_UPTIME) {
                self.publish(Status::Starting, 0, Some(Instant::now() + START_WAIT));
                pause = FIRST_PAUSE;
                continue;
            }
            // A client may prompt another try only where that starts no process, and will not keep
            // it waiting.
            let is_cheap = matches!(status, Status::Held)
                || self.config.url.is_some() && began.elapsed() < LIST_WAIT;
            self.publish(status, request_number, (!is_cheap).then(Instant::now));
            pause = (pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
            sleep(if is_cheap { LEAST_INTERVAL } else { pause }).await;
            if is_cheap {
                let _ = timeout(pause, asked.changed()).await;
                self.state
                    .send_modify(|state| state.listing_deadline = Some(Instant::now() + LIST_WAIT));
            }
        }
    }

    /// Serves until the server fails. Returns `Ok` at once if the server's launch is not the pinned
    /// one.
    async fn serve(&self, asked: &mut watch::Receiver<u64>) -> Result<(), String> {
        let launch = BTreeMap::from([(Part::Launch, self.config.launch.clone())]);
        let differing = self
            .context
            .gate
            .for_admins()
            .compare_pins(&self.name, launch)
            .await;
        if !differing.map_err(|error| error.to_string())?.is_empty() {
            return Ok(());
        }
        let bearer = self
            .authorizer
            .as_ref()
            .map(|authorizer| Bearer::new(authorizer, &Workspace::default(), None))
            .transpose()?;
        let opening = timeout(
            HANDSHAKE_TIMEOUT,
            Connection::open(
                &self.name,
                &self.config,
                &self.context,
                bearer,
                self.relay(),
            ),
        );
        let connection = Arc::new(
            opening
                .await
                .map_err(|_| "it did not finish its handshake in 60 seconds")??,
        );
        let _listener = Task::spawn(Arc::clone(&connection).listen(Arc::clone(&self.refreshes)));
        tokio::select! {
            biased;
            cause = connection.closed() => Err(cause),
            cause = self.keep_current(&connection, asked) => Err(cause),
        }
    }

    /// Lists and publishes the server's tools, when asked and at intervals. Returns why that
    /// failed.
    async fn keep_current(
        &self,
        connection: &Arc<Connection>,
        asked: &mut watch::Receiver<u64>,
    ) -> String {
        let mut last: Option<Arc<Offer>> = None;
        let mut rest = LEAST_INTERVAL;
        loop {
            let request_number = *asked.borrow_and_update();
            self.state.send_modify(|state| {
                if state.listing_deadline.is_none() {
                    state.listing_deadline = Some(Instant::now() + LIST_WAIT);
                }
            });
            match timeout(
                LIST_TIMEOUT,
                Offer::read(&self.name, connection, &self.context, last.as_ref()),
            )
            .await
            {
                Ok(Ok(offer)) => {
                    let status = if offer.is_held() {
                        Status::Held
                    } else {
                        Status::Up(Arc::clone(&offer))
                    };
                    self.publish(status, request_number, None);
                    last = Some(offer);
                }
                Ok(Err(cause)) => return format!("its tools could not be listed: {cause}"),
                // Many servers do one thing at a time. A busy server gets no new call, and is asked
                // again once its calls have ended.
                Err(_) if connection.is_busy() => {
                    self.publish(
                        self.down("it does not answer".to_owned()),
                        request_number,
                        Some(Instant::now()),
                    );
                    connection.idle().await;
                    continue;
                }
                Err(_) => return "it did not list its tools in 30 seconds".to_owned(),
            }
            sleep(rest).await;
            let has_changed_again = self.refreshes.required.load(Ordering::SeqCst) > request_number;
            rest = if has_changed_again {
                (rest * 2).min(LONGEST_REST)
            } else {
                LEAST_INTERVAL
            };
            let _ = timeout(LIST_INTERVAL, asked.changed()).await;
        }
    }

    /// Builds the handler of the notifications that belong to no request.
    fn relay(&self) -> Relay {
        let server = self.name.clone();
        let refreshes = Arc::clone(&self.refreshes);
        let news = self.context.news.clone();
        Arc::new(move |note| match note.method.as_str() {
            Note::TOOLS_CHANGED => refreshes.require(),
            Note::PROMPTS_CHANGED | Note::RESOURCES_CHANGED | Note::RESOURCE_UPDATED => {
                let _ = news.send(News {
                    server: server.clone(),
                    note,
                });
            }
            _ => {}
        })
    }

    /// The status of a server that failed, with its cause freed of secrets. Logs a cause that is
    /// new.
    fn down(&self, cause: String) -> Status {
        let cause = visible(&format!("{:.500}", self.context.secrets.scrub(cause)));
        if !matches!(&self.state.borrow().status, Status::Down(known) if *known == cause) {
            tracing::warn!(
                server = self.name,
                "an MCP server is down, and will be tried again: {cause}"
            );
        }
        Status::Down(cause)
    }

    /// Replaces the server's state, and tells clients if its tools have changed.
    fn publish(&self, status: Status, answers: u64, listing_deadline: Option<Instant>) {
        let before = self
            .state
            .send_replace(State {
                status: status.clone(),
                answers,
                listing_deadline,
            })
            .status;
        let tools_changed = match (&before, &status) {
            (Status::Up(before), Status::Up(after)) => !before.has_same_tools(after),
            (Status::Up(_), _) | (_, Status::Up(_)) => true,
            _ => false,
        };
        if tools_changed {
            let note = Note::new(Note::TOOLS_CHANGED, Fields::default());
            let _ = self.context.news.send(News {
                server: self.name.clone(),
                note,
            });
        }
        let held = |status: &Status| match status {
            Status::Held => usize::MAX,
            Status::Up(offer) => offer.held.len(),
            Status::Starting | Status::Down(_) => 0,
        };
        if held(&status) > held(&before) {
            tracing::warn!(
                server = self.name,
                "an MCP server has changed; `wardkey tools` shows what waits for approval"
            );
        }
    }
}
