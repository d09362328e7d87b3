//! Keeps what was fetched, so that many requests cause one fetch.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::{Error, Result};

/// For how long a failure is repeated without another try.
const RETRY_AFTER: Duration = Duration::from_secs(2);
const GRACE: Duration = Duration::from_secs(3_600);

/// A value that is fetched when it is needed. A fetch holds up nobody who can use the old value.
pub struct Cached<T> {
    value: Mutex<Option<(Instant, Arc<T>)>>,
    /// The last failure. Whoever fetches holds this lock.
    failure: tokio::sync::Mutex<Option<(Instant, Error)>>,
}

impl<T> Default for Cached<T> {
    fn default() -> Self {
        Self {
            value: Mutex::default(),
            failure: tokio::sync::Mutex::default(),
        }
    }
}

impl<T> Cached<T> {
    /// The value, from `fetch` unless the one that is kept is younger than `max_age`. While the other side
    /// is down, the kept value serves for an hour more.
    pub async fn get(
        &self,
        max_age: Duration,
        fetch: impl Future<Output = Result<T>>,
    ) -> Result<Arc<T>> {
        self.fresh(max_age, fetch)
            .await
            .or_else(|error| match error {
                Error::Unavailable(_) => self.younger_than(max_age + GRACE).ok_or(error),
                _ => Err(error),
            })
    }

    /// Like [`Self::get`], but an older value never serves.
    pub(crate) async fn fresh(
        &self,
        max_age: Duration,
        fetch: impl Future<Output = Result<T>>,
    ) -> Result<Arc<T>> {
        if let Some(value) = self.younger_than(max_age) {
            return Ok(value);
        }
        let mut failure = self.failure.lock().await;
        if let Some(value) = self.younger_than(max_age) {
            return Ok(value);
        }
        if let Some((_, error)) = failure
            .as_ref()
            .filter(|(at, _)| at.elapsed() < RETRY_AFTER)
        {
            return Err(error.clone());
        }
        let fetched = fetch.await.map(Arc::new);
        match &fetched {
            Ok(value) => {
                *self.value.lock().unwrap_or_else(PoisonError::into_inner) =
                    Some((Instant::now(), Arc::clone(value)))
            }
            Err(error) => *failure = Some((Instant::now(), error.clone())),
        }
        fetched
    }

    fn younger_than(&self, max_age: Duration) -> Option<Arc<T>> {
        let kept = self.value.lock().unwrap_or_else(PoisonError::into_inner);
        kept.as_ref()
            .filter(|(at, _)| at.elapsed() < max_age)
            .map(|(_, value)| Arc::clone(value))
    }
}
