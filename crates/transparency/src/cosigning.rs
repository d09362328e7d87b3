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
/// For a round, with its wait for the one before it.
const ROUND_TIMEOUT: Duration = Duration::from_secs(10);
/// A witness says where it stands, and another node may move it on before the next request arrives.
const MAX_REQUESTS: usize = 3;

pub(crate) type Sizes = HashMap<(Workspace, String), u64>;

#[derive(Debug, thiserror::Error)]
enum Refusal {
    #[error(
        "it has cosigned events that this ledger does not have, so the ledger was rolled back or rewritten; see \"After a rollback\" in docs/recovery.md"
    )]
    Fork,
    #[error("it does not know this log's key; give it what `wardkey public-key --log` prints")]
    Stranger,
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
    /// Has every witnessed log cosigned, if it has grown.
    pub async fn keep_cosigned(&self) -> Result<(), GateError> {
        for workspace in &self.setup().workspaces {
            self.cosign(workspace).await?;
        }
        Ok(())
    }

    /// Does that for one. If it has witnesses, gives its size now: a checkpoint that is as large will do for the newest.
    pub async fn cosign(&self, workspace: &Workspace) -> Result<Option<u64>, GateError> {
        let setup = self.setup();
        if setup.witnesses.is_empty() || !setup.workspaces.contains(workspace) {
            return Ok(None);
        }
        let size = self
            .ledger
            .read(workspace, |view| Ok::<_, GateError>(view.size()))
            .await?;
        timeout(ROUND_TIMEOUT, self.round(workspace, &setup.witnesses, size))
            .await
            .unwrap_or(Ok(()))
            .map(|()| Some(size))
    }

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
                    // Its operator may have it forget what it has seen.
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

    /// The line of a witness's cosignature on `note`, the checkpoint of `size` events.
    async fn ask(
        &self,
        workspace: &Workspace,
        (key, address): &(NoteKey, Address),
        (mut old, size): (u64, u64),
        note: &str,
    ) -> Result<String, Refusal> {
        for _ in 0..MAX_REQUESTS {
            let read = self.ledger.read(workspace, move |view| match old {
                _ if old > view.size() => Err(Refusal::Fork),
                _ if old > size => Err(Refusal::Overtaken),
                _ => Ok(view.proof(&consistency_path(old, size))?),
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
                    return cosignature.map(|own| own.line).ok_or_else(wrong);
                }
                StatusCode::CONFLICT => {
                    old = decimal(answer.trim_end())
                        .filter(|own| *own != old)
                        .ok_or(Refusal::Fork)?
                }
                StatusCode::UNPROCESSABLE_ENTITY => return Err(Refusal::Fork),
                StatusCode::FORBIDDEN | StatusCode::NOT_FOUND => return Err(Refusal::Stranger),
                other => return Err(Refusal::Other(format!("it answered {other}"))),
            }
        }
        Err(Refusal::Overtaken)
    }
}
