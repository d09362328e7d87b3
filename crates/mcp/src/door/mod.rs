//! Serves clients over Streamable HTTP, in both revisions. No request depends on an earlier one, so
//! a client carries on after a restart, and reconnecting changes neither its session nor its
//! labels.

mod calls;
mod client;
pub(crate) mod guarded;
mod listen;
mod listing;
pub(crate) mod questions;
pub(crate) mod screen;
mod version;

use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use reqwest::Url;
use serde_json::Value;
use wardkey_fields::Fields;
use wardkey_gate::{Caller, GateError, Turn};
use wardkey_policy::{Permission, Policy};
use wardkey_shares::Share;

use crate::gateway::MEMORY_BUDGET_BYTES;
use crate::listing::Listing;
use crate::rpc::{self, Error, Message, Note, Reply, code};
use crate::sessions::Peer;
use crate::{Gateway, mirror};
use version::ProtocolVersion;

pub(crate) use client::Client;

/// Marks a request from the bridge. Such a request may omit the headers that repeat arguments,
/// since the bridge cannot know which arguments a tool wants there.
pub(crate) const BRIDGE_HEADER: &str = "x-wardkey-bridge";
/// The least that one request takes of the memory budget.
const SHARE_BYTES: usize = MEMORY_BUDGET_BYTES / 8_192;

/// One agent's request, with the policy that was in force when it arrived.
pub(crate) struct RequestContext {
    pub caller: Caller,
    pub(crate) turn: Turn,
    pub(crate) policy: Arc<Policy>,
    protocol_version: ProtocolVersion,
    /// Whether a held call may be put to the client's user.
    may_ask: bool,
    peer: Peer,
    headers: HeaderMap,
    _reservation: Share,
}

impl RequestContext {
    pub(crate) fn agent(&self) -> &str {
        &self.caller.key().name
    }

    fn may_use(&self, tool: &str) -> bool {
        self.policy.grants(self.agent(), tool)
    }
}

/// The id of a session of the older revision, for a client whose `initialize` has these `params`.
pub(crate) fn new_session_id(params: &Fields) -> io::Result<HeaderValue> {
    let can_ask = questions::can_ask(&params.or_empty("capabilities").unwrap_or_default());
    let prefix = if can_ask {
        questions::CAN_ASK_PREFIX
    } else {
        ""
    };
    let random = wardkey_ledger::random().map_err(io::Error::other)?;
    HeaderValue::try_from(format!("{prefix}{random}")).map_err(io::Error::other)
}

/// Why a request is refused before it is routed.
enum Rejection {
    Gate(GateError),
    Http(StatusCode, Error),
}

impl From<GateError> for Rejection {
    fn from(error: GateError) -> Self {
        Self::Gate(error)
    }
}

impl Rejection {
    fn answer(self, id: &Value) -> Result<Response, GateError> {
        match self {
            Self::Gate(error) => Err(error),
            Self::Http(status, error) => {
                Ok((status, client::json(&rpc::response(id, &Err(error)))).into_response())
            }
        }
    }
}

impl Gateway {
    /// Answers `POST /mcp`.
    pub async fn post(
        self: &Arc<Self>,
        caller: Caller,
        headers: HeaderMap,
        body: &[u8],
    ) -> Result<Response, GateError> {
        let bad = |error| Rejection::Http(StatusCode::BAD_REQUEST, error);
        let mut context = match self.enter(caller, headers, body.len()).await {
            Ok(context) => context,
            Err(rejection) => return rejection.answer(&Value::Null),
        };
        let (id, method, params) = match Message::parse(body) {
            Ok(Message::Request { id, method, params }) => (id, method, params),
            Ok(Message::Notification(Note { method, params })) if method == Note::CANCELLED => {
                self.sessions.cancel(
                    &context.peer,
                    &params.or_empty("requestId").unwrap_or_default(),
                );
                return Ok(StatusCode::ACCEPTED.into_response());
            }
            Ok(Message::Response {
                id: Value::String(id),
                reply: Ok(result),
            }) => {
                self.take_answer(&context, &id, &result).await?;
                return Ok(StatusCode::ACCEPTED.into_response());
            }
            Ok(Message::Notification(_) | Message::Response { .. }) => {
                return Ok(StatusCode::ACCEPTED.into_response());
            }
            Err(error) => return bad(error).answer(&Value::Null),
        };
        context.protocol_version = match ProtocolVersion::of(&context.headers, &method, &params) {
            Ok(protocol_version) => protocol_version,
            Err(error) => return bad(error).answer(&id),
        };
        context.may_ask = context.protocol_version.can_ask(&context.headers, &params);
        Ok(self.route(context, id, method, params).await)
    }

