//! An admitted request, from which a handler takes its fields and its workspace.

use std::collections::HashMap;
use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{FromRequestParts, Path, Query};
use axum::http::request::Parts;
use axum::http::{HeaderMap, Uri};
use wardkey_evidence::json::Object;
use wardkey_evidence::{Json, object};
use wardkey_ledger::Workspace;

use super::fields::Fields;
use crate::access::{Access, unknown_key};
use crate::scope::Scope;
use crate::workspace_access::WorkspaceAccess;
use crate::{DecisionId, Door, Error, Result};

/// The sender and body of a request, as the `admit` middleware passes them on.
#[derive(Clone)]
pub(super) struct Admitted {
    pub(super) access: Access,
    pub(super) body: Bytes,
}

/// The extractor that each handler behind the `admit` middleware takes.
pub(super) struct Call {
    pub(super) door: Arc<Door>,
    pub(super) access: Access,
    pub(super) headers: HeaderMap,
    path: HashMap<String, String>,
    uri: Uri,
    body: Bytes,
}

impl FromRequestParts<Arc<Door>> for Call {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, door: &Arc<Door>) -> Result<Self> {
        let Admitted { access, body } = parts.extensions.remove().ok_or_else(unknown_key)?;
        let Path(path) = Path::from_request_parts(parts, door)
            .await
            .map_err(|error| Error::invalid_at(&["path"], error))?;
        Ok(Self {
            door: Arc::clone(door),
            access,
            headers: std::mem::take(&mut parts.headers),
            path,
            uri: parts.uri.clone(),
            body,
        })
    }
}

impl Call {
    pub(super) fn segment(&self, name: &str) -> &str {
        self.path.get(name).map_or("", String::as_str)
    }

    /// Reads the body, a JSON object. An empty one has no fields.
    pub(super) fn body<T>(&self, read: impl FnOnce(&mut Fields) -> T) -> Result<T> {
        let text = str::from_utf8(&self.body).map_err(|_| "it is not UTF-8".to_owned());
        let parse = |text: &str| match text.trim_start_matches('\u{feff}') {
            "" => Ok(Object::default()),
            text => Json::parse(text)
                .and_then(Json::into_object)
                .map_err(|error| error.to_string()),
        };
        let fields = text.and_then(parse).map_err(|cause| {
            Error::invalid([object! {
                "type": "json_invalid",
                "loc": Json::from_iter(["body"]),
                "msg": format!("the body is not usable JSON: {cause}"),
                "input": Object::EMPTY,
                "ctx": object! { "error": cause },
            }])
        })?;
        Fields::read("body", fields, read)
    }

    pub(super) fn query<T>(&self, read: impl FnOnce(&mut Fields) -> T) -> Result<T> {
        let Query(pairs) = Query::<Vec<(String, String)>>::try_from_uri(&self.uri)
            .map_err(|error| Error::invalid_at(&["query"], error))?;
        Fields::read(
            "query",
            pairs
                .into_iter()
                .map(|(name, value)| (name, value.into()))
                .collect(),
            read,
        )
    }

    /// The workspace that the path names.
    pub(super) fn named_workspace(&self) -> Result<Workspace> {
        self.segment("workspace")
            .parse()
            .map_err(|error| Error::invalid_at(&["path", "workspace_id"], error))
    }

    pub(super) fn workspace(&self, scope: Scope) -> Result<WorkspaceAccess<'_>> {
        self.door
            .workspace_access(&self.access, scope, self.named_workspace()?)
    }

    /// The workspace that the query names.
    pub(super) fn queried_workspace(&self, scope: Scope) -> Result<WorkspaceAccess<'_>> {
        self.door
            .workspace_access(&self.access, scope, self.query(Fields::workspace)?)
    }

    /// The workspace in which a new decision is to be, which is made if need be.
    pub(super) async fn workspace_for_ingest(
        &self,
        workspace: Workspace,
    ) -> Result<WorkspaceAccess<'_>> {
        self.door
            .workspace_access(&self.access, Scope::Ingest, workspace)?
            .create_if_missing()
            .await
    }

    /// The decision that the path names.
    pub(super) async fn decision(&self, scope: Scope) -> Result<(WorkspaceAccess<'_>, DecisionId)> {
        self.access.require(scope)?;
        let id = self.segment("decision").parse()?;
        Ok((
            self.door
                .access_to_decision(&self.access, scope, &id)
                .await?,
            id,
        ))
    }
}
