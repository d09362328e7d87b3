//! A server at a URL.

use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{Method, RequestBuilder, Response, StatusCode};
use tokio::runtime::Handle;
use tokio::sync::watch;
use wardkey_evidence::Timestamp;
use wardkey_fields::Fields;
use wardkey_http::client::Address;
use wardkey_http::sse;

use super::connection::answer;
use super::{Context, Fault, Relay};
use crate::accounts::{Bearer, Holder};
use crate::config::{Text, Texts};
use crate::replies::{ACCEPT_JSON_OR_STREAM, REFUSAL_STATUSES, Replies};
use crate::rpc::{Message, Note, Reply};
use crate::secrets::Secrets;
use crate::{MAX_NOTE_BYTES, ServerConfig, lock, mirror};

/// The time limit for sending a message that gets no answer.
const SEND_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Http {
    url: Text,
    headers: Texts,
    secrets: Arc<Secrets>,
    /// Present if the server takes OAuth.
    bearer: Option<Bearer>,
    /// The access token that was last sent.
    token: Mutex<Option<String>>,
    /// When the account that this connection began with was connected, if it had one.
    account: OnceLock<Option<Timestamp>>,
    /// The access tokens that have been sent, which are removed from all that the server says.
    sent_tokens: Secrets,
    news: Relay,
    end: watch::Sender<Option<String>>,
    /// The session id that `initialize` settled.
    session: OnceLock<HeaderValue>,
    /// The revision that `initialize` settled.
    version: OnceLock<HeaderValue>,
}

impl Http {
    pub(super) fn new(
        url: &Text,
        config: &ServerConfig,
        context: &Context,
        bearer: Option<Bearer>,
        news: Relay,
        end: watch::Sender<Option<String>>,
    ) -> Self {
        let url = url.clone();
        let headers = config.headers.clone();
        let secrets = Arc::clone(&context.secrets);
        Self {
            url,
            headers,
            secrets,
            bearer,
            token: Mutex::default(),
            account: OnceLock::new(),
            sent_tokens: Secrets::default(),
            news,
            end,
            session: OnceLock::new(),
            version: OnceLock::new(),
        }
    }

    pub(super) fn agree(&self, version: &'static str) {
        self.version
            .get_or_init(|| HeaderValue::from_static(version));
    }

    pub(super) async fn exchange(
        &self,
        id: u64,
        frame: &Fields,
        headers: HeaderMap,
        relay: Option<Relay>,
    ) -> Result<Reply, Fault> {
        let response = self
            .authorized(|| Ok(self.post(frame)?.headers(headers.clone())))
            .await?
            .map_err(|error| {
                let is_unreachable = error.is_connect();
                let cause = Fault::from(error);
                if is_unreachable {
                    self.give_up(cause.into())
                } else {
                    cause
                }
            })?;
        let status = response.status();
        if status == StatusCode::NOT_FOUND && self.session.get().is_some() {
            return Err(self.give_up("its server has ended the session; try again".to_owned()));
        }
        if REFUSAL_STATUSES.contains(&status) {
            let remedy = self.remedy(&response);
            return Err(Fault::Unsent(format!(
                "its server answered HTTP {status}{remedy}"
            )));
        }
        if let Some(session) = response
            .headers()
            .get(mirror::SESSION)
            .filter(|_| frame.raw("method") == Some("\"initialize\""))
        {
            self.session.get_or_init(|| session.clone());
        }
        match self
            .follow(response, Some(id), relay)
            .await
            .map_err(Fault::Lost)?
        {
            Some(reply) => Ok(reply),
            None if status.is_success() => Err(Fault::Lost(
                "its server closed the response without an answer".to_owned(),
            )),
            // The reference servers answer 400 to a session that they do not know.
            None if status == StatusCode::BAD_REQUEST && self.session.get().is_some() => {
                Err(self.give_up("its server refused the session; try again".to_owned()))
            }
            None if status.is_redirection() => Err(Fault::Lost(format!(
                "its server answered HTTP {status}, and Wardkey follows no redirect"
            ))),
            None => Err(Fault::Lost(format!("its server answered HTTP {status}"))),
        }
    }

    pub(super) async fn send(&self, frame: &Fields) -> Result<(), Fault> {
        self.authorized(|| Ok(self.post(frame)?.timeout(SEND_TIMEOUT)))
            .await??;
        Ok(())
    }

    /// Reads the stream of a session until it breaks. Says whether it may be opened again.
    pub(super) async fn listen(&self) -> bool {
        let request = || self.request(Method::GET).map_err(Fault::Unsent);
        let Ok(sent) = self
            .authorized(|| Ok(request()?.header(ACCEPT, sse::MEDIA_TYPE)))
            .await
        else {
            return true;
        };
        match sent {
            Ok(response) if response.status().is_success() => {
                let _ = self.follow(response, None, None).await;
            }
            Ok(response) => return response.status().is_server_error(),
            Err(_) => {}
        }
        true
    }

