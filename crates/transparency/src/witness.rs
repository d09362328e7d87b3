//! A C2SP witness. It keeps the latest checkpoint of each log in a file, and cosigns only one that
//! extends it.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;
use wardkey_evidence::checkpoint::{Checkpoint, MAX_NOTE_BYTES, Note, NoteKey};
use wardkey_evidence::merkle::{Frontier, is_consistent};
use wardkey_evidence::{Hash, SigningKey, json};
use wardkey_http::intake::Intake;
use wardkey_ledger::{
    Clock, OpenError, create_private_file, lock_folder, random, replace_private_file,
};

use crate::Submission;

/// The format version of a witness's folder.
const FORMAT: u32 = 1;
const KEY_FILE: &str = "witness.json";
const MAX_LOGS_BYTES: u64 = 1 << 20;
const MAX_BODY_BYTES: usize = MAX_NOTE_BYTES + 4_096;
const MAX_RUNNING: usize = 64;

#[derive(Serialize, Deserialize)]
struct KeyFile {
    format: u32,
    seed: Hash,
}

/// One witness, with its folder.
pub struct Witness {
    name: String,
    key: SigningKey,
    folder: PathBuf,
    logs: PathBuf,
    /// Held while a checkpoint is compared with the stored one and then stored, so that the two are
    /// one step.
    storing: Mutex<()>,
    intake: Intake,
    running: Semaphore,
    _lock: File,
}

enum Refusal {
    /// The request does not start from the stored checkpoint, whose size this variant holds.
    Stale(u64),
    Other(StatusCode, String),
}

impl Witness {
    /// Opens the witness in `folder`, or makes one. The file `logs` has the verifier keys of the
    /// logs that it serves, and is read for each request.
    pub fn open(folder: &Path, name: String, logs: PathBuf) -> Result<Self, OpenError> {
        if !NoteKey::is_name(&name) {
            return Err(OpenError::Refused(
                "a witness's name has 1 to 255 bytes, and no space or `+`",
            ));
        }
        let lock = lock_folder(folder)?;
        let path = folder.join(KEY_FILE);
        let failed = |error| OpenError::Io(path.clone(), error);
        if !path.exists() {
            let text = serde_json::to_vec(&KeyFile {
                format: FORMAT,
                seed: random()?,
            })
            .map_err(|error| failed(error.into()))?;
            create_private_file(&path, text.as_slice()).map_err(failed)?;
        }
        let text = fs::read_to_string(&path).map_err(failed)?;
        let KeyFile { format, seed } =
            json::decode(&text).map_err(|_| failed(io::Error::other("it is damaged")))?;
        if format != FORMAT {
            return Err(OpenError::Newer(path.display().to_string(), format));
        }
        let witness = Self {
            name,
            key: SigningKey::from_seed(seed.as_bytes()),
            folder: folder.to_owned(),
            logs,
            storing: Mutex::default(),
            intake: Intake::new(MAX_RUNNING * MAX_BODY_BYTES),
            running: Semaphore::new(MAX_RUNNING),
            _lock: lock,
        };
        witness
            .known_logs()
            .map_err(|error| OpenError::Io(witness.logs.clone(), error))?;
        Ok(witness)
    }

    /// The key by which a log's config and an auditor know this witness.
    pub fn verifier_key(&self) -> NoteKey {
        NoteKey::of_witness(self.name.clone(), self.key.public().clone())
    }

    /// The witness's only route, `POST /add-checkpoint`.
    pub fn router(self) -> Router {
        Router::new()
            .route("/add-checkpoint", post(add_checkpoint))
            .with_state(Arc::new(self))
    }

    fn known_logs(&self) -> io::Result<Vec<NoteKey>> {
        let text = io::read_to_string(File::open(&self.logs)?.take(MAX_LOGS_BYTES + 1))?;
        if text.len() as u64 > MAX_LOGS_BYTES {
            return Err(io::Error::other("it is over 1 MiB"));
        }
        NoteKey::read_all(&text).map_err(io::Error::other)
    }

