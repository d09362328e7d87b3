//! Serves tool calls, prompts and resource reads, which pass the gate, and completions, which do
//! not.

use std::sync::Arc;

use axum::http::{StatusCode, header};
use axum::response::Response;
use serde_json::{Value, json};
use tracing::Instrument;
use wardkey_evidence::json::{self, Object};
use wardkey_fields::{Fields, fields};
use wardkey_http::sse;

use super::guarded::Refusal;
use super::{BRIDGE_HEADER, Client, ProtocolVersion, RequestContext};
use crate::accounts::User;
use crate::definition::{MAX_LISTED_NAME_BYTES, lookalike};
use crate::gateway::Unavailable;
use crate::rpc::{self, Error, Note, Reply, code, meta};
use crate::tools::{Job, Runner, Tool};
use crate::upstream::{Relay, Server};
use crate::users_tools::NoAccount;
use crate::{Gateway, names, sessions};

/// The params that are never sent to a server. They would continue an earlier exchange with it,
/// which the gate has not seen.
const NOT_RELAYED: &[&str] = &["inputResponses", "requestState", "task"];

impl Gateway {
    /// Serves a call in a task of its own, so that its claim is followed up even if its client
    /// leaves.
    pub(super) async fn call(
        self: &Arc<Self>,
        mut context: RequestContext,
        id: Value,
        method: String,
        params: Fields,
    ) -> Response {
        let (client, responder) = Client::new(
            context.protocol_version,
            self.sessions.begin(&context.peer, &id),
        );
        let accepts = context
            .headers
            .get(header::ACCEPT)
            .and_then(|kinds| kinds.to_str().ok());
        let takes_stream = accepts.is_some_and(|kinds| kinds.contains(sse::MEDIA_TYPE));
        let gateway = Arc::clone(self);
        let work = async move {
            let version = context.protocol_version;
            let (frame, status) = match gateway.serve(&mut context, &client, &method, params).await
            {
                Err(Refusal::Question(question)) => (
                    ProtocolVersion::frame_question(&id, &question),
                    StatusCode::OK,
                ),
                outcome => {
                    let reply = outcome
                        .unwrap_or_else(|refusal| refusal.into_reply(method == "tools/call"));
                    let status = version.status(&reply);
                    (version.frame(&id, &method, reply), status)
                }
            };
            client.answer(frame, status).await;
            drop(client);
            gateway.sessions.forget_request(&context.peer, &id);
        };
        tokio::spawn(work.in_current_span());
        responder.respond(takes_stream).await
    }

    async fn serve(
        &self,
        context: &mut RequestContext,
        client: &Client,
        method: &str,
        params: Fields,
    ) -> Result<Reply, Refusal> {
        self.take_input_response(context, &params).await?;
        match method {
            "tools/call" => self.call_tool(context, client, params).await,
            "prompts/get" => self.get_prompt(context, client, params).await,
            _ => self.read_resource(context, client, params).await,
        }
    }

    async fn call_tool(
        &self,
        context: &RequestContext,
        client: &Client,
        params: Fields,
    ) -> Result<Reply, Refusal> {
        let listed = params.text("name")?;
        let running = self.running();
        if let Some((server, _)) = running
            .owner(&listed)
            .filter(|_| listed.len() == MAX_LISTED_NAME_BYTES)
        {
            // Only the server's list can resolve a shortened name. If the server is down, `find`
            // reports that below.
            let _ = server.ready().await;
        }
        let name = running.unshortened(&listed);
        // An agent learns nothing of a tool that it was not granted.
        let unknown = || {
            Error::invalid(format_args!(
                "there is no tool `{name:.200}`; list the tools again"
            ))
        };
        if name.contains(':') || !context.may_use(&name) {
            return Err(unknown().into());
        }
        // The client's headers repeat the arguments as it wrote them, with their placeholders.
        let arguments = json::decode(params.raw("arguments").unwrap_or("{}")).unwrap_or_default();
        let (mut restored, mut job) = self.job(context, client, params).await?;
        let definition = self.tool(&name).await.ok().and_then(|tool| tool.definition);
        if let Some(coerced) = definition.and_then(|definition| definition.coerced(&restored)) {
            job.params.set("arguments", &coerced);
            restored = coerced;
        }
        let find = || async {
            let tool = self
                .tool(&name)
                .await
                .map_err(|unavailable| match unavailable {
                    Unavailable::Unknown => unknown().into(),
                    Unavailable::OutOfService(why) => Refusal::not_made(why),
                })?;
            if let Some(definition) = tool
                .definition
                .as_ref()
                .filter(|_| context.protocol_version == ProtocolVersion::Modern)
            {
                definition.header_arguments.in_call(&arguments).check(
                    &context.headers,
                    context.headers.contains_key(BRIDGE_HEADER),
                )?;
            }
            self.with_users_account(context, &name, tool).await
        };
        self.guard(context, client, (name.clone(), restored), job, find)
            .await
    }

