//! Takes in requests' bodies, within limits on their size, their time and the memory of all
//! together.

use std::io::Read;
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::http::StatusCode;
use flate2::read::{MultiGzDecoder, ZlibDecoder};
use http_body_util::{BodyExt, Limited};
use ruzstd::decoding::StreamingDecoder;
use tokio::time::timeout;
use wardkey_shares::{Holder, Pool, Share, Turns};

const BODY_TIMEOUT: Duration = Duration::from_secs(30);
/// How many bodies are decoded at once: for one key, for one workspace and in all.
const MAX_DECODERS: [usize; 3] = [1, 2, 3];
const MAX_DISCARDED_BYTES: usize = 128 << 20;
const DISCARD_TIMEOUT: Duration = Duration::from_secs(2);

/// The memory that the bodies of the requests in progress may take.
pub struct Intake {
    room: Pool,
    decoders: Turns,
}

/// Why a body was not taken in.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum Refused {
    #[error("the body is too large; send less")]
    TooLarge,
    #[error("the server is too busy and did nothing; try again shortly")]
    Overloaded,
    #[error("the body did not arrive within {} seconds; send it again", BODY_TIMEOUT.as_secs())]
    Late,
    #[error("the body could not be read: {0}")]
    Broken(axum::Error),
    #[error(
        "the body's `content-encoding` is not served; send it plain, or as gzip, deflate or zstd"
    )]
    UnknownEncoding,
    #[error("the body is not compressed as its `content-encoding` says; send it plain")]
    Corrupt,
}

impl Refused {
    /// The HTTP status and the stable code of this refusal, which are the same at every door.
    pub fn status_and_code(&self) -> (StatusCode, &'static str) {
        match self {
            Self::TooLarge => (StatusCode::PAYLOAD_TOO_LARGE, "too_large"),
            Self::Overloaded => (StatusCode::SERVICE_UNAVAILABLE, "overloaded"),
            Self::Late => (StatusCode::REQUEST_TIMEOUT, "request_timeout"),
            Self::UnknownEncoding => (StatusCode::UNSUPPORTED_MEDIA_TYPE, "unsupported_encoding"),
            Self::Broken(_) | Self::Corrupt => (StatusCode::BAD_REQUEST, "invalid_request"),
        }
    }
}

impl Intake {
    /// Makes an intake with room for this many bytes of one key's.
    pub fn new(bytes: usize) -> Self {
        let [for_one_key, for_one_workspace, in_all] = MAX_DECODERS;
        Self {
            room: Pool::new(bytes),
            decoders: Turns::new(for_one_key, for_one_workspace, in_all),
        }
    }

    /// Whether a newcomer could send a body of this size.
    pub fn has_room_for(&self, bytes: usize) -> bool {
        self.room.has_room_for(bytes)
    }

    /// Reads a whole body of at most `limit` bytes. Also gives the body's share of the intake's
    /// memory, which is taken until it is dropped.
    pub async fn receive(
        &self,
        holder: &Holder,
        body: &mut Body,
        limit: usize,
    ) -> Result<(Bytes, Share), Refused> {
        if body.size_hint().lower() > limit as u64 {
            return Err(Refused::TooLarge);
        }
        let whole = async {
            let mut bytes = Vec::new();
            let mut taken = self.room.take(holder, 0).ok_or(Refused::Overloaded)?;
            while let Some(frame) = body.frame().await.transpose().map_err(Refused::Broken)? {
                let Some(chunk) = frame.data_ref() else {
                    continue;
                };
                if bytes.len() + chunk.len() > limit {
                    return Err(Refused::TooLarge);
                }
                if !taken.grow(chunk.len()) {
                    return Err(Refused::Overloaded);
                }
                bytes.extend_from_slice(chunk);
            }
            Ok((bytes.into(), taken))
        };
        timeout(BODY_TIMEOUT, whole)
            .await
            .map_err(|_| Refused::Late)?
    }

    /// Reads a body as [`Self::receive`] does, and decodes it by its `content-encoding`. The limit
    /// holds both for the bytes that are sent and for the decoded ones.
    pub(crate) async fn receive_encoded(
        &self,
        holder: &Holder,
        body: &mut Body,
        encoding: &str,
        limit: usize,
    ) -> Result<(Bytes, Share), Refused> {
        let decode: fn(&[u8]) -> Option<Box<dyn Read + '_>> =
            match encoding.trim().to_ascii_lowercase().as_str() {
                "" | "identity" => return self.receive(holder, body, limit).await,
                "gzip" | "x-gzip" => |bytes| Some(Box::new(MultiGzDecoder::new(bytes))),
                "deflate" => |bytes| Some(Box::new(ZlibDecoder::new(bytes))),
                "zstd" => |bytes| Some(Box::new(StreamingDecoder::new(bytes).ok()?)),
                _ => return Err(Refused::UnknownEncoding),
            };
        let (sent, _sent_room) = self.receive(holder, body, limit).await?;
        // Nobody knows a body's size before it is decoded, so few are decoded at once.
        let turn = timeout(BODY_TIMEOUT, self.decoders.take(holder))
            .await
            .map_err(|_| Refused::Overloaded)?;
        let decoded = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            let mut decoded = Vec::new();
            decode(&sent)?
                .take(limit as u64 + 1)
                .read_to_end(&mut decoded)
                .ok()?;
            Some(decoded)
        });
        let decoded = decoded.await.ok().flatten().ok_or(Refused::Corrupt)?;
        if decoded.len() > limit {
            return Err(Refused::TooLarge);
        }
        let room = self
            .room
            .take(holder, decoded.len())
            .ok_or(Refused::Overloaded)?;
        Ok((decoded.into(), room))
    }
}

/// Reads the body of a refused request and throws it away, because many clients read no answer
/// until they have sent all of their body.
pub async fn discard(body: Body) {
    let mut body = Limited::new(body, MAX_DISCARDED_BYTES);
    let _ = timeout(DISCARD_TIMEOUT, async {
        while let Some(Ok(_)) = body.frame().await {}
    })
    .await;
}