    /// Checks a submitted checkpoint, stores it, and returns the line of its cosignature.
    fn cosign(&self, body: &[u8]) -> Result<String, Refusal> {
        let malformed =
            |why: &dyn ToString| Refusal::Other(StatusCode::BAD_REQUEST, why.to_string());
        let submission: Submission = str::from_utf8(body)
            .unwrap_or_default()
            .parse()
            .map_err(|why| malformed(&why))?;
        let note: Note = submission.note.parse().map_err(|why| malformed(&why))?;
        let Checkpoint { origin, size, root } = &note.checkpoint;
        let keys = Vec::from_iter(
            self.known_logs()?
                .into_iter()
                .filter(|log| log.name == *origin),
        );
        if keys.is_empty() {
            return Err(Refusal::Other(
                StatusCode::NOT_FOUND,
                "this witness does not know that log".to_owned(),
            ));
        }
        if !keys.iter().any(|log| note.is_signed_by(&log.key)) {
            return Err(Refusal::Other(
                StatusCode::FORBIDDEN,
                "no key that this witness knows has signed it".to_owned(),
            ));
        }
        if keys.iter().any(|log| note.has_false_signature_of(&log.key)) {
            return Err(Refusal::Other(
                StatusCode::FORBIDDEN,
                "a signature in the name of a key that this witness knows is false".to_owned(),
            ));
        }
        if submission.old > *size {
            return Err(malformed(&"the old size is larger than the checkpoint's"));
        }

        let _storing = self.storing.lock().unwrap_or_else(PoisonError::into_inner);
        let path = self.folder.join(format!("{}.checkpoint", Hash::of(origin)));
        let (old, old_root) = match fs::read_to_string(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => (0, Frontier::default().root()),
            text => text?
                .parse()
                .map(|Note { checkpoint, .. }| (checkpoint.size, checkpoint.root))
                .map_err(io::Error::other)?,
        };
        if submission.old != old {
            return Err(Refusal::Stale(old));
        }
        if !is_consistent((old, &old_root), (*size, root), &submission.proof) {
            tracing::error!(checkpoint = ?submission.note, "a log has signed a checkpoint that it cannot prove to extend its last");
            return Err(Refusal::Other(
                StatusCode::UNPROCESSABLE_ENTITY,
                "the checkpoint does not extend the one that this witness has cosigned".to_owned(),
            ));
        }
        if old < *size {
            replace_private_file(&path, submission.note.as_bytes())?;
        }
        Ok(note.cosign(&self.name, &self.key, Clock::system().now()))
    }
}

async fn add_checkpoint(
    State(witness): State<Arc<Witness>>,
    request: Request,
) -> Result<String, Refusal> {
    let received = witness
        .intake
        .receive(&mut request.into_body(), MAX_BODY_BYTES)
        .await;
    let (body, _room) =
        received.map_err(|why| Refusal::Other(StatusCode::BAD_REQUEST, why.to_string()))?;
    let busy = |_| {
        Refusal::Other(
            StatusCode::SERVICE_UNAVAILABLE,
            "this witness is too busy; try again shortly".to_owned(),
        )
    };
    let _running = witness.running.try_acquire().map_err(busy)?;
    let signer = Arc::clone(&witness);
    tokio::task::spawn_blocking(move || signer.cosign(&body))
        .await
        .map_err(io::Error::other)?
}

impl From<io::Error> for Refusal {
    fn from(error: io::Error) -> Self {
        tracing::error!(%error, "the list of logs or a stored checkpoint could not be used");
        Self::Other(
            StatusCode::INTERNAL_SERVER_ERROR,
            "this witness failed; its log has the cause".to_owned(),
        )
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        match self {
            Self::Stale(size) => (
                StatusCode::CONFLICT,
                [(header::CONTENT_TYPE, "text/x.tlog.size")],
                format!("{size}\n"),
            )
                .into_response(),
            Self::Other(status, why) => (status, why + "\n").into_response(),
        }
    }
}
