//! Each end user's own connection to a server, which no other user's call goes over.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::OnceCell;
use tokio::time::{Instant, timeout};
use wardkey_evidence::Timestamp;
use wardkey_gate::CredentialSlot;

use super::{CALL_WAIT, Connection, Server};
use crate::accounts::Bearer;
use crate::lock;

/// Past this many for one server, the connection that was used longest ago is closed.
const MAX_OPEN: usize = 1_024;
/// A connection that has been idle for this long is opened anew, since its server may have forgotten it.
const IDLE_TIMEOUT: Duration = Duration::from_secs(300);

type Opening = Arc<OnceCell<Arc<Connection>>>;

/// The connections by their account and the time at which that was connected, each with its last use.
#[derive(Default)]
pub(super) struct UserConnections(Mutex<HashMap<(CredentialSlot, Timestamp), (Instant, Opening)>>);

impl UserConnections {
    fn entry(&self, account: (CredentialSlot, Timestamp)) -> Opening {
        let mut all = lock(&self.0);
        all.retain(|_, (used, opening)| {
            used.elapsed() < IDLE_TIMEOUT
                && opening.get().is_none_or(|connection| connection.is_open())
        });
        if all.len() >= MAX_OPEN && !all.contains_key(&account) {
            let oldest = all.values().map(|(used, _)| *used).min();
            all.retain(|_, (used, _)| Some(*used) != oldest);
        }
        let (used, opening) = all
            .entry(account)
            .or_insert_with(|| (Instant::now(), Arc::default()));
        *used = Instant::now();
        Arc::clone(opening)
    }
}

impl Server {
    /// The connection of an end user's account, or `None` if they have not connected that.
    pub(crate) async fn connection_of(
        &self,
        bearer: Bearer,
    ) -> Result<Option<Arc<Connection>>, String> {
        let Some(grant) = bearer.grant(None).await? else {
            return Ok(None);
        };
        let opening = self.users.entry((bearer.slot.clone(), grant.connected_at));
        let open = || async {
            let opened = Connection::open(
                &self.name,
                &self.config,
                &self.context,
                Some(bearer.clone()),
                Arc::new(drop),
            );
            opened.await.map(Arc::new)
        };
        let connection = timeout(CALL_WAIT, opening.get_or_try_init(open)).await;
        match connection.map_err(|_| "its server did not finish its handshake in time")? {
            Ok(connection) => Ok(Some(Arc::clone(connection))),
            // The handshake may have shown that the account's tokens are dead.
            Err(why) => bearer.grant(None).await?.map_or(Ok(None), |_| Err(why)),
        }
    }
}
