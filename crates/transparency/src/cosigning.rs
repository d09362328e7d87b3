//! Asks the witnesses to cosign a log's newest checkpoint. No call of an agent waits for them.

use std::collections::HashMap;
use std::time::Duration;

use axum::http::{Method, StatusCode};
use futures_util::future::join_all;
use tokio::time::timeout;
use wardkey_evidence::checkpoint::{MAX_NOTE_BYTES, Note, NoteKey};
use wardkey_evidence::merkle::consistency_path;
use wardkey_gate::{Cosigned, GateError};
use wardkey_http::client::{self, Address};
use wardkey_ledger::{LedgerError, Workspace};

use crate::protocol::decimal;
use crate::{Log, Submission};

const WITNESS_TIMEOUT: Duration = Duration::from_secs(3);
/// The time limit for a round of cosigning, including its wait for the previous round.
const ROUND_TIMEOUT: Duration = Duration::from_secs(10);
/// The most requests to one witness in a round. A witness answers a stale request with the size
/// that it has cosigned, and another node may advance that size before the retry arrives.
const MAX_REQUESTS: usize = 3;

/// The last cosigned size, by workspace and witness key.
pub(crate) type Sizes = HashMap<(Workspace, String), u64>;

/// Why a witness did not cosign.
#[derive(Debug, thiserror::Error)]
enum Refusal {
    #[error(
        "it has cosigned events that this ledger does not have, so the ledger was rolled back or rewritten; see \"After a rollback\" in docs/recovery.md"
    )]
    Fork,
    #[error("it does not know this log's key; give it what `wardkey public-key --log` prints")]
    UnknownLog,
    #[error("another node is ahead")]
    Overtaken,
    #[error("{0}")]
    Other(String),
}

impl From<LedgerError> for Refusal {
    fn from(error: LedgerError) -> Self {
        Self::Other(error.to_string())
    }
}

impl Log {
    /// Asks the witnesses to cosign each witnessed log that has grown.
    pub async fn cosign_all(&self) -> Result<(), GateError> {
        for workspace in &self.setup().workspaces {
            self.cosign(workspace).await?;
        }
        Ok(())
    }

    /// Asks the witnesses to cosign one workspace's log, if it has grown. Returns the log's size at
    /// the call, or `None` if it has no witnesses. A checkpoint of at least that size counts as the
    /// newest.
    pub async fn cosign(&self, workspace: &Workspace) -> Result<Option<u64>, GateError> {
        let setup = self.setup();
        if setup.witnesses.is_empty() || !setup.workspaces.contains(workspace) {
            return Ok(None);
        }
        let size = self
            .ledger
            .read(workspace, |view| Ok::<_, GateError>(view.size()))
            .await?;
        let round = self.round(workspace, &setup.witnesses, size);
        // A round that runs out of time is not an error.
        if let Ok(outcome) = timeout(ROUND_TIMEOUT, round).await {
            outcome?;
        }
        Ok(Some(size))
    }

    /// Sends the newest checkpoint to all witnesses at once, and stores their cosignatures. Does
    /// nothing if the log is empty, or if all have cosigned at least `least` events already.
    async fn round(
        &self,
        workspace: &Workspace,
        witnesses: &[(NoteKey, Address)],
        least: u64,
    ) -> Result<(), GateError> {
        let sizes = &mut *self.sizes.lock().await;
        let read = self.ledger.read(workspace, |view| {
            Ok::<_, GateError>((
                Cosigned::load(view)?,
                view.size(),
                view.checkpoint(view.size())?,
            ))
        });
        let (stored, size, note) = read.await?;
        if least == 0
            || stored.size >= least
                && witnesses
                    .iter()
                    .all(|(key, _)| stored.lines.contains_key(&key.to_string()))
        {
            return Ok(());
        }
        let olds = witnesses
            .iter()
            .map(|(key, _)| sizes.get(&(workspace.clone(), key.to_string())).copied());
        let ask = |(witness, old): (_, Option<u64>)| {
            timeout(
                WITNESS_TIMEOUT,
                self.ask(workspace, witness, (old.unwrap_or_default(), size), &note),
            )
        };
        let answers = join_all(Vec::from_iter(witnesses.iter().zip(olds).map(ask))).await;

        let mut cosigned = Cosigned {
            size,
            ..Cosigned::default()
        };
        for ((key, _), answer) in witnesses.iter().zip(answers) {
            let outcome = match answer
                .unwrap_or_else(|_| Err(Refusal::Other("it did not answer in time".to_owned())))
            {
                Ok(line) => {
                    sizes.insert((workspace.clone(), key.to_string()), size);
                    cosigned.lines.insert(key.to_string(), line);
                    "cosigned"
                }
                Err(Refusal::Overtaken) => continue,
                Err(refusal) => {
                    tracing::error!(%workspace, witness = key.name, "a witness did not cosign: {refusal}");
                    // The witness's operator may reset it, so its last size is no longer known.
                    sizes.remove(&(workspace.clone(), key.to_string()));
                    if matches!(refusal, Refusal::Fork) {
                        "fork"
                    } else {
                        "failed"
                    }
                }
            };
            metrics::counter!("wardkey_witness_answers_total", "witness" => key.name.clone(), "outcome" => outcome).increment(1);
        }
        if cosigned.lines.is_empty() {
            Ok(())
        } else {
            self.ledger.write(workspace, |tx| cosigned.save(tx)).await
        }
    }

    /// Asks one witness to cosign `note`, the checkpoint of `size` events, and returns the line of
    /// its cosignature. `old` is the size that the witness is thought to have cosigned last.
    async fn ask(
        &self,
        workspace: &Workspace,
        (key, address): &(NoteKey, Address),
        (mut old, size): (u64, u64),
        note: &str,
    ) -> Result<String, Refusal> {
        for _ in 0..MAX_REQUESTS {
            let read = self.ledger.read(workspace, move |view| {
                if old > view.size() {
                    return Err(Refusal::Fork);
                }
                if old > size {
                    return Err(Refusal::Overtaken);
                }
                Ok(view.proof(&consistency_path(old, size))?)
            });
            let body = Submission {
                old,
                proof: read.await?,
                note: note.to_owned(),
            }
            .to_string();
            let sent = address.request(Method::POST).body(body).send().await;
            let response = sent.map_err(|error| Refusal::Other(client::describe(&error)))?;
            let status = response.status();
            let answer = client::body(response, MAX_NOTE_BYTES)
                .await
                .map_err(Refusal::Other)?;
            let answer = String::from_utf8_lossy(&answer);
            match status {
                StatusCode::OK => {
                    let cosignature = format!("{note}{answer}")
                        .parse::<Note>()
                        .ok()
                        .and_then(|note| note.cosignature(key));
                    let wrong = || {
                        Refusal::Other(
                            "its answer is not signed by its `key` in the config file".to_owned(),
                        )
                    };
                    return cosignature
                        .map(|cosignature| cosignature.line)
                        .ok_or_else(wrong);
                }
                StatusCode::CONFLICT => {
                    old = decimal(answer.trim_end())
                        .filter(|reported| *reported != old)
                        .ok_or(Refusal::Fork)?
                }
                StatusCode::UNPROCESSABLE_ENTITY => return Err(Refusal::Fork),
                StatusCode::FORBIDDEN | StatusCode::NOT_FOUND => return Err(Refusal::UnknownLog),
                other => return Err(Refusal::Other(format!("it answered {other}"))),
            }
        }
        Err(Refusal::Overtaken)
    }
}
