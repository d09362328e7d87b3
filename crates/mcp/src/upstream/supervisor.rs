//! Keeps one server running, and what it offers up to date.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use wardkey_evidence::visible;
use wardkey_fields::Fields;
use wardkey_policy::record::Part;

use super::{
    Connection, Context, Demand, LIST_PATIENCE, News, Offer, Relay, START_PATIENCE, State, Status,
};
use crate::rpc::Note;
use crate::{ServerConfig, Task};

/// A package runner may have to download the server first.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(60);
const LIST_TIMEOUT: Duration = Duration::from_secs(30);
/// A server need not say that its tools have changed.
const LIST_INTERVAL: Duration = Duration::from_secs(60);
/// Between two listings. It grows while a server keeps saying that they have.
const LEAST_INTERVAL: Duration = Duration::from_millis(10);
const LONGEST_REST: Duration = Duration::from_secs(5);
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// A server that was up for this long is restarted at once.
const STEADY: Duration = Duration::from_secs(10);

pub(super) struct Supervisor {
    pub(super) name: String,
    pub(super) config: ServerConfig,
    pub(super) context: Context,
    pub(super) state: watch::Sender<State>,
    pub(super) demand: Arc<Demand>,
}

impl Supervisor {
    pub(super) async fn run(self) {
        let (mut asked, mut pause) = (self.demand.asked.subscribe(), Duration::ZERO);
        loop {
            let (began, ticket) = (Instant::now(), *asked.borrow_and_update());
            let status = self
                .serve(&mut asked)
                .await
                .map_or_else(|cause| self.down(cause), |()| Status::Held);
            let was_up = matches!(self.state.borrow().status, Status::Up(_));
            if was_up && (pause.is_zero() || began.elapsed() > STEADY) {
                self.publish(Status::Starting, 0, Some(Instant::now() + START_PATIENCE));
                pause = FIRST_PAUSE;
                continue;
            }
            // A client may prompt another try only where that starts no process, and will not keep it waiting.
            let is_cheap = matches!(status, Status::Held)
                || self.config.url.is_some() && began.elapsed() < LIST_PATIENCE;
            self.publish(status, ticket, (!is_cheap).then(Instant::now));
            pause = (pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
            sleep(if is_cheap { LEAST_INTERVAL } else { pause }).await;
            if is_cheap {
                let _ = timeout(pause, asked.changed()).await;
                self.state
                    .send_modify(|state| state.patience = Some(Instant::now() + LIST_PATIENCE));
            }
        }
    }

    /// Serves until the server fails. It returns at once if its launch is not the pinned one.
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
        let opening = timeout(
            HANDSHAKE_TIMEOUT,
            Connection::open(&self.name, &self.config, &self.context, self.relay()),
        );
        let connection = Arc::new(
            opening
                .await
                .map_err(|_| "it did not finish its handshake in 60 seconds")??,
        );
        let _listener = Task::spawn(Arc::clone(&connection).listen(Arc::clone(&self.demand)));
        tokio::select! {
            biased;
            cause = connection.closed() => Err(cause),
            cause = self.keep_current(&connection, asked) => Err(cause),
        }
    }

    async fn keep_current(
        &self,
        connection: &Arc<Connection>,
        asked: &mut watch::Receiver<u64>,
    ) -> String {
        let (mut last, mut rest): (Option<Arc<Offer>>, _) = (None, LEAST_INTERVAL);
        loop {
            let ticket = *asked.borrow_and_update();
            self.state.send_modify(|state| {
                _ = state
                    .patience
                    .get_or_insert_with(|| Instant::now() + LIST_PATIENCE)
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
                    self.publish(status, ticket, None);
                    last = Some(offer);
                }
                Ok(Err(cause)) => return format!("its tools could not be listed: {cause}"),
                // Many servers do one thing at a time. It gets no new call, and another chance after those that it has.
                Err(_) if connection.is_busy() => {
                    self.publish(
                        self.down("it does not answer".to_owned()),
                        ticket,
                        Some(Instant::now()),
                    );
                    connection.idle().await;
                    continue;
                }
                Err(_) => return "it did not list its tools in 30 seconds".to_owned(),
            }
            sleep(rest).await;
            let is_restless = self.demand.required.load(Ordering::SeqCst) > ticket;
            rest = if is_restless {
                (rest * 2).min(LONGEST_REST)
            } else {
                LEAST_INTERVAL
            };
            let _ = timeout(LIST_INTERVAL, asked.changed()).await;
        }
    }

    /// What becomes of the notifications that belong to no request.
    fn relay(&self) -> Relay {
        let (server, demand, news) = (
            self.name.clone(),
            Arc::clone(&self.demand),
            self.context.news.clone(),
        );
        Arc::new(move |note| match note.method.as_str() {
            Note::TOOLS_CHANGED => demand.require(),
            Note::PROMPTS_CHANGED | Note::RESOURCES_CHANGED | Note::RESOURCE_UPDATED => {
                let _ = news.send(News {
                    server: server.clone(),
                    note,
                });
            }
            _ => {}
        })
    }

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

    fn publish(&self, status: Status, answers: u64, patience: Option<Instant>) {
        let before = self
            .state
            .send_replace(State {
                status: status.clone(),
                answers,
                patience,
            })
            .status;
        let is_news = match (&before, &status) {
            (Status::Up(before), Status::Up(after)) => !before.serves_as(after),
            (Status::Up(_), _) | (_, Status::Up(_)) => true,
            _ => false,
        };
        if is_news {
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