    /// Answers `GET /mcp`, which opens the older revision's stream of notifications.
    pub async fn get(
        self: &Arc<Self>,
        caller: Caller,
        headers: HeaderMap,
    ) -> Result<Response, GateError> {
        match self.enter(caller, headers, 0).await {
            Ok(context) if context.headers.contains_key(mirror::SESSION) => {
                Ok(self.stream_news(context).await)
            }
            Ok(_) => {
                Ok((StatusCode::METHOD_NOT_ALLOWED, [(header::ALLOW, "POST")]).into_response())
            }
            Err(rejection) => rejection.answer(&Value::Null),
        }
    }

    /// Answers `DELETE /mcp`, which ends a session of the older revision.
    pub async fn delete(&self, caller: Caller, headers: HeaderMap) -> Result<Response, GateError> {
        match self.enter(caller, headers, 0).await {
            Ok(context) if context.headers.contains_key(mirror::SESSION) => {
                self.sessions.end(&context.peer);
                Ok(StatusCode::OK.into_response())
            }
            Ok(_) => {
                Ok((StatusCode::METHOD_NOT_ALLOWED, [(header::ALLOW, "POST")]).into_response())
            }
            Err(rejection) => rejection.answer(&Value::Null),
        }
    }

    async fn route(
        self: &Arc<Self>,
        context: RequestContext,
        id: Value,
        method: String,
        params: Fields,
    ) -> Response {
        let protocol_version = context.protocol_version;
        let empty_result = || Ok(Fields::default());
        let reply: Reply = match (method.as_str(), protocol_version) {
            ("tools/call" | "resources/read" | "prompts/get", _) => {
                return self.call(context, id, method, params).await;
            }
            ("subscriptions/listen", ProtocolVersion::Modern) => {
                return self.subscription(context, id, params).await;
            }
            ("initialize", ProtocolVersion::Legacy) => {
                let mut response =
                    protocol_version.respond(&id, &method, self.greet(&context, &params).await);
                if let Ok(session) = new_session_id(&params) {
                    response.headers_mut().insert(mirror::SESSION, session);
                }
                return response;
            }
            ("server/discover", ProtocolVersion::Modern) => self.greet(&context, &params).await,
            ("tools/list", _) => self.list(&context, Listing::Tools, &params).await,
            ("prompts/list", _) => self.list(&context, Listing::Prompts, &params).await,
            ("resources/list", _) => self.list(&context, Listing::Resources, &params).await,
            ("resources/templates/list", _) => {
                self.list(&context, Listing::Templates, &params).await
            }
            ("completion/complete", _) => self.complete(&context, params).await,
            ("ping", ProtocolVersion::Legacy) => empty_result(),
            ("logging/setLevel", ProtocolVersion::Legacy) => self
                .sessions
                .set_level(&context.peer, &params)
                .and_then(|()| empty_result()),
            ("resources/subscribe", ProtocolVersion::Legacy) => self
                .subscribe(&context, &params)
                .await
                .and_then(|()| empty_result()),
            ("resources/unsubscribe", ProtocolVersion::Legacy) => self
                .unsubscribe(&context, &params)
                .and_then(|()| empty_result()),
            _ => Err(Error::no_method(&method)),
        };
        protocol_version.respond(&id, &method, reply)
    }

