//! Reads the ids of the session, the run and the end user from a request's headers.

use axum::http::HeaderMap;
use wardkey_runtime::{Failure, Options};

use crate::Result;
use crate::request::Request;

/// The headers in which Codex, opencode and Claude Code name their sessions.
const SESSION_HEADERS: &[&str] = &[
    "session-id",
    "session_id",
    "x-session-id",
    "x-claude-code-session-id",
];
/// The headers in which the sub-agents of opencode and Codex name their parents.
const PARENT_HEADERS: &[&str] = &["x-parent-session-id", "x-codex-parent-thread-id"];
/// The header that tells Codex's sub-agents apart, since they share their parent's session id.
const THREAD_HEADER: &str = "thread-id";

/// The ids by which a client says where its request belongs.
#[derive(Clone)]
pub(crate) struct Names {
    /// The session in Wardkey's own header, which an adapter always sends.
    pub(crate) session: Option<String>,
    pub(crate) run: Option<String>,
    pub(crate) parent_run: Option<String>,
    pub(crate) end_user: Option<String>,
    /// The session in a header that the client sends to any provider.
    pub(super) client_session: Option<String>,
    pub(super) client_parent: Option<String>,
    pub(super) client_thread: Option<String>,
}

impl Names {
    /// Reads the ids from `headers`. If no header names the end user, the body may.
    pub(crate) fn read(headers: &HeaderMap, request: &Request, options: &Options) -> Result<Self> {
        Ok(Self {
            session: header(headers, "x-wardkey-session")?,
            run: header(headers, "x-wardkey-run")?,
            parent_run: header(headers, "x-wardkey-parent-run")?,
            end_user: header(headers, "x-wardkey-end-user")?.or_else(|| request.end_user()),
            client_session: first_of(headers, &options.session_headers, SESSION_HEADERS)?,
            client_parent: first_of(headers, &options.parent_session_headers, PARENT_HEADERS)?,
            client_thread: header(headers, THREAD_HEADER)?,
        })
    }

    /// The session that any header names. Wardkey's own header comes first.
    pub(crate) fn any_session(&self) -> Option<String> {
        self.session.clone().or_else(|| self.client_session.clone())
    }

    /// Whether a model, and not a person, gave this conversation its task.
    pub(super) fn is_delegated(&self) -> bool {
        self.parent_run.is_some() || self.client_parent.is_some()
    }
}

fn first_of(headers: &HeaderMap, configured: &[String], known: &[&str]) -> Result<Option<String>> {
    for name in configured
        .iter()
        .map(String::as_str)
        .chain(known.iter().copied())
    {
        if let Some(id) = header(headers, name)?.filter(|id| !id.is_empty()) {
            return Ok(Some(id));
        }
    }
    Ok(None)
}

fn header(headers: &HeaderMap, name: &str) -> Result<Option<String>> {
    let text = headers
        .get(name)
        .map(|value| str::from_utf8(value.as_bytes()))
        .transpose();
    Ok(text
        .map_err(|_| Failure::invalid(format_args!("send {name} in UTF-8")))?
        .map(str::to_owned))
}
