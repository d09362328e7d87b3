//! Takes in requests' bodies, within limits on their size, their time and the memory of all
//! together.

use std::io::Read;
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::http::StatusCode;
use flate2::read::{MultiGzDecoder, ZlibDecoder};
use http_body_util::{BodyExt, Limited};
use ruzstd::decoding::StreamingDecoder;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

const BODY_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_DECODERS: usize = 2;
const MAX_DISCARDED_BYTES: usize = 128 << 20;
const DISCARD_TIMEOUT: Duration = Duration::from_secs(2);

/// The memory that the bodies of the requests in progress may take.
pub struct Intake {
    room: Semaphore,
    decoders: Semaphore,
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
    /// Makes an intake with room for this many bytes.
    pub fn new(bytes: usize) -> Self {
        Self {
            room: Semaphore::new(bytes),
            decoders: Semaphore::new(MAX_DECODERS),
        }
    }

    /// Reads a whole body of at most `limit` bytes. Also gives the body's share of the intake's
    /// memory, which is taken until it is dropped.
    pub async fn receive(
        &self,
        body: &mut Body,
        limit: usize,
    ) -> Result<(Bytes, SemaphorePermit<'_>), Refused> {
        if body.size_hint().lower() > limit as u64 {
            return Err(Refused::TooLarge);
        }
        let reserve = |bytes: usize| {
            self.room
                .try_acquire_many(bytes as u32)
                .map_err(|_| Refused::Overloaded)
        };
        let whole = async {
            let mut bytes = Vec::new();
            let mut taken = reserve(0)?;
            while let Some(frame) = body.frame().await.transpose().map_err(Refused::Broken)? {
                let Some(chunk) = frame.data_ref() else {
                    continue;
                };
                if bytes.len() + chunk.len() > limit {
                    return Err(Refused::TooLarge);
                }
                taken.merge(reserve(chunk.len())?);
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
        body: &mut Body,
        encoding: &str,
        limit: usize,
    ) -> Result<(Bytes, SemaphorePermit<'_>), Refused> {
        let decode: fn(&[u8]) -> Option<Box<dyn Read + '_>> =
            match encoding.trim().to_ascii_lowercase().as_str() {
                "" | "identity" => return self.receive(body, limit).await,
                "gzip" | "x-gzip" => |bytes| Some(Box::new(MultiGzDecoder::new(bytes))),
                "deflate" => |bytes| Some(Box::new(ZlibDecoder::new(bytes))),
                "zstd" => |bytes| Some(Box::new(StreamingDecoder::new(bytes).ok()?)),
                _ => return Err(Refused::UnknownEncoding),
            };
        let (sent, _sent_room) = self.receive(body, limit).await?;
        // Nobody knows a body's size before it is decoded, so few are decoded at once.
        let _decoder_permit = timeout(BODY_TIMEOUT, self.decoders.acquire())
            .await
            .map_err(|_| Refused::Overloaded)?;
        let decoded = tokio::task::spawn_blocking(move || {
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
            .try_acquire_many(decoded.len() as u32)
            .map_err(|_| Refused::Overloaded)?;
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