    /// Handles a response's messages, up to the answer to the request `awaited`.
    async fn follow(
        &self,
        response: Response,
        awaited: Option<u64>,
        relay: Option<Relay>,
    ) -> Result<Option<Reply>, String> {
        let mut replies = Replies::new(response);
        while let Some(mut bytes) = replies.next().await? {
            if self.bearer.is_some() {
                bytes = self
                    .sent_tokens
                    .scrub(String::from_utf8_lossy(&bytes).into_owned())
                    .into();
            }
            match Message::parse(&bytes) {
                Ok(Message::Response { id, reply })
                    if awaited.is_some() && id.as_u64() == awaited =>
                {
                    return Ok(Some(reply));
                }
                Ok(_) if bytes.len() > MAX_NOTE_BYTES => {}
                Ok(Message::Notification(note))
                    if matches!(note.method.as_str(), Note::PROGRESS | Note::LOG) =>
                {
                    if let Some(relay) = &relay {
                        relay(note);
                    }
                }
                Ok(Message::Notification(note)) => (self.news)(note),
                Ok(Message::Request { id, method, .. }) => {
                    let _ = self.send(&answer(&id, &method)).await;
                }
                Ok(Message::Response { .. }) | Err(_) => {}
            }
        }
        Ok(None)
    }

    /// Sends a request with the account's token, if the server takes one. A server that refuses the token
    /// has not acted, so the request is sent once more with a new one.
    async fn authorized(
        &self,
        build: impl Fn() -> Result<RequestBuilder, Fault>,
    ) -> Result<reqwest::Result<Response>, Fault> {
        let token = self.token(None).await?;
        let sent = with_token(build()?, token.as_ref()).send().await;
        let is_refused = sent
            .as_ref()
            .is_ok_and(|response| response.status() == StatusCode::UNAUTHORIZED);
        if !is_refused || token.is_none() {
            return Ok(sent);
        }
        // A connection whose token cannot be renewed is of no more use, and opening another says what to do.
        match self
            .token(token)
            .await
            .map_err(|fault| self.give_up(fault.into()))?
        {
            Some(renewed) => Ok(build()?.bearer_auth(renewed).send().await),
            None => Ok(sent),
        }
    }

    /// The token to send. A server may list its tools to anybody, so its own account can do without.
    async fn token(&self, rejected: Option<String>) -> Result<Option<String>, Fault> {
        let Some(bearer) = &self.bearer else {
            return Ok(None);
        };
        let grant = bearer.grant(rejected).await.map_err(Fault::Unsent)?;
        let (token, account) = grant
            .map(|grant| (grant.access_token, grant.connected_at))
            .unzip();
        // A server may keep the user in its session, so another account must not go on in this one.
        if *self.account.get_or_init(|| account) != account && account.is_some() {
            return Err(self.give_up("its account has been connected anew; try again".to_owned()));
        }
        lock(&self.token).clone_from(&token);
        match &token {
            Some(token) => self.sent_tokens.learn(token).map_err(Fault::Unsent)?,
            None if bearer.holder().user.is_some() => {
                return Err(self.give_up(
                    "its end user's account is no longer connected; make the call again for a link"
                        .to_owned(),
                ));
            }
            None => {}
        }
        Ok(token)
    }

    /// What to do about a refusal, as words to follow its status.
    fn remedy(&self, refusal: &Response) -> String {
        match (refusal.status(), self.bearer.as_ref().map(Bearer::holder)) {
            (StatusCode::UNAUTHORIZED, None) => {
                "; check its `headers`, or give it `oauth = {}` if it takes OAuth".to_owned()
            }
            (StatusCode::UNAUTHORIZED, Some(Holder { server, .. }))
                if lock(&self.token).is_none() =>
            {
                format!("; an admin connects its account with `wardkey connect {server}`")
            }
            (StatusCode::FORBIDDEN, Some(_)) => {
                "; the account may lack a right, or `oauth.scopes` a scope".to_owned()
            }
            _ => String::new(),
        }
    }

    /// Marks the connection as closed, so that the supervisor connects anew.
    fn give_up(&self, cause: String) -> Fault {
        self.end.send_replace(Some(cause.clone()));
        Fault::Unsent(cause)
    }

    fn post(&self, frame: &Fields) -> Result<RequestBuilder, Fault> {
        let request = self.request(Method::POST).map_err(Fault::Unsent)?;
        Ok(request
            .header(ACCEPT, ACCEPT_JSON_OR_STREAM)
            .header(CONTENT_TYPE, "application/json")
            .body(frame.to_json()))
    }

    fn request(&self, method: Method) -> Result<RequestBuilder, String> {
        let mut headers = self.secrets.headers(&self.headers)?;
        let settled = [
            (mirror::SESSION, &self.session),
            (mirror::VERSION, &self.version),
        ];
        headers.extend(
            settled
                .into_iter()
                .filter_map(|(name, value)| Some((name, value.get()?.clone()))),
        );
        Ok(Address::new(&self.secrets.reveal(&self.url)?)?
            .request(method)
            .headers(headers))
    }
}

impl Drop for Http {
    fn drop(&mut self) {
        let request = self
            .session
            .get()
            .and_then(|_| self.request(Method::DELETE).ok());
        if let Some((request, runtime)) = request.zip(Handle::try_current().ok()) {
            let request = with_token(request, lock(&self.token).as_ref());
            runtime.spawn(request.timeout(SEND_TIMEOUT).send());
        }
    }
}

fn with_token(request: RequestBuilder, token: Option<&String>) -> RequestBuilder {
    match token {
        Some(token) => request.bearer_auth(token),
        None => request,
    }
}
