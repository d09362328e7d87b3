//! One connection, driven by the thread that uses it. Statements that are sent together share a
//! round trip.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::error::Error as _;
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::runtime::{Builder, Runtime};
use tokio::time::timeout;
use tokio_postgres::types::ToSql;
use tokio_postgres::{Client, Error, NoTls, Row, Statement};

use crate::database::Result;
use crate::{DatabaseUrl, LedgerError};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The time limit for one round trip. It outlasts the wait for a lock.
const TIMEOUT: Duration = Duration::from_secs(20);

/// The settings of every connection. A commit must be synced, and reach any synchronous standby.
/// Every query has an index that fits it, which a plan that was made while the tables were small
/// might pass over. A node that is gone loses its locks within a minute.
const SETTINGS: &str = "
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') <> 'remote_apply';
    SET lock_timeout = '15s'; SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_hashjoin = off;
    SET enable_mergejoin = off; SET jit = off; SET plan_cache_mode = force_generic_plan;
    SET tcp_keepalives_idle = 20; SET tcp_keepalives_interval = 10; SET tcp_keepalives_count = 3";

pub(super) type Query<'a> = (&'static str, &'a [&'a (dyn ToSql + Sync)]);

pub(super) struct Connection {
    client: Client,
    statements: RefCell<HashMap<&'static str, Statement>>,
    /// After any failure the state of the transaction is not known, so the connection is not used
    /// again.
    is_broken: Cell<bool>,
    /// The runtime that drives the connection. Absent only while the connection is being dropped.
    runtime: Option<Runtime>,
}

impl Connection {
    pub(super) fn open(url: &DatabaseUrl) -> Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|error| LedgerError::Unavailable(error.to_string()))?;
        let connect = async {
            let client = match url.tls.clone() {
                Some(tls) => url.config.connect(tls).await.map(spawn_driver),
                None => url.config.connect(NoTls).await.map(spawn_driver),
            }?;
            client.batch_execute(SETTINGS).await?;
            Ok::<_, Error>(client)
        };
        let client = runtime.block_on(async { timeout(CONNECT_TIMEOUT, connect).await });
        match client
            .map_err(|_| timeout_error())
            .and_then(|client| Ok(client?))
        {
            Ok(client) => Ok(Self {
                client,
                statements: RefCell::default(),
                is_broken: Cell::new(false),
                runtime: Some(runtime),
            }),
            Err(error) => {
                runtime.shutdown_background();
                Err(error)
            }
        }
    }

    /// Runs statements that have no parameters and give no rows.
    pub(super) fn execute(&self, sql: &str) -> Result<()> {
        self.wait(self.client.batch_execute(sql))
    }

    pub(super) fn query(
        &self,
        sql: &'static str,
        params: &[&(dyn ToSql + Sync)],
    ) -> Result<Vec<Row>> {
        self.pipeline([(sql, params)]).map(|[rows]| rows)
    }

    /// Sends all of the queries before it waits for any, and gives the rows of each.
    pub(super) fn pipeline<const N: usize>(
        &self,
        queries: [Query<'_>; N],
    ) -> Result<[Vec<Row>; N]> {
        let prepared = queries
            .iter()
            .map(|(sql, _)| self.prepare(sql))
            .collect::<Result<Vec<_>>>()?;
        // The driver sends a query when it is first polled, and `try_join_all` polls so few futures
        // in order.
        let sent = prepared
            .iter()
            .zip(queries)
            .map(|(statement, (_, params))| self.client.query(statement, params));
        let mut answers = self.wait(try_join_all(sent))?.into_iter();
        Ok(std::array::from_fn(|_| answers.next().unwrap_or_default()))
    }

    fn prepare(&self, sql: &'static str) -> Result<Statement> {
        if let Some(statement) = self.statements.borrow().get(sql) {
            return Ok(statement.clone());
        }
        let statement = self.wait(self.client.prepare(sql))?;
        self.statements.borrow_mut().insert(sql, statement.clone());
        Ok(statement)
    }

    fn wait<T>(&self, work: impl Future<Output = std::result::Result<T, Error>>) -> Result<T> {
        let runtime = self.runtime.as_ref().filter(|_| !self.is_broken.get());
        let runtime = runtime
            .ok_or_else(|| LedgerError::Unavailable("the connection has failed".to_owned()))?;
        metrics::counter!("wardkey_database_round_trips_total").increment(1);
        let outcome = runtime.block_on(async { timeout(TIMEOUT, work).await });
        let outcome = match outcome {
            Ok(answer) => answer.map_err(LedgerError::from),
            Err(_) => Err(timeout_error()),
        };
        if outcome.is_err() {
            self.is_broken.set(true);
        }
        outcome
    }
}

/// Closing the socket ends any transaction. This may happen on another runtime's thread, which must
/// not block.
impl Drop for Connection {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

fn spawn_driver((client, driver): (Client, impl Future<Output: Send> + Send + 'static)) -> Client {
    tokio::spawn(driver);
    client
}

fn timeout_error() -> LedgerError {
    LedgerError::Unavailable("PostgreSQL did not answer in time".to_owned())
}

/// A server's error has details that can quote a row, so only its message is kept.
impl From<Error> for LedgerError {
    fn from(error: Error) -> Self {
        match error.as_db_error() {
            // Bad data, a broken constraint, and a schema or privileges that are not as expected.
            Some(db_error)
                if ["22", "23", "42"]
                    .iter()
                    .any(|class| db_error.code().code().starts_with(class)) =>
            {
                Self::Database(format!("PostgreSQL says: {}", db_error.message()))
            }
            Some(db_error) => Self::Unavailable(format!("PostgreSQL says: {}", db_error.message())),
            None => Self::Unavailable(
                error
                    .source()
                    .map_or_else(|| error.to_string(), |cause| format!("{error}: {cause}")),
            ),
        }
    }
}