    /// `tool`, as the request's end user must call it. One who has yet to connect their account is given a
    /// link, before any reviewer is asked.
    async fn with_users_account(
        &self,
        context: &RequestContext,
        name: &str,
        tool: Tool,
    ) -> Result<Tool, Refusal> {
        let user = context.turn.end_user().map(|name| User {
            agent: context.agent().to_owned(),
            name: name.to_owned(),
            is_verified: context.caller.verified_end_user().is_some(),
        });
        match self
            .for_user(context.caller.workspace(), name, tool, user)
            .await
        {
            Ok(tool) => Ok(tool),
            Err(NoAccount { why, account: None }) => Err(Refusal::not_made(why)),
            Err(NoAccount {
                why,
                account: Some(account),
            }) => {
                let advice = "Give this link to the user and to nobody else, and make the call again once they have used it";
                let link = self.link_for(&account).await?;
                Err(Refusal::Explained(
                    format!("The call was not made: {why}. {advice}: {link}"),
                    None,
                ))
            }
        }
    }

    async fn get_prompt(
        &self,
        context: &RequestContext,
        client: &Client,
        params: Fields,
    ) -> Result<Reply, Refusal> {
        let (server, upstream_name) = self.prompt_owner(context, &params.text("name")?)?;
        let (restored, job) = self.job(context, client, params).await?;
        let arguments = subject(&fields! { "name": &upstream_name, "arguments": &restored })?;
        let find = || self.upstream(&server.name, "prompts/get", Some(upstream_name.clone()));
        self.guard(
            context,
            client,
            (names::prompts_of(&server.name), arguments),
            job,
            find,
        )
        .await
    }

    async fn read_resource(
        &self,
        context: &RequestContext,
        client: &Client,
        mut params: Fields,
    ) -> Result<Reply, Refusal> {
        params.set_json(
            "uri",
            self.restore(context, params.raw("uri").unwrap_or("null").to_owned())
                .await?,
        )?;
        let uri = params.text("uri")?;
        let server = self.resource_owner(context, &uri).await?;
        let (_, job) = self
            .job(context, client, params.without(&["arguments", "name"]))
            .await?;
        let arguments = subject(&fields! { "uri": uri })?;
        let find = || self.upstream(&server.name, "resources/read", None);
        self.guard(
            context,
            client,
            (names::resources_of(&server.name), arguments),
            job,
            find,
        )
        .await
    }

    /// Answers `completion/complete`. Completions are for a person's form and reach no model, so
    /// they are not actions.
    pub(super) async fn complete(&self, context: &RequestContext, params: Fields) -> Reply {
        self.refuse_if_halted(context).await?;
        let mut reference: Fields = params.or_empty("ref")?;
        let server = match reference.get::<String>("uri")? {
            Some(uri) => self.resource_owner(context, &uri).await?,
            None => {
                let (server, upstream_name) =
                    self.prompt_owner(context, &reference.text("name")?)?;
                reference.set("name", upstream_name);
                server
            }
        };
        let failed = |why: String| Error::new(code::REFUSED, self.secrets.scrub(why));
        let connection = Arc::clone(&server.ready().await.map_err(failed)?.connection);
        if !connection.offers("completions") {
            return Ok(fields! { "completion": json!({ "values": [] }) });
        }
        let params = for_server(params.with("ref", reference))?;
        match connection
            .call(
                context.caller.holder(),
                "completion/complete",
                params,
                <_>::default(),
            )
            .await
            .map_err(|fault| failed(fault.into()))?
        {
            Ok(result) => Ok(self.secrets.scrub_fields(result)?),
            Err(Error(error)) => Err(Error(self.secrets.scrub_fields(error)?)),
        }
    }

    /// The server that has the prompt `name`, if the agent may use it, and that server's name for
    /// it.
    fn prompt_owner(
        &self,
        context: &RequestContext,
        name: &str,
    ) -> Result<(Arc<Server>, String), Error> {
        let running = self.running();
        let found = running
            .owner(name)
            .filter(|(server, _)| context.may_use(&names::prompts_of(&server.name)));
        let found =
            found.map(|(server, upstream_name)| (Arc::clone(server), upstream_name.to_owned()));
        found.ok_or_else(|| Error::invalid(format_args!("there is no prompt `{name:.200}`")))
    }

