//! Delivers the outbox's messages: webhooks, and notices.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::timeout;
use wardkey_gate::{GateError, OutboxMessage};
use wardkey_ledger::Workspace;

use crate::{Runtime, Setup};

const DELIVERY_TIMEOUT: Duration = Duration::from_secs(15);

const POLL_INTERVAL: Duration = Duration::from_secs(1);

impl Runtime {
    /// Delivers the outbox for as long as it is polled.
    pub async fn deliver(&self) {
        loop {
            let setup = self.setup();
            let mut has_worked = false;
            for workspace in &setup.workspaces {
                match self.deliver_round(&setup, workspace).await {
                    Ok(count) => has_worked |= count > 0,
                    Err(error) => {
                        tracing::error!(%error, "the outbox could not be read or written")
                    }
                }
            }
            if !has_worked {
                let _ = timeout(POLL_INTERVAL, self.has_mail.notified()).await;
            }
        }
    }

    /// Tries once to send each message that is due in `workspace`, and returns how many it tried.
    async fn deliver_round(
        &self,
        setup: &Setup,
        workspace: &Workspace,
    ) -> Result<usize, GateError> {
        let send = async |message: OutboxMessage| {
            let endpoint = setup
                .endpoints
                .get(&message.to)
                .ok_or("the config no longer has it".to_owned());
            let attempt = async { endpoint?.post(&message.id, message.body.clone()).await };
            match timeout(DELIVERY_TIMEOUT, attempt)
                .await
                .unwrap_or_else(|_| Err("it took too long".to_owned()))
            {
                Ok(_) => return self.gate.for_server().delivered(workspace, message).await,
                Err(cause) if message.is_last_attempt() => {
                    tracing::error!(
                        to = message.to,
                        id = message.id,
                        cause,
                        "a webhook is given up"
                    );
                }
                Err(cause) => {
                    tracing::warn!(
                        to = message.to,
                        id = message.id,
                        cause,
                        "a webhook will be sent again"
                    )
                }
            }
            Ok(())
        };
        let sent = join_all(
            self.gate
                .for_server()
                .due_messages(workspace)
                .await?
                .into_iter()
                .map(send),
        )
        .await;
        sent.into_iter()
            .collect::<Result<Vec<()>, _>>()
            .map(|sent| sent.len())
    }
}
