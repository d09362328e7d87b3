//! Takes in requests' bodies, within limits on their size, their time and the memory of all together.

use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use http_body_util::{BodyExt, Limited};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

const BODY_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_DISCARDED_BYTES: usize = 128 << 20;
const DISCARD_TIMEOUT: Duration = Duration::from_secs(2);

/// The memory that the bodies of the requests in progress may take.
pub struct Intake(Semaphore);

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
}

impl Intake {
    /// One with room for this many bytes.
    pub fn new(bytes: usize) -> Self {
        Self(Semaphore::new(bytes))
    }

    /// A whole body of at most `limit` bytes, and its room, which is taken until it is dropped.
    pub async fn receive(
        &self,
        body: &mut Body,
        limit: usize,
    ) -> Result<(Bytes, SemaphorePermit<'_>), Refused> {
        if body.size_hint().lower() > limit as u64 {
            return Err(Refused::TooLarge);
        }
        let reserve = |bytes: usize| self.0.try_acquire_many(bytes as u32).map_err(|_| Refused::Overloaded);
        let whole = async {
            let (mut bytes, mut taken) = (Vec::new(), reserve(0)?);
            while let Some(frame) = body.frame().await.transpose().map_err(Refused::Broken)? {
                let Some(chunk) = frame.data_ref() else { continue };
                if bytes.len() + chunk.len() > limit {
                    return Err(Refused::TooLarge);
                }
                taken.merge(reserve(chunk.len())?);
                bytes.extend_from_slice(chunk);
            }
            Ok((bytes.into(), taken))
        };
        timeout(BODY_TIMEOUT, whole).await.map_err(|_| Refused::Late)?
    }
}

/// Many clients read no answer until they have sent all of their body, so that of a refused request is read and
/// thrown away.
pub async fn discard(body: Body) {
    let mut body = Limited::new(body, MAX_DISCARDED_BYTES);
    let _ = timeout(DISCARD_TIMEOUT, async { while let Some(Ok(_)) = body.frame().await {} }).await;
}
