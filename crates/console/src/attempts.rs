//! Limits the failed attempts to sign in or to use an invitation, from each address.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::request::Parts;

use crate::Console;
use crate::fault::{Fault, Result};

const MAX_FAILURES: u32 = 10;
const WINDOW: Duration = Duration::from_secs(60);
const MAX_ADDRESSES: usize = 100_000;

/// The address at the other end of a connection.
#[derive(Clone, Copy, Debug)]
pub struct Peer(pub IpAddr);

/// An address, and whether it connects an account. End users' slips must not keep reviewers out.
type Source = (IpAddr, bool);

/// For each source, when its window began and how many of its attempts have not succeeded.
#[derive(Default)]
pub(crate) struct Attempts(Mutex<HashMap<Source, (Instant, u32)>>);

impl Attempts {
    fn lock(&self) -> MutexGuard<'_, HashMap<Source, (Instant, u32)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// One attempt. It counts from the start, so that many at once gain nothing, until it is known to
/// have succeeded.
pub(crate) struct Attempt(Arc<Console>, Source);

impl Attempt {
    /// Takes the attempt off its address's count.
    pub(crate) fn succeeded(self) {
        let Self(console, source) = self;
        let mut all = console.attempts.lock();
        if let Some((_, count)) = all.get_mut(&source) {
            *count = count.saturating_sub(1);
        }
    }
}

impl FromRequestParts<Arc<Console>> for Attempt {
    type Rejection = Fault;

    async fn from_request_parts(parts: &mut Parts, console: &Arc<Console>) -> Result<Self> {
        // HTTPS means that a proxy is in front, which adds its client's address last.
        let forwarded = parts
            .headers
            .get_all("x-forwarded-for")
            .iter()
            .next_back()
            .filter(|_| console.site.is_https);
        let forwarded =
            forwarded.and_then(|list| list.to_str().ok()?.rsplit(',').next()?.trim().parse().ok());
        let address = match forwarded
            .or(parts.extensions.get().map(|Peer(ip)| *ip))
            .map(|ip: IpAddr| ip.to_canonical())
        {
            // One subscriber has a whole /64.
            Some(IpAddr::V6(ip)) => Ipv6Addr::from_bits(ip.to_bits() >> 64 << 64).into(),
            other => other.unwrap_or(Ipv6Addr::UNSPECIFIED.into()),
        };
        let source = (
            address,
            parts.uri.path().starts_with(wardkey_mcp::CONNECT_PATH),
        );
        let mut all = console.attempts.lock();
        if all.len() == MAX_ADDRESSES {
            all.clear();
        }
        let (began, count) = all.entry(source).or_insert_with(|| (Instant::now(), 0));
        if began.elapsed() > WINDOW {
            (*began, *count) = (Instant::now(), 0);
        }
        if *count == MAX_FAILURES {
            return Err(Fault::new(
                StatusCode::TOO_MANY_REQUESTS,
                "too many attempts have failed; wait a minute",
            ));
        }
        *count += 1;
        Ok(Self(Arc::clone(console), source))
    }
}
