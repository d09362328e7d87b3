//! The kinds of tool that the gateway can run, and what goes into and comes out of a call.

pub(crate) mod builtin;

mod encode;
mod http;
mod snapshot;

use std::sync::Arc;

use wardkey_evidence::json::Object;
use wardkey_fields::Fields;
use wardkey_policy::record::{Observation, Status};

use crate::definition::Definition;
use crate::rpc::{Reply, meta};
use crate::upstream::{Connection, Relay};

pub(crate) use http::HttpTool;

/// A tool, a prompt or a resource that is in service.
pub(crate) struct Tool {
    /// Absent for a resource or a prompt.
    pub(crate) definition: Option<Arc<Definition>>,
    pub(crate) runner: Runner,
}

pub(crate) enum Runner {
    Upstream {
        connection: Arc<Connection>,
        method: &'static str,
        /// What the server calls the tool or the prompt.
        name: Option<String>,
        /// The end user whose own account the connection has.
        end_user: Option<String>,
    },
    Http(HttpTool),
    Builtin(Arc<builtin::Sandbox>, builtin::Kind),
}

/// What goes to an upstream server with a permitted call.
pub(crate) struct Job {
    /// The request's params, which hold the same arguments as their sender wrote them.
    pub(crate) params: Fields,
    pub(crate) relay: Option<Relay>,
}

/// What a tool said.
pub(crate) struct Outcome {
    pub(crate) reply: Reply,
    pub(crate) status: Status,
    /// Whether a failure is known to have changed nothing.
    pub(crate) harmless: bool,
    pub(crate) receipt: Option<Observation>,
}

impl Outcome {
    pub(crate) fn of(reply: Reply) -> Self {
        let has_returned = reply
            .as_ref()
            .is_ok_and(|result| result.raw("isError") != Some("true"));
        let status = if has_returned {
            Status::Returned
        } else {
            Status::Failed
        };
        let effect = |result: &Fields| result.get::<Fields>("_meta").ok()??.text(meta::EFFECT).ok();
        let harmless =
            !has_returned && reply.as_ref().ok().and_then(effect).as_deref() == Some("none");
        Self {
            reply,
            status,
            harmless,
            receipt: None,
        }
    }
}

impl Tool {
    /// What is wrong with these arguments, before the policy is asked.
    pub(crate) fn check(&self, arguments: &Object) -> Result<(), String> {
        if let Some(definition) = &self.definition {
            definition.check(arguments)?;
        }
        if let Runner::Http(tool) = &self.runner {
            tool.check(arguments)
        } else {
            Ok(())
        }
    }
}