    /// A request's arguments with their placeholders restored, and what goes to a server with them.
    async fn job(
        &self,
        context: &RequestContext,
        client: &Client,
        mut params: Fields,
    ) -> Result<(Object, Job), Error> {
        if let Some(level) = self
            .sessions
            .level(&context.peer)
            .filter(|_| context.protocol_version == ProtocolVersion::Legacy)
        {
            params = rpc::edit_meta(params, |metadata| metadata.with(meta::LOG_LEVEL, level));
        }
        let relay = self.relay(context, client, &params.or_empty("_meta")?)?;
        let mut params = for_server(params)?;
        let Some(written) = params.raw("arguments") else {
            return Ok((
                Object::default(),
                Job {
                    params,
                    relay: Some(relay),
                },
            ));
        };
        let written = self.restore(context, written.to_owned()).await?;
        let arguments = json::decode(&written).map_err(|error| {
            Error::invalid(format_args!(
                "`arguments` is refused: {:.300}",
                error.to_string()
            ))
        })?;
        params.set_json("arguments", written)?;
        Ok((
            arguments,
            Job {
                params,
                relay: Some(relay),
            },
        ))
    }

    /// The tool that sends `method` to a server. The config may have changed while the request was
    /// held, so the server is found by its name.
    async fn upstream(
        &self,
        server: &str,
        method: &'static str,
        name: Option<String>,
    ) -> Result<Tool, Refusal> {
        let server = self
            .running()
            .servers
            .get(server)
            .cloned()
            .ok_or_else(|| Refusal::not_made("its server was removed"))?;
        let connection = Arc::clone(&server.ready().await.map_err(Refusal::not_made)?.connection);
        Ok(Tool {
            definition: None,
            runner: Runner::Upstream {
                connection,
                method,
                name,
                end_user: None,
            },
        })
    }

    /// Passes on a call's progress and log, as far as its client asked for them. No processor reads
    /// these notifications, so an agent that has processors gets only the progress numbers.
    fn relay(
        &self,
        context: &RequestContext,
        client: &Client,
        asked: &Fields,
    ) -> Result<Relay, Error> {
        let token: Option<Value> = asked.get(meta::PROGRESS)?;
        // In the older revision a client that has set no level may be sent every message.
        let min_level = sessions::level(&asked.text(meta::LOG_LEVEL)?)
            .or((context.protocol_version == ProtocolVersion::Legacy).then_some(0));
        let is_screened = self
            .runtime
            .screens_results(&context.policy, context.agent());
        let min_level = min_level.filter(|_| !is_screened);
        let client = client.clone();
        let secrets = Arc::clone(&self.secrets);
        Ok(Arc::new(move |Note { method, params }| {
            let level = || sessions::level(&params.text("level").ok()?);
            let is_wanted = if method == Note::PROGRESS {
                token.is_some()
            } else {
                min_level.is_some() && level() >= min_level
            };
            if !is_wanted {
                return;
            }
            let Ok(mut params) = secrets.scrub_fields(params) else {
                return;
            };
            if method == Note::PROGRESS {
                if is_screened {
                    let number = |key| params.get::<serde_json::Number>(key).ok().flatten();
                    let numbers =
                        fields! { "progress": number("progress"), "total": number("total") };
                    params = Fields::default();
                    params.overlay(numbers);
                }
                params.set(meta::PROGRESS, &token);
            }
            client.notify(&Note { method, params });
        }))
    }
}

/// A client's params as they go to a server. Fields that Wardkey does not know are kept, and those
/// that concern only the client and Wardkey are removed.
fn for_server(params: Fields) -> Result<Fields, Error> {
    let known = ["name", "arguments", "uri"]
        .into_iter()
        .chain(NOT_RELAYED.iter().copied());
    if let Some(meant) = params
        .keys()
        .iter()
        .find_map(|key| lookalike(key, known.clone()))
    {
        return Err(Error::invalid(format_args!(
            "`{meant}` must be spelled just so"
        )));
    }
    let client_keys = [
        meta::VERSION,
        meta::CAPABILITIES,
        meta::CLIENT,
        meta::ACTION,
    ];
    Ok(rpc::edit_meta(params.without(NOT_RELAYED), |meta| {
        meta.without(&client_keys)
    }))
}

/// The arguments by which the policy knows the reading of a prompt or a resource.
fn subject(fields: &Fields) -> Result<Object, Error> {
    json::decode(&fields.to_json()).map_err(Error::invalid)
}
