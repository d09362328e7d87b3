//! What every request passes first, at every door: who sends it, their rate, and the limits on its
//! body.

use axum::body::{Body, Bytes};
use axum::http::{HeaderValue, header};
use axum::response::Response;
use wardkey_shares::{Holder, Share};

use crate::intake::{Intake, Refused, discard};
use crate::rate::{RateLimiter, TooFast};

/// The limits under which one request is admitted.
pub struct Admission<'a> {
    /// The limiter that counts the request. Absent if the request does not count toward its key's
    /// rate.
    pub rates: Option<&'a RateLimiter>,
    /// The memory that the body shares with those of other requests.
    pub intake: &'a Intake,
    /// The most bytes that the body may have, both as it is sent and once it is decoded.
    pub max_body_bytes: usize,
    /// The body's `content-encoding`. Empty: none.
    pub encoding: &'a str,
}

/// Somebody whom a door has identified.
pub trait Sender {
    /// The id and the name of the sender's key, if they have one.
    fn key(&self) -> Option<(&str, &str)>;

    /// Whose share of the server the request counts toward.
    fn holder(&self) -> Holder;

    /// Waits until the sender's key is known to be revoked.
    fn revoked(&self) -> impl Future<Output = ()> + Send;
}

/// A request that may go on.
pub struct Admitted<T> {
    /// Who sends the request.
    pub sender: T,
    /// The request's whole body, decoded.
    pub body: Bytes,
    /// The body's share of the intake, which is taken until this is dropped.
    pub room: Share,
}

/// Why a request was not admitted.
pub enum Rejection<E> {
    /// The door does not know the sender.
    Unidentified(E),
    /// The sender's key was revoked while the body came in.
    Revoked,
    /// The sender's key is over its rate.
    TooFast(TooFast),
    /// The body could not be taken in.
    Body(Refused),
}

impl Admission<'_> {
    /// Identifies the sender, counts the request, and only then reads the body.
    pub async fn admit<T: Sender, E>(
        self,
        mut body: Body,
        identify: impl Future<Output = Result<T, E>>,
    ) -> Result<Admitted<T>, Rejection<E>> {
        let admitted = async {
            let sender = identify.await.map_err(Rejection::Unidentified)?;
            if let Some((rates, (id, name))) = self.rates.zip(sender.key()) {
                rates.admit(id, name).map_err(Rejection::TooFast)?;
            }
            let holder = sender.holder();
            let received =
                self.intake
                    .receive_encoded(&holder, &mut body, self.encoding, self.max_body_bytes);
            let (body, room) = tokio::select! {
                received = received => received.map_err(Rejection::Body)?,
                () = sender.revoked() => return Err(Rejection::Revoked),
            };
            Ok(Admitted { sender, body, room })
        };
        let admitted = admitted.await;
        if admitted.is_err() {
            discard(body).await;
        }
        admitted
    }
}

/// Tells browsers and proxies neither to store an API's response nor to guess its type.
pub fn forbid_caching(response: &mut Response) {
    let headers = response.headers_mut();
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    headers.insert(
        header::X_CONTENT_TYPE_OPTIONS,
        HeaderValue::from_static("nosniff"),
    );
}