    /// Admits a request whose body has `bytes` bytes, and builds its context.
    async fn enter(
        &self,
        caller: Caller,
        headers: HeaderMap,
        bytes: usize,
    ) -> Result<RequestContext, Rejection> {
        let refuse =
            |status, message: &str| Rejection::Http(status, Error::new(code::REFUSED, message));
        caller.require(Permission::Act)?;
        if !self.runtime.admits(caller.workspace()) {
            return Err(refuse(
                StatusCode::FORBIDDEN,
                "this workspace may not use the gateway; add it to gateway.workspaces",
            ));
        }
        if headers
            .get(header::ORIGIN)
            .is_some_and(|origin| !self.is_own_origin(origin))
        {
            return Err(refuse(
                StatusCode::FORBIDDEN,
                "a page of another origin may not call this server",
            ));
        }
        let peer = Peer::new(&caller, &headers);
        if self.sessions.has_ended(&peer) {
            return Err(refuse(
                StatusCode::NOT_FOUND,
                "that session was ended; initialize a new one",
            ));
        }
        let reservation = self.memory_budget.take(
            caller.holder(),
            bytes.clamp(SHARE_BYTES, MEMORY_BUDGET_BYTES),
        );
        let reservation = reservation.ok_or_else(|| {
            refuse(
                StatusCode::SERVICE_UNAVAILABLE,
                "too many MCP requests are in progress; try again shortly",
            )
        })?;
        let policy = self
            .gate
            .for_agents()
            .read_memory(&caller, |memory| Ok(Arc::clone(&memory.policy.policy)))
            .await?;

        let header_text = |name: &str| {
            let text = headers
                .get(name)
                .map(|value| str::from_utf8(value.as_bytes()).map(str::to_owned))
                .transpose();
            text.map_err(|_| GateError::Invalid(format!("send {name} in UTF-8")))
        };
        let session = header_text("x-wardkey-session")?;
        let run = header_text("x-wardkey-run")?;
        let parent_run = header_text("x-wardkey-parent-run")?;
        let end_user = caller.end_user(header_text("x-wardkey-end-user")?)?;
        let is_endless = session.is_none() && run.is_none() && parent_run.is_none();
        let turn = Turn::new(
            session.unwrap_or_else(|| caller.mcp_session(end_user.as_deref())),
            run,
        )?
        .within(is_endless.then(|| policy.document().window_seconds(&caller.key().name)))
        .under(parent_run)?
        .for_user(end_user)?;
        Ok(RequestContext {
            peer,
            caller,
            turn,
            policy,
            protocol_version: ProtocolVersion::Legacy,
            may_ask: false,
            headers,
            _reservation: reservation,
        })
    }

    /// Fails if the agent or its workspace is halted. It guards the few requests that reach a
    /// server without being actions.
    async fn refuse_if_halted(&self, context: &RequestContext) -> Result<(), Error> {
        let is_halted = self
            .gate
            .for_agents()
            .read_memory(&context.caller, |memory| memory.is_halted())
            .await?;
        if is_halted {
            return Err(Error::new(
                code::REFUSED,
                "the agent or its workspace is halted",
            ));
        }
        Ok(())
    }

    /// Whether `origin` is loopback or the public URL's. The protocol asks for this check, against
    /// a page that makes its own name resolve to this server (DNS rebinding).
    fn is_own_origin(&self, origin: &HeaderValue) -> bool {
        let Some(origin) = origin
            .to_str()
            .ok()
            .and_then(|origin| Url::parse(origin).ok())
        else {
            return false;
        };
        let host = origin
            .host_str()
            .unwrap_or_default()
            .trim_matches(['[', ']']);
        host == "localhost"
            || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
            || Url::parse(&self.site.public_url)
                .is_ok_and(|public| public.origin() == origin.origin())
    }
}
